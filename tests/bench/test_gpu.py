"""The GPU benchmark's harness, on the CPU."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from bench.gpu import report
from bench.gpu.__main__ import main
from bench.gpu.cases import CASES
from bench.gpu.measure import GpuRow, Lane, measure
from bench.suite import as_arrays
from bench.worker import WorkerError


@pytest.fixture(autouse=True)
def gradients_as_they_were():
    """A runner expects a process of its own, and switches them off for good."""
    with pytest.importorskip("torch").enable_grad():
        yield


@pytest.mark.parametrize("name", CASES)
def test_the_reference_agrees_with_the_numpy_function(name):
    from bench.gpu import peers, runner

    case, on_cpu = CASES[name].small(), runner.Runner("cpu")
    on_cpu.load(case)
    on_cpu.prepare()
    results = as_arrays(case.fn(*peers.arguments(case, "eggtile", on_cpu.sets[0])))
    assert runner.error(peers.as_tensors(results), on_cpu.expected, case.dtype.name) < 1e-2


def test_wrong_results_are_refused():
    torch = pytest.importorskip("torch")
    from bench.gpu.runner import error

    right = torch.linspace(1, 2, 1000, dtype=torch.float64)
    one_nan = right.float().index_fill(0, torch.tensor(7), np.nan)
    for wrong in (one_nan, right.float() * 1.0003, right.float()[1:], right):
        with pytest.raises(ValueError, match=r"is wrong|in place of"):
            error([wrong], [right], "float32")


@pytest.mark.sampled(0)
def test_a_run_on_the_cpu_checks_times_and_judges(tmp_path, capsys):
    out = tmp_path / "run.json"
    options = "softmax_bf16 --device cpu --peers torch eggtile --rounds 1 --jobs 1 --out"
    assert main([*options.split(), str(out)]) == 0
    record = json.loads(out.read_text())
    (row,) = record["rows"]
    assert row["times"].keys() == record["launch"]["times"].keys() == {"eggtile", "torch"}
    assert row["data_bytes"] == 2 * 67 * 203 * 2
    assert "not GPU figures" in capsys.readouterr().out


@dataclass
class Faulty:
    """A worker and its runner, on which eggtile goes wrong at one step of one case."""

    step: str
    fault: str
    ruined: bool = False

    def call(self, function, *args):
        try:
            return function({"runner": self}, *args)
        except (RuntimeError, SystemExit) as error:
            raise WorkerError(str(error)) from None

    def end(self):
        self.ruined, self.compiled = False, None

    def load(self, case):
        self.name, self.compiled = case.name, set()

    def compile(self, peer):
        self.compiled.add(peer)
        return self._do("compile", peer)

    def turn(self, peer):
        return self._do("turn", peer)

    def check(self, peer):
        return self._do("check", peer)

    def _do(self, step, peer):
        assert peer in self.compiled
        if (step, peer, self.name) == (self.step, "eggtile", "softmax"):
            self.ruined = self.fault == "illegal address"
            raise (SystemExit if self.fault == "no answer" else ValueError)(self.fault)
        return 1.0

    def wait(self):
        if self.ruined:
            raise RuntimeError("illegal address")
        return 0

    prepare = predicted = unload = wait


@pytest.mark.parametrize("step", ["compile", "check", "turn"])
@pytest.mark.parametrize("fault", ["wrong result", "illegal address", "no answer"])
def test_a_failure_loses_no_other_figure(step, fault):
    with Lane("cpu", 1) as lane:
        lane.worker = Faulty(step, fault)
        first, second = measure([lane], [CASES["softmax"], CASES["nbody"]], ["eggtile", "torch"], 2)
    assert first.times == {"torch": 1.0}
    assert fault in first.failures["eggtile"]
    assert second.times == {"eggtile": 1.0, "torch": 1.0}


@pytest.mark.parametrize(("ours", "status"), [(10e-6, "met"), (20e-6, "missed")])
def test_every_target_is_judged(ours, status):
    times = {"eggtile": ours} | dict.fromkeys(["torch", "inductor", "flash", "cudnn"], 13e-6)
    rows = [GpuRow(name, "gpu", "memory", 1, 9.5e-6, times) for name in CASES]
    assert {v.status for v in report.judge(report.GpuRun("full", {}, rows, launch=rows[0]))} == {
        status
    }
    assert {v.status for v in report.judge(report.GpuRun("full", {}))} == {"open"}


def test_predictions_say_that_they_are(capsys):
    assert main(["add_transposed", "--predict", "x86-64-v3"]) == 0
    assert "no kernel was run" in capsys.readouterr().out
    assert main(["add_transposed", "--predict", "no-such-target"]) == 1
