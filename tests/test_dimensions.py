"""Named dimensions, as machine code: every variant, at sizes that it was not scheduled for."""

import ctypes
import mmap
import random

import numpy as np
import pytest

import eggtile as et
from eggtile.extract.model import lognormal
from eggtile.extract.plan import Planner
from eggtile.frontends import trace_expression
from eggtile.ir.dims import evaluate
from eggtile.optimize import emit, explore
from eggtile.runtime.program import program_for
from eggtile.variants import ranges
from tests.dimensions import CASES, softmax
from tests.schedules import odd_options

_libc = ctypes.CDLL(None)
rng = np.random.default_rng(0)


def fenced(array, at_end):
    """A copy that starts or ends at a page which may not be touched."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page + page * (not array.nbytes)
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * page), "uint8")
    for start in (0, page + room):
        assert not _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + start), page, 0)
    first = page + (room - array.nbytes) * (at_end and array.size > 0)
    copy = pages[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def check(program, case, sizes, at_end=True):
    data = case.data(sizes)
    wanted, data = case.wanted(data), {name: fenced(x, at_end) for name, x in data.items()}
    try:
        got = program(data)
    except et.Error:
        assert wanted is None or any(evaluate(r.margin, sizes) < 0 for r in program._requirements)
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
    limits, known = pick(ranges(traced, options.target))
    space, _, _ = explore(traced.graph.resized(known.of), options)
    plan = Planner(space, options, lognormal(seed, 1.5) if seed % 3 else None).plan()
    program = program_for(emit(plan, traced.graph, options), traced)
    more = [{n: pick([5, 8, 16, 17, 40, 65, 130]) for n in case.names} for _ in range(8)]
    for n, sizes in enumerate([*case.sizes(), *more]):
        if all(evaluate(size, sizes) <= limit for size, limit in limits):
            check(program, case, sizes, n % 2)


@pytest.mark.parametrize("seed", range(len(CASES)), ids=[case.name for case in CASES])
def test_a_variant_is_right_at_every_size_that_it_admits(seed):
    check_random_schedule(CASES[seed], seed)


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
