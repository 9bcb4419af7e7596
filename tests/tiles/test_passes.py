"""The tile program means the same after each pass, and its checks catch a broken one."""

from dataclasses import replace

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir import expr as ex
from eggtile.ir.affine import variable
from eggtile.ir.dtypes import FLOAT64
from eggtile.options import Options
from eggtile.tiles.cpu import cpu_passes
from eggtile.tiles.interpret import interpret
from eggtile.tiles.lower import lower
from eggtile.tiles.manager import (
    ExpressionPass,
    StatementPass,
    run_passes,
)
from eggtile.tiles.memory import plan_arena
from eggtile.tiles.program import Nest
from eggtile.tiles.substitution import substitute
from eggtile.tiles.text import module_text
from eggtile.tiles.verify import Malformed
from tests.schedules import odd_options, plan_for

PASSES = cpu_passes(et.Target("x86-64-v3"))
rng = np.random.default_rng(0)
X, W = rng.random((2, 37, 29), "float32")


def program(x):
    d = np.exp(x[1:] - x[:-1])
    p, q = d * d, d * 3
    return np.tanh(p[:, 1:] + p[:, :-1] + q[:, 1:] * q[:, :-1]) @ W.T[:28] @ x


def lowered(expr, options, seed=None):
    return lower(plan_for(trace_expression(expr), options, seed), options.target)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(6))
def test_each_pass_keeps_the_meaning(seed):
    module = lowered(program(et.tensor("x", X.shape)), odd_options(seed, "exact"), seed)
    seen = []

    def check(name, applied, module):
        seen.append(name)
        np.testing.assert_allclose(interpret(module, [X])[0], program(X).ravel(), rtol=1e-5)

    check("lower", True, module)
    run_passes(module, PASSES, verify=True, show=check)
    assert seen[1:] == [one.name for one in PASSES]


def test_contiguous_axes_become_one_loop():
    module = lowered(et.tensor("x", (50, 3)) + 1, Options("x86-64-v3", threads=1))
    applied = {}
    module = run_passes(module, PASSES, show=lambda name, did, _: applied.update({name: did}))
    assert applied["collapse-axes"] and not applied["walk-panels"]
    assert module_text(module).splitlines()[-2:] == [
        "    for i1 in range(150):  # 16 at a time, in vectors of 8",
        "        output0[i1] = input0[i1] + 1.0",
    ]


def broken(change):
    def run(statement, sizes):
        return (substitute(statement, change),) if isinstance(statement, Nest) else None

    return [StatementPass("broken", run)]


def test_a_broken_pass_is_caught():
    module = lowered(et.tensor("x", (50,)) + 1, Options(threads=1))
    with pytest.raises(Malformed, match=r"after broken.*free variables"):
        run_passes(module, broken({"i0": variable("j")}), verify=True)
    with pytest.raises(Malformed, match="holds 50 elements"):
        interpret(run_passes(module, broken({"i0": variable("i0").plus(1)})), [X.ravel()[:50]])


@pytest.mark.parametrize(
    ("widened", "complaint"),
    [(ex.Const, r"add of \(float32, float64\)"), (ex.Apply, "stores float64 in output0")],
)
def test_types_that_disagree_are_caught(widened, complaint):
    def run(e, sizes):
        return ex.cast(e, FLOAT64) if isinstance(e, widened) else None

    module = lowered(et.tensor("x", (50,)) + 1, Options(threads=1))
    with pytest.raises(Malformed, match=complaint):
        run_passes(module, [ExpressionPass("broken", run)], verify=True)


def test_intermediates_share_the_arena():
    x = et.tensor("x", (1000, 1000))
    for _ in range(8):
        x = np.sqrt(x)
    module = lowered(x, Options(disable="fusion"))
    assert 8e6 <= plan_arena(module).nbytes < 8.1e6
    assert plan_arena(replace(module, functions=())).nbytes == 0
    assert plan_arena(lowered(x, Options())).nbytes == 0


@pytest.mark.parametrize("dtype", ["float64", "int16", "bool"])
def test_a_loop_is_split_where_its_tests_change(dtype):
    def joined(x):
        both = np.concatenate([x[:, :3], x[::-1, ::-1], np.zeros((5, 700), dtype)], 1)
        return both, np.roll(x, 5, 1) * np.pad(x, 1)[:-2, 2:]

    x = np.random.default_rng(0).integers(0, 3, (5, 1001)).astype(dtype)
    expression = joined(et.tensor("x", x.shape, dtype))
    whole = lowered(expression, Options("x86-64-v3", threads=1))
    module = run_passes(whole, PASSES, verify=True)
    nests = [nest for function in module.functions for nest in function.nests]
    tested = [
        n
        for n in nests
        if any(isinstance(e, ex.Inside) and "i1" in e.index.variables() for e in ex.walk(n.roots))
    ]
    assert tested and max(nest.axes[-1].extent.const for nest in tested) <= 64
    for got in interpret(module, [x]), et.optimize(expression)(x=x):
        for ours, theirs in zip(got, joined(x), strict=True):
            np.testing.assert_array_equal(ours.ravel(), theirs.ravel())
