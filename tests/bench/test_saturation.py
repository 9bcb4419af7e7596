"""The saturation benchmarks, at their smallest sizes."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import eggtile as et
from bench.saturation import changes, measure, record, report, targets
from bench.saturation.__main__ import main
from bench.saturation.families import FAMILIES
from bench.saturation.record import Run
from bench.saturation.usage import Usage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saturation")
    argv = ["--families", "chain", "--sizes", "3", "--targets", "host"]
    assert main([*argv, "--worth", "fusion", "--out", f"{folder}/run.json"]) == 0
    return folder / "run.json"


@pytest.fixture
def case(result):
    return record.load(result).cases[0]


def test_a_run_records_the_compile_and_the_worth_of_rules(result, case):
    assert 0 < case.cpu_seconds < 60 and 30e6 < case.peak_bytes < 1e9
    assert sum(case.stats["seconds"].values()) < case.seconds
    assert case.kernels == 1 and case.gap == pytest.approx(1)
    (fusion,) = record.load(result).worth
    assert not fusion.same_code and fusion.seconds_without > 0


def test_a_case_takes_the_users_rules(tmp_path):
    path = tmp_path / "mine.egg"
    path.write_text('(rewrite (Tanh x) (Tanh x) :name "idle" :ruleset exact)')
    case = measure.compile_case("chain", 3, measure.Setup("x86-64-v4", (str(path),)), 120, 0)
    assert case.stats["rules"]["idle"]["matches"] > 0 and case.gap is None


def test_show_prints_the_page_that_the_run_wrote(result, capsys):
    assert main(["--show", str(result)]) == 0
    assert capsys.readouterr().out == result.with_suffix(".md").read_text()


def test_plots_are_drawn(result):
    pytest.importorskip("matplotlib")
    names = {path.stem.removeprefix("run-") for path in result.parent.glob("*.png")}
    assert names == {"nodes", "iterations", "time", "steps", "phases", "memory", "gap", "worth"}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_traces(name):
    workload = FAMILIES[name].build(2)
    shapes = workload.inputs | workload.weights
    assert workload.fn(np, *(et.tensor(n, s) for n, s in shapes.items())).dtype == "float32"


def test_a_case_that_times_out_is_a_row_and_ends_its_family():
    first, second = measure.compile_family("chain", [30000, 3000], measure.Setup("host"), 0.2, 0)
    assert first.failure == "no answer in 0.2 s" and first.peak_bytes > 0
    assert "size 3000 ran out of time" in second.failure
    page = report.page(Run({}, [first, second]))
    assert "failed on host" in page and "no answer in 0.2 s" in page


def test_a_variant_leaves_out_one_group_or_one_file():
    less = measure.variants(measure.Setup("host", ("a.egg", "b.egg")), None)
    assert list(less) == ["algebra", "fusion", "tiling", "a.egg", "b.egg"]
    assert less["a.egg"].rules == ("b.egg",) and less["tiling"].disable == ("tiling",)


def test_usage_counts_children():
    hold = "import sys; held = b'x' * 100_000_000; print(flush=True); sys.stdin.read()"
    start = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", start, hold]
    with subprocess.Popen(command, **pipes) as parent, Usage(parent.pid) as usage:
        parent.stdout.readline()
    assert 100e6 < usage.peak_bytes < 200e6


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"seconds": 6.5}, [0]),
        ({"seconds": 11}, [0, 4]),
        ({"peak_bytes": 13 * 10**8}, [1]),
        ({"gap": 1.03}, [5]),
        ({"failure": "it crashed"}, [0, 1, 4]),
    ],
)
def test_targets_are_judged(case, change, missed):
    small = replace(case, size=300, seconds=0.5, peak_bytes=10**8)
    large = replace(small, **{"size": 3000, "seconds": 5, **change})
    expected = ["met", "met", "open", "open", "met", "met"]
    for index in missed:
        expected[index] = "missed"
    assert [verdict.status for verdict in targets.judge(Run({}, [small, large]))] == expected


def test_compare_names_the_case_the_phase_and_the_rule(result, case, tmp_path, capsys):
    assert changes.page(Run({}, [case]), Run({}, [case])).count("No change.") == 2
    case.stats["rules"]["load"]["matches"] += 7
    case.stats["phases"][-1]["nodes"] += 1000
    Run({}, [replace(case, kernels=3), replace(case, size=4)]).save(tmp_path / "new.json")
    assert main(["--compare", str(result), str(tmp_path / "new.json")]) == 0
    text = capsys.readouterr().out
    assert "1 -> 3 (+200%)" in text and "chain 4 on host: only in the new run" in text
    assert f"phase {case.stats['phases'][-1]['name']}, nodes" in text and "`load`" in text


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda r: "{", "it is not JSON"),
        (lambda r: "[]", "is not a result of"),
        (lambda r: json.dumps(r | {"version": 99}), "has version 99"),
        (lambda r: json.dumps(r | {"cases": [{}]}), "it lacks 'family'"),
        (lambda r: json.dumps(r | {"cases": [r["cases"][0] | {"seconds": "x"}]}), "damaged"),
    ],
)
def test_compare_refuses_other_files(result, tmp_path, capsys, spoil, message):
    (tmp_path / "bad.json").write_text(spoil(json.loads(result.read_text())))
    with pytest.raises(SystemExit):
        main(["--compare", str(result), str(tmp_path / "bad.json")])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--worth", "fusoin"], "fusion"),
        (["--targets", "z80"], "z80"),
        (["--rules", "absent.egg"], "cannot read the rule file"),
        (["--sizes", "0"], "--sizes takes"),
    ],
)
def test_bad_options_are_refused_before_any_work(argv, message, capsys):
    with pytest.raises(SystemExit):
        main(argv)
    assert message in capsys.readouterr().err.splitlines()[-1]
