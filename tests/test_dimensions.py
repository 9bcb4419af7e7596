"""Named dimensions, as machine code: every variant, at sizes that it was not scheduled for."""

import math
import random
from contextlib import suppress

import numpy as np
import pytest

import eggtile as et
from eggtile.compilation import compiler_for
from eggtile.frontends import trace_expression
from eggtile.ir.dims import evaluate
from eggtile.variants import ranges
from fuzz.guards import fenced
from tests.dimensions import CASES, Case, softmax
from tests.schedules import odd_options, plan_for, program_of

rng = np.random.default_rng(0)


def check(program, case, sizes, at_end=True):
    data = case.data(sizes)
    wanted, data = case.wanted(data), {name: fenced(x, at_end) for name, x in data.items()}
    try:
        got = program(data)
    except et.Error:
        assert wanted is None or any(
            evaluate(r.margin, sizes) < 0 for r in program._compilation.traced.requirements
        )
        return
    if wanted is None:
        assert not any(np.size(x) for x in (got if isinstance(got, tuple) else [got])), sizes
        return
    for g, w in zip(got if isinstance(got, tuple) else [got], wanted, strict=True):
        assert (g.shape, g.dtype) == (w.shape, w.dtype), sizes
        scale = np.abs(w[np.isfinite(w)].astype(float)).max(initial=1)
        tolerance = 2e-2 if w.dtype.itemsize == 2 else 1e-4
        np.testing.assert_allclose(g, w, tolerance, tolerance * scale, err_msg=str(sizes))


def check_random_schedule(case, seed):
    """One variant alone, on an odd machine."""
    pick, traced = random.Random(seed).choice, trace_expression(case.expression())
    options = odd_options(seed, "reorder")
    limits, known = pick(ranges(traced, 1))
    plan = plan_for(traced, options, seed if seed % 3 else None, known)
    program = program_of(compiler_for(options).emit(plan, traced.graph), traced)
    more = [{n: pick([5, 8, 16, 17, 40, 65, 130]) for n in case.names} for _ in range(8)]
    for n, sizes in enumerate([*case.sizes(), *more]):
        if all(evaluate(size, sizes) <= limit for size, limit in limits):
            check(program, case, sizes, n % 2)


@pytest.mark.sampled(20)
@pytest.mark.parametrize("seed", range(len(CASES)), ids=[case.name for case in CASES])
def test_a_variant_is_right_at_every_size_that_it_admits(seed):
    check_random_schedule(CASES[seed], seed)


STEPS = (
    lambda a, b: np.tanh(a) + b,
    lambda a, b: a.swapaxes(0, -1),
    lambda a, b: a.swapaxes(-1, -2) * b,
    lambda a, b: a[1:] - a[:-1],
    lambda a, b: a[..., 2:] * a[..., :-2] + a[..., 1:-1],
    lambda a, b: a[..., ::2],
    lambda a, b: a[1::3],
    lambda a, b: a[::-1] + b,
    lambda a, b: a[..., ::-1],
    lambda a, b: a[..., -1:] * b,
    lambda a, b: a[:2].sum(0) + b,
    lambda a, b: a[-3:],
    lambda a, b: np.pad(a, 1),
    lambda a, b: np.pad(a, [(0, 0)] * (a.ndim - 1) + [(2, 0)])[..., :-2] + a,
    lambda a, b: np.concatenate([a, b]),
    lambda a, b: np.concatenate([b, a * 2, b], -1),
    lambda a, b: np.concatenate([a[1:], b[:1]]),
    lambda a, b: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]),
    lambda a, b: a.reshape(b.shape) + b,
    lambda a, b: a[:, None] * b,
    lambda a, b: a - a.mean(0),
    lambda a, b: a.sum(-1, keepdims=True) * b,
    lambda a, b: a.max(0),
    lambda a, b: softmax(a),
    lambda a, b: np.cumsum(a, 0) / 8,
    lambda a, b: np.cumsum(a, -1)[..., 1:] / 8,
    lambda a, b: a @ b / 8,
    lambda a, b: a @ b.swapaxes(-1, -2) / 8,
    lambda a, b: a.swapaxes(-1, -2) @ b / 8,
    lambda a, b: a[np.array([0, -1, 0])] + 1,
    lambda a, b: np.take(a, np.array([[-1], [0]]), -1)[..., 0],
    lambda a, b: np.concatenate([a.T.reshape(-1), b.sum(0).reshape(-1)])[None],
    lambda a, b: np.roll(a, 1, 0) + np.tile(b[:1], (1,) * b.ndim),
    lambda a, b: a + np.arange(a.shape[-1], dtype="float32", like=a) / 8,
)


def random_case(seed):
    """A few steps, each on the last value and any earlier one, where their shapes allow it."""
    pick = random.Random(seed).choice
    shape = pick([("m", "n"), ("n", "n"), ("n", 5), (24, "n"), ("m", 3, "n"), ("m", "n", 16)])
    shapes, steps = {"x": shape, "y": pick([shape, shape[::-1], ("m", *shape[1:])])}, []
    values = [et.tensor(name, shape) for name, shape in shapes.items()]
    while len(steps) < 2 + seed % 5:
        step, other = pick(STEPS), pick(range(len(values)))
        with suppress(et.Error, IndexError):
            value = step(values[-1], values[other])
            at_most = evaluate(math.prod(value._shape), {"m": 130, "n": 130})
            if value.ndim > 1 and at_most < 3e6:
                values.append(value)
                steps.append((step, other))

    def fn(x, y):
        values = [x, y]
        for step, other in steps:
            values.append(step(values[-1], values[other]))
        return values[-1], x[...]

    return Case(str(seed), fn, shapes)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(6))
def test_a_random_program(seed):
    check_random_schedule(random_case(seed), seed)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: x[np.array([0, -1])] + y[:1].sum(),
        lambda x, y: np.concatenate([x.T.reshape(-1), y.sum(0)]) + 1,
    ],
    ids=["rows of a named length", "a reshape of nothing"],
)
def test_an_awkward_read(fn):
    check_random_schedule(Case("awkward", fn, {"x": ("m", "n"), "y": ("m", "n")}), 0)


@pytest.mark.parametrize("way", ["at once", "through a function", "after a write"])
def test_a_step_whose_sign_depends_on_the_sizes(way):
    def fn(a, b):
        joined = np.concatenate([a, b])
        windows = np.lib.stride_tricks.sliding_window_view(joined, 10)
        square = windows.reshape(4, -1, 10)[:, 0, ::-3]
        diagonal = (np.abs(square) if way == "through a function" else square).diagonal()
        if way == "after a write":
            joined[7] = 50
        return diagonal + 1  # whose step is n - 3

    program = et.optimize(fn(et.tensor("a", (9,)), et.tensor("b", ("4 * n",))))
    for n in (1, 2, 3, 5):
        a, b = np.arange(100, 109, dtype="float32"), np.arange(4 * n, dtype="float32")
        np.testing.assert_array_equal(program(a=a, b=b), fn(a, b))


@pytest.fixture(scope="module")
def rows():
    return et.optimize(softmax(et.tensor("x", ("m", "n"))))


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (90, 90), (9, 4096), (9, 4097), (1500, 900)])
def test_each_size_finds_its_variant(rows, shape):
    x = rng.standard_normal(shape, "float32")
    np.testing.assert_allclose(rows(x=x), softmax(x), 1e-5)
    np.testing.assert_allclose(
        rows.into(np.empty_like(x), x=np.asfortranarray(x)), softmax(x), 1e-5
    )


def test_the_variants_are_explained(rows):
    explained = rows.explain()
    assert "For n <= 4096" in explained
    assert explained.rpartition("== For ")[2].startswith("any other sizes")
    assert "stage" in rows.explain("stage")


def test_what_numpy_refuses_is_refused(rows):
    with pytest.raises(ValueError, match="n is 0"):
        rows(x=np.zeros((3, 0), "float32"))
    with pytest.raises(et.Error, match="float32"):
        rows(x=np.zeros((3, 4)))


def test_inputs_that_disagree_are_named():
    program = et.optimize(et.tensor("x", ("n", 2)) + et.tensor("y", ("n", 1)))
    with pytest.raises(et.Error, match=r"n is 5 in 'x'.*7 in 'y'"):
        program(x=np.zeros((5, 2), "float32"), y=np.zeros((7, 1), "float32"))


def test_a_range_of_a_constant_is_not_served_for_another():
    table = rng.standard_normal((40, 8), "float32")
    for length in (10, 40):
        x = et.tensor("x", ("n", 8))
        program = et.optimize(x + et.tensor("w", (length, 8))[: x.shape[0]])
        data = {"x": table[:length], "w": table[:length]}
        np.testing.assert_array_equal(program(data), 2 * table[:length])


@pytest.mark.parametrize(("fact", "fires"), [("size", False), ("typical-size", True)])
def test_only_a_fact_that_says_so_is_at_typical_sizes(tmp_path, fact, fires):
    rule = tmp_path / "small.egg"
    rule.write_text(
        f'(rewrite (Exp x) x :when ((< ({fact} x) 1000000000)) :name "small" :ruleset exact)'
    )
    for shape, wanted in (((5,), True), (("n",), fires)):
        program = et.optimize(
            np.exp(et.tensor("x", shape, "float32")), rules=[rule], trust_rules=True
        )
        assert (program(x=np.zeros(5, "float32")) == 0).all() == wanted


def test_erf_keeps_what_its_operand_asks_of_the_sizes():
    rolled = np.roll(et.tensor("x", "n"), 5)
    assert trace_expression(et.erf(rolled)).requirements == trace_expression(rolled).requirements
    assert trace_expression(rolled).requirements
