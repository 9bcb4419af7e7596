"""Compare a traced function with NumPy: its results, their kinds, its writes and its errors."""

import math
import re
import warnings
from unittest.mock import patch

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.errors import Error
from eggtile.frontends import Array
from eggtile.frontends.numpy.arrays.proxies import operands
from eggtile.frontends.numpy.outside.exits import write_exits
from eggtile.frontends.numpy.outside.trees import tree_leaves as leaves
from eggtile.frontends.numpy.tracing import calls
from eggtile.ir.dtypes import BFLOAT16, BY_NAME, HALVES, kind
from fuzz.programs.values import distance
from tests.programs import run

KINDS = (np.exceptions.AxisError, IndexError, OverflowError, ValueError, TypeError)


def sample(shape, dtype="float32", seed=0):
    rng, dtype = np.random.default_rng(seed), BY_NAME[np.dtype(dtype).name]
    if kind(dtype) == "f":
        return np.array(rng.standard_normal(shape)).astype(dtype)
    return np.array(
        rng.integers(-4 * (kind(dtype) == "i"), 2 if kind(dtype) == "b" else 6, shape), dtype
    )


def arrays():
    """What the expressions in the tables may use."""
    return {
        "x": sample((4, 6)),
        "y": sample((4, 6), seed=1),
        "v": sample(6, seed=2),
        "t": sample((2, 3, 4), "float64", 3),
        "q": sample((5, 5), seed=4),
        "f": np.asfortranarray(sample((4, 6), seed=5)),
        "n": sample((4, 6), "int8", 6),
        "u": sample((4, 6), "uint8", 7),
        "m": sample((4, 6), "bool", 8),
        "h": sample((4, 6), "float16", 9),
        "b": sample((4, 6), BFLOAT16, 10),
        "i": np.array([1, -2, 0]),
        "e": sample((0, 3)),
        "z": np.array(1.5, "float32"),
        "s": np.float32(2.5),
        "k": np.int64(1),
        "w": 0.3,
        "odd": np.float32([[np.nan, 1, -np.inf], [-0.0, np.inf, 2], [np.nan] * 3, [3, 3, -1]]),
    }


def lines(text):
    return [line.strip() for line in text.strip().splitlines() if line.strip()]


def function_of(text, given=None):
    """A function and its arguments, from statements joined by ";" that end in an expression."""
    given = given or arrays()
    names = [name for name in given if re.search(rf"(?<![\w.']){name}(?![\w'])", text)]
    *statements, last = text.split("; ")
    body = "; ".join([*statements, f"return {last}"])
    scope = {"np": np, "math": math, "windows": sliding_window_view, "bfloat16": BFLOAT16}
    exec(compile(f"def fn({', '.join(names)}): {body}", "user.py", "exec"), scope)
    return scope["fn"], [given[name] for name in names]


def check_text(text):
    fn, args = function_of(text)
    check(fn, *args)


def check_refusal(text):
    """NumPy raises, and tracing raises the same kind of error at the user's line."""
    fn, args = function_of(text)
    with pytest.raises(KINDS) as wanted:
        fn(*args)
    kind = next(k for k in KINDS if isinstance(wanted.value, k))
    with pytest.raises(kind, match=r"^user\.py:1: ") as raised:
        run(*function_of(text))
    assert isinstance(raised.value, Error)


def check(fn, *args, ulps=16):
    def own():
        return [a.copy("K") if isinstance(a, np.ndarray) else a for a in args]

    def spy(world, returned, written):
        given = map(operands, leaves(returned))
        places[:] = [x._place if isinstance(x, Array) else None for x in given]
        return write_exits(world, returned, written)

    theirs, ours, places = own(), own(), []
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wanted = fn(*theirs)
    with patch.object(calls, "write_exits", spy):
        got = run(fn, ours)
    for result, want in zip(leaves([got, ours]), leaves([wanted, theirs]), strict=True):
        assert type(result) is type(want)
        assert_close(np.asarray(result), np.asarray(want), ulps)
    for place, want in zip(places, leaves(wanted), strict=True):
        # Whether a reshape is a view depends on strides, so those that we claim must be NumPy's.
        if place and place.strides and np.size(want) and place.refusal is None:
            for n, stride, true in zip(want.shape, place.strides, want.strides, strict=True):
                assert n == 1 or stride * want.itemsize == true


def assert_close(got, want, ulps):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if kind(want.dtype) == "c":
        got, want = (np.stack([z.real, z.imag]) + 0 for z in (got, want))
    if kind(want.dtype) != "f":
        np.testing.assert_array_equal(got, want)
        return
    eps = 2.0**-7 if want.dtype == BFLOAT16 else np.finfo(want.dtype).eps
    ulps = min(ulps, 4) if want.dtype in HALVES else ulps
    got, want = got.astype(float), want.astype(float)
    scale = abs(want[np.isfinite(want)]).max(initial=0)
    assert (distance(got, want) <= ulps * float(eps) * scale).all(), (got, want)
    assert (np.signbit(got) == np.signbit(want))[(want == 0) & (got == 0)].all()
