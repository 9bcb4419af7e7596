"""A sample of the fuzzer's cases, and faults that are planted for it to find."""

import math
from dataclasses import replace

import numpy as np
import pytest

from eggtile.backends.llvm import elementwise
from eggtile.backends.llvm.access import Memory
from eggtile.extract.accuracy.cancellation import Cancellation
from fuzz.campaign import Campaign, finding
from fuzz.cases import Case, draw
from fuzz.programs.bounds import FORMULA, bound
from fuzz.programs.values import Value
from fuzz.trial import trial
from fuzz.worker import Worker


def check(case):
    outcome = trial(case)
    assert not outcome.failed, finding(case, outcome)
    return outcome


@pytest.mark.sampled(4)
@pytest.mark.parametrize("first", range(0, 28, 4))
def test_numpy_programs(first):
    """One that only makes views of its arguments has nothing to compile."""
    assert sum(bool(check(draw(first + n, ["jit", "expression"])).calls) for n in range(4)) >= 3


def test_programs_on_complex_data():
    assert sum(bool(check(draw(seed, ["complex", "graph"])).calls) for seed in range(6)) >= 3


def test_integers_may_be_the_operands_of_a_formula():
    x, y = Value("x", np.arange(3)), Value("y", np.ones(3))
    result = Value("z", np.logaddexp(x.array, y.array))
    error = bound(FORMULA, lambda arrays: np.logaddexp(*arrays), [x, y], result, 1, False)
    assert 0 < error.min() <= error.max() < 1e-13


@pytest.mark.sampled(5)
@pytest.mark.parametrize("seed", range(10))
def test_an_ill_conditioned_program(seed):
    assert check(draw(seed, ["accuracy", "graph", "host"])).calls


def test_an_unguarded_rewrite_is_less_accurate_than_numpy():
    def ill_conditioned(seed):
        case = draw(seed, ["accuracy", "graph"])
        return trial(replace(case, setup=replace(case.setup, math="fast"))).verdict

    assert "wrong" in map(ill_conditioned, range(100))


@pytest.mark.sampled(0)
def test_a_lost_cancellation_is_found(monkeypatch):
    monkeypatch.setattr(Cancellation, "__call__", lambda *args: ())
    cases = (draw(seed, ["accuracy", "graph", "reorder"]) for seed in range(200))
    assert "wrong" in (trial(case).verdict for case in cases)


@pytest.mark.parametrize(("front_end", "needs"), [("onnx", "onnxruntime"), ("torch", "torch")])
def test_models(front_end, needs):
    pytest.importorskip(needs)
    outcomes = [check(draw(seed, [front_end, "host"])) for seed in range(6)]
    assert sum(outcome.verdict == "passed" for outcome in outcomes) >= 4


def subtract_backwards():
    def faulty(b, name, args):
        return apply(b, name, args[::-1] if name == "subtract" else args)

    apply, elementwise.apply = elementwise.apply, faulty


def load_whole_vectors():
    def faulty(memory, pointer, dtype, count, width, guard=None):
        return load(memory, pointer, dtype, width, width, guard)

    load, Memory._contiguous = Memory._contiguous, faulty


def first_finding(worker):
    def cases():
        for seed in range(100):
            if not campaign.findings:
                yield draw(seed, ["jit", "host", "exact"])

    campaign = Campaign(cases(), math.inf, math.inf)
    campaign.work(worker)
    return campaign.findings[0]


def test_a_wrong_result_is_found_and_shrunk():
    with Worker(subtract_backwards) as worker:
        case, outcome = first_finding(worker)
        assert worker(Case.parse(str(case))).detail == outcome.detail
    assert outcome.verdict == "wrong"
    assert len(outcome.outline.steps) == 1
    assert outcome.outline.elements < 100
    assert not trial(case).failed


@pytest.mark.sampled(0)
def test_a_read_past_the_end_is_a_crash_that_the_run_outlives():
    with Worker(load_whole_vectors) as worker:
        cases = (draw(seed, ["jit", "host", "exact"]) for seed in range(100))
        verdicts = (worker(case).verdict for case in cases)
        assert "crash" in verdicts
        assert "passed" in verdicts
