"""The benchmarks' programs at small, odd sizes: as compiled, and under random schedules."""

import numpy as np
import pytest

import eggtile as et
from bench.variety import VARIETY
from bench.workloads import WORKLOADS
from eggtile.frontends import trace_expression
from tests.schedules import compiled, odd_options, plan_for

ALL = {**WORKLOADS, **VARIETY}


def expression(workload):
    inputs, weights = workload.data()
    values = dict(zip(workload.inputs, inputs, strict=True))
    tensors = [et.tensor(name, x.shape, x.dtype) for name, x in values.items()]
    results = workload.fn(np, *tensors, *weights)
    return results if isinstance(results, tuple) else (results,), values


@pytest.mark.sampled(15)
@pytest.mark.parametrize("name", ALL)
def test_best_schedule(name):
    workload = ALL[name].at("small")
    results, values = expression(workload)
    assert workload.mismatch(et.optimize(results)(values), workload.expected()) is None


def check_random_schedule(name, seed):
    workload = ALL[name].at("small")
    results, values = expression(workload)
    traced, options = trace_expression(results), odd_options(seed, "reorder")
    inputs = [values[t.op.name] for t in traced.graph.inputs]
    got = compiled(plan_for(traced, options, seed), traced, options, inputs)
    assert workload.mismatch(got, workload.expected()) is None


@pytest.mark.sampled(7)
@pytest.mark.parametrize(("seed", "name"), list(enumerate(ALL))[1::2])
def test_random_schedule(name, seed):
    check_random_schedule(name, seed)
