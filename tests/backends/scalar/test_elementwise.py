"""The functions and casts that must give NumPy's bits."""

import numpy as np
import pytest

from eggtile.backends.llvm.builder import constant
from eggtile.backends.llvm.elementwise import apply
from eggtile.ir.dtypes import BOOL, BY_NAME, FLOAT16, FLOAT32, FLOAT64, HALVES, INTEGERS, kind
from eggtile.ir.ops import FUNCTIONS
from tests.backends.scalar.elementwise_accuracy import (
    APPROXIMATE,
    combinations,
    samples,
    special_values,
)
from tests.backends.scalar.elementwise_harness import (
    HOST,
    PLAIN,
    Kernel,
    assert_same,
    cast_kernel,
    function_kernel,
    load,
    operand_dtypes,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MACHINES = pytest.mark.parametrize("machine", [HOST, PLAIN], ids=["host", "plain"])
TIES_ARE_OPEN = ("maximum", "minimum", "fmax", "fmin")


def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if kind(dtype) == "f":
        return special_values(dtype)
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1])
    ends = [info.min, info.min + 1, info.max - 1, info.max, info.max // 2 + 1]
    return np.concatenate([small.astype(dtype), np.array(ends, dtype)])


def random_values(rng, dtype, count):
    if dtype == BOOL:
        return rng.random(count) < 0.5
    if kind(dtype) == "f":
        return samples(rng, dtype, count)
    bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return bits >> rng.integers(0, 8 * dtype.itemsize, count, dtype)


def operands(name, dtype):
    rng, arity = np.random.default_rng(0), FUNCTIONS[name].arity
    edges = combinations(edge_values(dtype), arity)
    args = [np.concatenate([edge, random_values(rng, dtype, 8000)]) for edge in edges]
    if name == "where":
        args[0] = args[0] > 0
    if name == "power":
        args[1] &= np.iinfo(dtype).max  # NumPy refuses a negative exponent
    return args


@MACHINES
@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS, FLOAT32, FLOAT64], ids=str)
def test_exact_functions_give_numpys_bits(dtype, machine):
    rounded = (*APPROXIMATE, "fma") if kind(dtype) == "f" else ()
    names = [f.name for f in FUNCTIONS.values() if kind(dtype) in f.kinds and f.name not in rounded]
    scalars, vectors = (
        load([function_kernel(name, operand_dtypes(name, dtype), n) for name in names], machine)
        for n in (1, 8)
    )
    for name, scalar, vector in zip(names, scalars, vectors, strict=True):
        args = operands(name, dtype)
        got, want = vector(*args), FUNCTIONS[name].numpy(*args)
        assert_same(scalar(*args), got, name)
        if name in TIES_ARE_OPEN and kind(dtype) == "f":
            numbers = ~(np.isnan(args[0]) | np.isnan(args[1])) | (name in ("maximum", "minimum"))
            numbers[: len(edge_values(dtype)) ** 2] = True  # libm's fmax varies on signalling NaN
            got, want = got[numbers] + 0, want[numbers] + 0
        assert_same(got, want, name)


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
@pytest.mark.parametrize("dtype", [BY_NAME[n] for n in ("int8", "uint32", "int64")], ids=str)
def test_division_by_a_literal(name, dtype):
    divisors = np.array([0, -1, 1, 3, -7, 8]).astype(dtype)

    def kernel(y):
        return Kernel(lambda b, xs: apply(b, name, [xs[0], constant(y, dtype, 8)]), (dtype,), 8)

    x = operands("negative", dtype)[0]
    for y, run in zip(divisors, load([kernel(y) for y in divisors]), strict=True):
        assert_same(run(x), FUNCTIONS[name].numpy(x, y), f"{name} by {y}")


@pytest.mark.parametrize("literal", [0.5, np.nan])
def test_maximum_keeps_nan_beside_a_literal(literal):
    y = constant(literal, FLOAT32, 8)
    first = Kernel(lambda b, xs: apply(b, "maximum", [y, xs[0]]), (FLOAT32,), 8)
    second = Kernel(lambda b, xs: apply(b, "maximum", [xs[0], y]), (FLOAT32,), 8)
    x = special_values(FLOAT32)
    for run in load([first, second]):
        assert_same(run(x), np.maximum(x, np.float32(literal)), "maximum")


def test_a_negative_integer_exponent_ends():
    [run] = load([function_kernel("power", ["int64"] * 2, 4)])
    assert run([1, -1, -1, 3], [-1, -2, -(2**63) + 1, 2]).tolist() == [1, 1, -1, 9]


@MACHINES
def test_fma_is_fused_where_the_target_can(machine):
    [run] = load([function_kernel("fma", [FLOAT32] * 3, 8)], machine)
    fused = not machine.features.isdisjoint({"fma", "neon"})
    assert run([4097], [4097], [-(2**24)]) == (8193 if fused else 8192)


def cast_sources(dtype):
    rng = np.random.default_rng(0)
    if dtype.itemsize == 2:
        return np.arange(2**16, dtype="uint16").view(dtype)
    values = [edge_values(dtype), random_values(rng, dtype, 8000)]
    if kind(dtype) == "f":
        values.append((rng.random(2000) * 2.0 ** rng.integers(0, 65, 2000)).astype(dtype))
        for half in HALVES:  # halfway between neighbours, and a step to each side
            grid = np.arange(2**16, dtype="uint16").view(half).astype(dtype)
            ties = np.append(grid[:-1] / 2 + grid[1:] / 2, dtype.type(65520))
            values += [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    elif dtype.itemsize > 2:  # ties of bfloat16 and float32, which go wrong if rounded twice
        top = 8 * dtype.itemsize - 1 - (dtype.kind == "i")
        ties = [
            2**top + m * 2 ** (top - p) + k for p in (8, 24) for m in (1, 3) for k in (-1, 0, 1)
        ]
        values += [np.array(ties, dtype), -np.array(ties, dtype)]
    return np.concatenate(values)


@MACHINES
@pytest.mark.parametrize("source", BY_NAME.values(), ids=str)
def test_casts(source, machine):
    x, dtypes = cast_sources(source), list(BY_NAME.values())
    scalars, vectors = (load([cast_kernel(source, d, n) for d in dtypes], machine) for n in (1, 8))
    for dtype, scalar, vector in zip(dtypes, scalars, vectors, strict=True):
        got, held = vector(x), slice(None)
        assert_same(scalar(x), got, f"to {dtype}")
        if kind(source) == "f" and dtype in INTEGERS:
            whole, info = np.trunc(x.astype(FLOAT64)), np.iinfo(dtype)
            held = (whole >= info.min) & (whole < float(info.max + 1))
        by_way_of = FLOAT32 if {source, dtype} == set(HALVES) else source
        assert_same(got[held], x[held].astype(by_way_of).astype(dtype), f"to {dtype}")


@pytest.mark.skipif("neon" in HOST.features, reason="x86 wraps")
@pytest.mark.parametrize("source", [FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_negative_floats_wrap_to_unsigned(source):
    dtypes = [d for d in INTEGERS if d.kind == "u"]
    x = np.array([-1, -2.5, -100], source)
    for dtype, run in zip(dtypes, load([cast_kernel(source, d, 4) for d in dtypes]), strict=True):
        assert_same(run(x), x.astype("int64").astype(dtype), f"to {dtype}")
