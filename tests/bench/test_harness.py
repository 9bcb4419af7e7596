"""The benchmark harness, with NumPy as its only peer."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

from bench import compare, table, targets
from bench.results import Row, Run, borrow
from bench.variety import VARIETY
from bench.worker import Worker, WorkerError
from bench.workloads import WORKLOADS

EVERY = WORKLOADS | VARIETY


def run_of(names, ours=1.0, size="normal", **fields) -> Run:
    """A run in which the best peer takes 2 s on every workload."""
    times = {"numpy": 5.0, "xla": 2.0, "eggtile": ours}
    rows = [Row(name, "main", "memory", 10**6, 0.5, dict(times), **fields) for name in names]
    return Run(size, {"Date": "today", "Machine": "a test", "Versions": "none"}, rows)


def verdict(run: Run, target: str, smaller: Run | None = None) -> targets.Verdict:
    (found,) = (v for v in targets.judge(run, smaller) if v.target.startswith(target))
    return found


def test_names_are_unique_across_suites():
    assert len(EVERY) == len(WORKLOADS) + len(VARIETY)


@pytest.mark.parametrize("name", EVERY)
def test_numpy_agrees_with_the_float64_reference(name):
    small = EVERY[name].at("small")
    inputs, weights = small.data()
    assert small.mismatch(small.fn(np, *inputs, *weights), small.expected()) is None


@pytest.mark.parametrize("name", EVERY)
def test_the_large_size_is_ten_times_the_work(name):
    normal, large = (w.flops or w.argument_bytes for w in map(EVERY[name].at, ("normal", "large")))
    assert large / normal == pytest.approx(10, rel=0.05)


def test_the_floor_counts_each_array_and_each_product_once():
    small = WORKLOADS["matmul_odd"].at("small")
    (m, k), (_, n) = small.inputs.values()
    assert small.flops == 2 * m * k * n
    assert small.least_bytes(small.expected()) == 8 * (m * k + k * n + m * n)


@pytest.mark.parametrize("name", ["softmax", "greyscale", "nearest_neighbour"])
def test_one_wrong_element_is_noticed(name):
    small = EVERY[name].at("small")
    (result,) = small.expected()
    result.flat[7] += 1
    assert small.mismatch(result, small.expected()).startswith("1 of the")


def test_nan_and_a_wrong_dtype_are_noticed():
    small = WORKLOADS["softmax"].at("small")
    (result,) = expected = small.expected()
    assert "are wrong" in small.mismatch(result * np.nan, expected)
    assert "gave float64" in small.mismatch(result.astype("float64"), expected)


def test_a_worker_keeps_its_state_and_reports_errors():
    with Worker([]) as worker:
        worker.call(list.append, 3)
        assert worker.call(list.pop) == 3
        with pytest.raises(WorkerError, match="IndexError"):
            worker.call(list.pop)


def test_a_worker_starts_again_after_a_crash():
    with Worker(7) as worker:
        with pytest.raises(WorkerError, match="status 7"):
            worker.call(os._exit)
        assert worker.call(abs) == 7


def test_a_worker_that_hangs_is_ended():
    with Worker(60, timeout=0.1) as worker, pytest.raises(WorkerError, match="no answer"):
        worker.call(time.sleep)


def test_a_worker_is_stopped_between_calls_and_gone_afterwards():
    with Worker("/proc/self") as worker:
        pid = int(worker.call(os.readlink))
        assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
    assert not Path(f"/proc/{pid}").exists()


def test_a_mean_is_judged_only_on_the_whole_suite():
    assert verdict(run_of(WORKLOADS), "Main suite: at least 1.5x").status == "met"
    assert verdict(run_of(WORKLOADS, ours=1.5), "Main suite: at least 1.5x").status == "missed"
    assert verdict(run_of(["softmax"]), "Main suite: at least 1.5x").status == "open"


def test_one_slow_workload_misses_a_bound_on_each():
    found = verdict(run_of(["softmax"], ours=4.0), "Main suite: none under 0.9x")
    assert (found.status, found.detail) == ("missed", "softmax 0.5")


def test_a_failure_misses_the_targets_and_leaves_no_mean():
    run = run_of(WORKLOADS)
    del run.rows[0].times["eggtile"]
    run.rows[0].failures["eggtile"] = "wrong result"
    assert verdict(run, "Main suite: at least 1.5x").status == "missed"
    assert verdict(run, "Main suite: none under 0.9x").status == "missed"
    *_, means, medians = table.speed_table(run.rows).replace(" ", "").splitlines()
    assert means == "|Geometricmean|5000|2000|-|-|500|"
    assert medians == "|Median|5000|2000|-|-|500|"


def test_one_large_win_moves_the_mean_and_not_the_median():
    run = run_of(["softmax", "matmul", "nbody"])
    run.rows[0].times["eggtile"] /= 8
    *_, means, medians = table.speed_table(run.rows).replace(" ", "").splitlines()
    assert [line.split("|")[-3] for line in (means, medians)] == ["4.00", "2.00"]
    assert verdict(run, "Main suite: at least 1.5x").detail.startswith("4.00 (median 2.00)")


def test_growth_is_judged_against_the_smaller_run():
    smaller = run_of(WORKLOADS, peak_bytes=10**6)
    larger = run_of(WORKLOADS, ours=2.0, size="large", peak_bytes=10**6)
    assert verdict(larger, "Ten times the work: time", smaller).status == "missed"
    assert verdict(larger, "Ten times the work: memory", smaller).status == "met"


def test_stored_peers_stand_beside_new_times(tmp_path):
    run_of(["softmax"]).save(tmp_path / "run.json")
    row = Row("softmax", "main", "memory", 1, 1.0, {"eggtile": 0.5})
    borrow(row, Run.load(tmp_path / "run.json").row("softmax"), ["numpy", "xla"])
    assert (row.best_peer, row.speedup()) == ("xla", 4.0)


def test_a_partial_run_does_not_replace_a_whole_one():
    commands = [[], ["--peers", "eggtile"], ["softmax"], ["--scale", "10"], ["--suite", "all"]]
    assert len({compare.parse(command).name for command in commands}) == len(commands)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["sofmax"], "no workload named sofmax"),
        (["--against", "absent.json"], "cannot read a run"),
        (["--against", "run.json", "--scale", "10"], "at the normal size"),
        (["--threads", "0"], "--threads takes"),
    ],
)
def test_bad_commands_are_explained(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_of(["softmax"]).save(tmp_path / "run.json")
    with pytest.raises(SystemExit):
        compare.parse(command)
    assert message in capsys.readouterr().err


def test_a_comparison_writes_its_record_and_its_page(tmp_path):
    command = ["softmax", "--peers", "numpy", "--scale", "small", "--rounds", "1"]
    assert compare.main([*command, "--out", str(tmp_path)]) == 0
    (row,) = Run.load(tmp_path / "selection-small-numpy.json").rows
    assert 0 < row.floor < row.times["numpy"]
    assert "| softmax" in (tmp_path / "selection-small-numpy.md").read_text()
