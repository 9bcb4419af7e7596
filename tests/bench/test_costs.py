"""The fit of the CPU's prices, on timings that the model makes up under other prices."""

from dataclasses import replace
from functools import cache

import pytest

from bench.fit.costs import accuracy, fit, load, main, predict, save
from bench.model import SUITE, Timings, draw, trace
from eggtile.extract.cpu.constants import FITTED
from eggtile.options import Options

TRUE = replace(FITTED, nest_entry=20, exposed_loads=0.6, transposed_load=5)
CHANGED = ["nest_entry", "exposed_loads", "transposed_load"]
TRAINING, HELD_OUT = ["softmax", "matmul", "add_transposed"], "add_layer_norm"


@cache
def synthetic(name, size="small"):
    options = Options("x86-64-v3", threads=4).unguarded()
    space, plans = draw(trace(SUITE[name].at(size)), options, count=6)
    timings = Timings(space, options, plans, seconds=[])
    return timings._replace(seconds=list(predict(timings, TRUE)))


@pytest.mark.parametrize(
    ("name", "size"),
    [("matmul", "small"), ("softmax", "normal"), ("mean_squared_error", "normal")],
)
def test_a_plan_priced_again_takes_the_time_that_it_was_chosen_for(name, size):
    timings = synthetic(name, size)
    assert list(predict(timings, FITTED)) == [plan.seconds for plan in timings.plans]
    assert list(predict(timings, FITTED)) != timings.seconds


def test_the_fit_finds_the_prices_behind_the_timings():
    # These timings have no noise, so the old prices need hardly count.
    new = fit([synthetic(name) for name in TRAINING], CHANGED, steps=8, inertia=0.02)
    for name in CHANGED:
        assert getattr(new, name) == pytest.approx(getattr(TRUE, name), rel=0.05)
    before, after = (accuracy([synthetic(HELD_OUT)], prices) for prices in (FITTED, new))
    assert after.error < 1.005 < before.error
    assert after.rank > before.rank


def test_a_price_that_no_timing_shows_stays():
    new = fit([synthetic("softmax")], ["nest_entry", "pack_vector"], steps=3)
    assert new.nest_entry > FITTED.nest_entry
    assert new.pack_vector == pytest.approx(FITTED.pack_vector)


def test_the_command_fits_to_a_file_without_timing(tmp_path, capsys, monkeypatch):
    path = tmp_path / "timings.pickle"
    save({name: synthetic(name) for name in ("softmax", "matmul")}, path)
    assert list(predict(load(path)["matmul"], TRUE)) == synthetic("matmul").seconds

    monkeypatch.delattr("bench.model.measure")
    main(["softmax", "matmul", "--hold-out", "matmul", "--prices", *CHANGED, f"--timings={path}"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows[1:4]] == CHANGED
    assert [row[:4] for row in rows[-2:]] == [["1", "held", "out", age] for age in ("old", "new")]
