"""Arithmetic on a named dimension is a Python int's, however large it grows."""

import numpy as np
import pytest

import eggtile as et
from tests.saving.export.callers import MACHINES, Binary, require
from tests.saving.export.test_gpu import Loaded, machine  # noqa: F401

PLAIN = {"disable": ["tiling", "algebra"]}
SIZES = [(5, 3), (100_000, 99_999), (55_108, 55_109), (3_000_017, 7)]


def numbers(x, y):
    (n,), (m,) = x.shape, y.shape
    one, whole = x[:1].astype(float), x[:1].astype(int)
    floats = n**4, n**9 - m**9, -(n * (n + 1) * (2 * n + 1) // 6), (n**5 + 2**70) // (m + 1)
    integers = n**4 % 1_000_003, n**4 // (n**3 + m), -(n**4) % 2**63
    return (
        np.concatenate([*(one / k for k in floats), one.astype("float32") * n**5]),
        np.concatenate([whole * k for k in integers]),
        np.concatenate([whole < n**4, n**4 - m**4 <= whole, whole == (n * 2**64 + 1)]),
    )


def expressions():
    return numbers(et.tensor("x", ("n",), "int8"), et.tensor("y", ("m",), "int8"))


def check(run, sizes=SIZES):
    for n, m in sizes:
        x, y = np.ones(n, "int8"), np.ones(m, "int8")
        for got, want in zip(run(x, y), numbers(x, y), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_in_calls_and_saved_programs(tmp_path):
    program = et.optimize(expressions(), **PLAIN)
    program.save(tmp_path / "numbers.eggtile")
    for each in program, et.load(tmp_path / "numbers.eggtile"):
        check(lambda x, y: each(x=x, y=y))  # noqa: B023


@pytest.mark.parametrize("target", MACHINES)
def test_in_an_export(tmp_path, target):
    require(*MACHINES[target])
    binary = Binary(tmp_path, target, {"numbers": et.optimize(expressions(), target, **PLAIN)})
    check(lambda x, y: binary("numbers", x, y, dims=[len(x), len(y)]).results)


def test_in_an_export_for_a_gpu(tmp_path, machine):  # noqa: F811
    loaded = Loaded(et.optimize(expressions(), "cuda-sm80"), tmp_path, machine)
    check(lambda x, y: loaded(x, y, dims=[len(x), len(y)]))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[:1].astype(int) + x.shape[0] ** 4,
        lambda x: x[:1].astype("int32") * x.shape[0] ** 2,
        lambda x: x[:1] / x.shape[0] ** 62,
    ],
)
def test_it_overflows_where_numpy_does(fn):
    small, large = np.ones(9), np.ones(100_000)
    program = et.optimize(fn(et.tensor("x", ("n",), "float64")), **PLAIN)
    for run in fn, lambda x: program(x=x), et.jit(fn, dims={"x": ("n",)}, **PLAIN):
        np.testing.assert_array_equal(run(small), fn(small))
        with pytest.raises(OverflowError):
            run(large)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x * x).sum() / x.shape[0] ** 4,
        lambda x: x.shape[0] ** 4,
        lambda x: x[0] * (np.int64(3) * x.shape[0] ** 3 * x.shape[0]),
    ],
)
def test_a_jitted_function_gives_what_the_plain_one_does(fn):
    x = np.ones(100_000)
    with np.errstate(all="ignore"):
        assert et.jit(fn, dims={"x": ("n",)}, **PLAIN)(x) == fn(x)
