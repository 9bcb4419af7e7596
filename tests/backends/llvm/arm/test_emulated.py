"""Code for AArch64, for 32-bit x86 and for plain SSE4 gives NumPy's results on emulated CPUs."""

from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
import pytest

import eggtile as et
from eggtile.ir.dtypes import BY_NAME, kind
from eggtile.ir.ops import FUNCTIONS
from eggtile.options import Options
from eggtile.program import compile_traced
from fuzz.numpy.generator import assert_matches, random_program
from tests.backends.cuda.schedules import executor
from tests.backends.llvm import dots
from tests.bench.test_workloads import ALL, expression
from tests.blocks import graphs
from tests.programs import run
from tests.schedules import compiled, plan_for
from tests.test_scatter import check as check_scatter
from tests.test_traps import TRAPS, check

ARM = ["aarch64", "n1", "v1", "m1"]
rng = np.random.default_rng(0)


def on(*machines):
    return pytest.mark.parametrize("target", machines, indirect=True)


def spread(name, cases, machines):
    """Each case on one of the machines, by turns."""
    pairs = list(zip(cases, cycle(machines)))
    return pytest.mark.parametrize((name, "target"), pairs, indirect=["target"])


@pytest.mark.sampled(10)
@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "aarch64") for name in TRAPS), *((name, "x86-32") for name in [*TRAPS][1::4])],
    indirect=["target"],
)
def test_trap(name, target):
    check(lambda fn: et.jit(fn, target=target), *TRAPS[name])


@spread("seed", range(1004, 1012), [*ARM, "aarch64", "x86-32", "x86-32", "sse4"])
def test_random_program(seed, target):
    """Every other round has a random schedule, for a machine with tiny caches."""
    special, noise = seed % 3 == 0, seed if seed // 8 % 2 else None
    fn, args = random_program(seed, special=special)
    if noise:
        target = target.replace(l1=256, l2=1024, rates={"launch": 1})
    options = Options(target, math="exact" if special else "reorder", threads=3)

    def execute(traced, inputs):
        return compiled(plan_for(traced, options, noise), traced, options, inputs)

    assert_matches(run(fn, args, execute), fn)


@pytest.mark.sampled(4)
@spread("seed", range(40, 48), ARM)
def test_scatter(seed, target):
    options = Options(target.replace(rates={"launch": 1}), threads=3)
    check_scatter(seed, executor(options, seed))


@pytest.mark.sampled(5)
@spread("name", [*ALL][::4], [*ARM, "x86-32"])
def test_workload(name, target):
    workload = ALL[name].at("small")
    results, values = expression(workload)
    assert workload.mismatch(et.optimize(results, target)(values), workload.expected()) is None


@on("n1")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("turned", [False, True])
def test_products_multiply_by_lane(dtype, turned, target):
    """No extent fills its last vector, and each array ends at a page that cannot be read."""
    a, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(83, 71), (71, 53)])
    given = a.T.copy() if turned else a
    x, y = et.tensor("a", given.shape, dtype), et.tensor("b", b.shape, dtype)
    program = et.optimize((x.T if turned else x) @ y, target, threads=1)
    np.testing.assert_array_equal(program(a=given, b=b), a @ b)
    assert (".s[3]" if dtype == "float32" else ".d[1]") in program.source("asm")
    assert "block-product-by-lane" in program.kernels[0].rules


@pytest.mark.parametrize(
    ("target", "name", "dtypes", "form"),
    [
        ("n1", "sdot", "int8 int8", "plain"),
        ("n1", "udot", "uint8 uint8", "one column"),
        ("v1", "usdot", "uint8 int8", "one row"),
        ("v1", "smmla", "int8 int8", "right turned"),
        ("v1", "ummla", "uint8 uint8", "left turned"),
        ("v1", "usmmla", "int8 uint8", "plain"),
        ("v1", "bfdot", "bfloat16 bfloat16", "plain"),
        ("x86-32", "pmaddwd", "int16 int16", "plain"),
    ],
    indirect=["target"],
)
def test_dot_instruction(target, name, dtypes, form):
    """No extent fills its last group or vector."""
    function, layout = dots.FORMS[form]
    shapes = ([{"m": 15, "k": 203, "n": 21}[c] for c in word] for word in layout.split(","))
    a, b = map(partial(dots.numbers, np.random.default_rng(0)), shapes, dtypes.split())
    tensors = et.tensor("a", a.shape, a.dtype), et.tensor("b", b.shape, b.dtype)
    math = "fast" if name == "bfdot" else "exact"
    program = et.optimize(function(*tensors), target, math=math, threads=1)
    np.testing.assert_array_equal(program(a=a, b=b), function(a, b))
    assert f"by {name}" in str(program.explain())
    assert f"\t{name}\t" in program.source("asm")


def awkward(dtype):
    """Of an odd length, so that they reach vectors and a tail."""
    bits = rng.integers(0, 256, 101 * dtype.itemsize, "uint8").view(dtype)
    if kind(dtype) == "f":
        edges = [0, -0.0, 1, -1, 0.5, -1.5, 2.5, 3, 88.5, -100, 65519, 65520, 6e-8, 1e-40, 1e30]
        edges = np.array([*edges, np.inf, -np.inf, np.nan, *rng.standard_normal(40) * 4])
    else:
        edges = np.array([0, 1, -1, 2, 7, -7, 63, 64, *[1 << 8 * dtype.itemsize - 2] * 2])
    with np.errstate(all="ignore"):
        return np.concatenate([edges.astype(dtype), bits])


def assert_close(got, want, ulps, label):
    with np.errstate(all="ignore"):
        same = got == want
        if kind(want.dtype) == "f":
            same = same & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)
            if ulps:
                same |= np.abs(got - want) <= ulps * np.spacing(np.abs(want))
    assert same.all(), (label, np.flatnonzero(~same)[:4], got[~same][:4], want[~same][:4])


@pytest.mark.sampled(4)
@on("aarch64", "x86-32")
@pytest.mark.parametrize("name", ["float32", "float64", "int8", "int64"])
def test_every_function(name, target):
    dtype = BY_NAME[name]
    x = awkward(dtype)
    y = np.roll(x, 1)
    y[::7] = x[::7]
    ufuncs = [getattr(np, f.name, None) for f in FUNCTIONS.values() if kind(dtype) in f.kinds]
    ufuncs = [f for f in ufuncs if isinstance(f, np.ufunc)]

    def every(x, y):
        second = {np.power: y & 63} if dtype.kind != "f" else {}
        return tuple(f(*(x, second.get(f, y))[: f.nin]) for f in ufuncs)

    with np.errstate(all="ignore"):
        wanted = every(x, y)
    results = et.jit(every, target=target, math="exact", disable="fusion")(x, y)
    for f, got, want in zip(ufuncs, results, wanted, strict=True):
        if f in (np.maximum, np.minimum, np.fmax, np.fmin):  # which of two zeros is not defined
            got, want = (np.where(z == 0, 0, z) for z in (got, want))
        assert_close(
            got, want, 6 * (FUNCTIONS[f.__name__].cost.value in ("polynomial", "heavy")), f
        )


@on("aarch64", "v1", "x86-32")
def test_every_cast(target):
    """A float that an integer type cannot hold is left out, as NumPy's own answer varies."""
    names = ["float16", "bfloat16", "float32", "float64", "int8", "uint32", "int64", "uint64"]
    dtypes = [BY_NAME[name] for name in names]
    arrays = [awkward(dtype) for dtype in dtypes]
    every = et.jit(lambda *xs: [[x.astype(d) for d in dtypes] for x in xs], target=target)
    for x, results in zip(arrays, every(*arrays), strict=True):
        for dtype, got in zip(dtypes, results, strict=True):
            with np.errstate(all="ignore"):
                fits = np.ones(x.shape, bool)
                if kind(x.dtype) == "f" and kind(dtype) != "f":
                    wide, limits = x.astype("float64"), np.iinfo(dtype)
                    fits = (wide > limits.min - 1.0) & (wide < limits.max + 1.0)
                assert_close(got[fits], x.astype(dtype)[fits], 0, (x.dtype, dtype))


@pytest.mark.sampled(1)
@on("n1", "x86-32")
def test_named_dimensions(target):
    w = rng.standard_normal((19, 27)).astype("float32")

    def layer(x):
        h = x @ w
        return h - h.max(-1, keepdims=True, initial=0), (x * x).sum(1).T

    program = et.optimize(layer(et.tensor("x", ("batch", "length", 19))), target)
    for shape in [(1, 1), (0, 3), (3, 5), (2, 67)]:
        x = rng.standard_normal((*shape, 19)).astype("float32")
        for got, want in zip(program(x=x), layer(x), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@spread("seed", [1, 4, 101], ["n1", "x86-32", "aarch64"])
def test_loops_and_branches(seed, target):
    program, arrays = graphs.case(seed, (3, 4) if seed < 100 else (13, 22))
    compiled = compile_traced(replace(program, donated=()), Options(target, threads=2))
    graphs.assert_agrees(compiled, replace(program, donated=()), arrays)
