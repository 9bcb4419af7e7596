"""Compiled scatters have NumPy's bits, under every schedule and on every back end."""

import random

import numpy as np
import pytest

import eggtile as et
from eggtile.ir.dtypes import BY_NAME, kind
from eggtile.options import Options
from tests.backends.cuda.schedules import executor, executors, odd_gpu
from tests.programs import run
from tests.runtime.cuda.conftest import gpu  # noqa: F401
from tests.schedules import compiled, interpreted, odd_options

DTYPES = list(BY_NAME.values())
FUNCTIONS = (np.add, np.add, None, np.multiply, np.maximum, None, np.minimum)


def random_scatter(seed):
    """Few places and many values of many sizes, so that any other order gives other bits."""
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    dtype, ufunc = DTYPES[seed % len(DTYPES)], FUNCTIONS[seed % len(FUNCTIONS)]
    before, after = pick([(), (), (3,), (19,)]), pick([(), (), (2,), (37,), (3, 16)])
    picked, n = pick([(45,), (5, 9), (3, 1, 4), ()]), pick([1, 5])

    def data(shape, dtype):
        scale = 1 if ufunc is np.multiply else 10 ** rng.uniform(-2, 2, shape)
        floats = kind(dtype) == "f"
        x = rng.standard_normal(shape) * scale if floats else rng.integers(-99, 99, shape)
        return np.asarray(x > 60 if kind(dtype) == "b" else x).astype(dtype)

    shape = (*before, *picked, *after)
    wide = pick([dtype, dtype, np.dtype("float64")]) if kind(dtype) == "f" else dtype
    shape, make = pick(
        [
            (shape, lambda v: v),
            (shape[bool(before or after) :], lambda v: v),  # NumPy gets a vector's broadcast wrong
            (shape[::-1], lambda v: abs(v).T),
            ((*shape, 3), lambda v: v.max(-1)),
            ((), lambda v: v),
        ]
    )

    def fn(x, i, v):
        x, index = abs(x), (*[slice(None)] * len(before), i)
        for _ in range(1 + seed % 2):
            x.__setitem__(index, make(v)) if ufunc is None else ufunc.at(x, index, make(v))
        return x

    indices = np.asarray(rng.integers(-n, n, picked), pick(["int64", "int8"]))
    return fn, (data((*before, n, *after), dtype), indices, data(shape, wide))


def check(seed, execute):
    fn, args = random_scatter(seed)
    with np.errstate(all="ignore"):
        want = fn(*args)
    got = run(fn, args, execute)
    assert got.dtype == want.dtype
    np.testing.assert_array_equal(got.astype("float64"), want.astype("float64"), strict=True)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("seed", range(26))
def test_on_a_cpu(seed):
    check(seed, executor(odd_options(seed, "reorder"), seed, compiled))
    check(seed + 100, executor(odd_options(seed, "reorder"), seed, interpreted))


@pytest.mark.sampled(4)
@pytest.mark.parametrize("seed", range(200, 208))
def test_on_a_gpu(gpu, seed):  # noqa: F811
    for execute in executors(odd_gpu(seed), seed, (interpreted, compiled)):
        check(seed, execute)


@pytest.mark.parametrize("disable", ["fusion", "tiling", ("algebra", "fusion", "tiling")])
def test_with_rules_disabled(disable):
    for seed in 7, 8:
        check(seed, executor(Options(disable=disable)))


def rows(target, **options):
    i, g = et.tensor("i", (4, 512), "int64"), et.tensor("g", (4, 512, 768))
    table = np.zeros_like(g, shape=(5000, 768))
    np.add.at(table, i, g * 0.5)
    np.add.at(table, i // 2, g)
    program = et.optimize(table, target, **options)
    return program, [k for k in program.kernels if "scatter" in k.operations]


@pytest.mark.parametrize("target", ["x86-64-v3", "aarch64"])
def test_rows_are_deposited_in_place_by_vectors_and_threads(target):
    program, (first, second) = rows(f"{target},cores=2", threads=2)
    assert "multiply" in first.operations and "2 threads" in second.schedule
    assert program.explain().count("float32[5000, 768]   predicted") == 3  # zeros, and no copy
    assert "fadd <" in program.source()


def test_a_gpu_spreads_the_other_axes():
    _, kernels = rows("cuda-sm90")
    assert all("tile-around-indices" in kernel.rules for kernel in kernels)
