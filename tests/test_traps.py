"""Small inputs of the kinds that other tensor compilers have got wrong.

The right value is NumPy's: the same dtype, shape, NaNs, infinities and signs of zero, and finite
values to within rounding.
"""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.lib.stride_tricks import sliding_window_view

import eggtile as et


def lanes(dtype, *values):
    """The values repeated to an odd length, so that they reach a vector body and its tail."""
    return np.resize(np.array(values, dtype), 67)


def f32(*values):
    return lanes("float32", *values)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def normalise(x):
    d = x - x.mean(-1, keepdims=True)
    return d / np.sqrt((d * d).mean(-1, keepdims=True) + 1e-5)


def shift_in_place(x):
    x[1:] = x[:-1]
    return x + 0


def masked_attention(q, k, v, keep):
    return softmax(np.where(keep, q @ k.T, -inf)) @ v


_qkv = np.random.default_rng(0).standard_normal((3, 600, 16)).astype("float32")
_keep = np.zeros((600, 600), bool)
_keep[1:, -3:] = True  # whole blocks of keys are masked, and so is all of row 0

TRAPS: dict[str, tuple] = {
    # Identities that hold over the reals only
    "times zero keeps NaN": (lambda x: x * 0, f32(nan, inf, -2, 3)),
    "plus zero clears the sign": (lambda x: 1 / (x + 0), f32(-0.0, 4)),
    "the two zeros are two constants": (lambda x: (1 / (x * 0.0), 1 / (x * -0.0)), f32(2)),
    "log of exp overflows": (lambda x: np.log(np.exp(x)), f32(100, 2)),
    "casts do not merge": (lambda x: x.astype("int32").astype(bool), f32(0.75, -0.5, 1.5)),
    # Side conditions
    "a zero pad takes part in max": (
        lambda x: sliding_window_view(np.pad(x, 1), 2).max(-1),
        f32(-4, -2, -7),
    ),
    "a transpose that permutes nothing": (
        lambda a: a.transpose(0, 1) @ a,
        np.arange(9, dtype="float32").reshape(3, 3),
    ),
    # One value, rounded one way for all who use it
    "huge logits": (lambda x: softmax(x * np.float32(3.3e10)), np.float32([1.1, 0.3, -2])),
    "equal products cancel": (lambda a, b, c, d: a * b - c * d, *[f32(4097)] * 4),
    # Idle lanes
    "int8 extremes": (lambda x: (x.min(), (-x).max(), x.argmin()), np.arange(5, 42, dtype="int8")),
    "remainder in a tail": (lambda a, b: a % b, np.arange(10, 20).reshape(2, 5), np.arange(3, 8)),
    # Special values
    "maximum keeps NaN": (
        lambda a, b: (np.maximum(a, b), np.maximum(b, a), a.max()),
        f32(nan, 2),
        f32(2, nan),
    ),
    "cos far from zero": (lambda x: np.cos(x), f32(1e6, 3e8, inf)),
    "subnormals survive": (lambda x: x * np.float32(2.0**-126), f32(0.25)),
    "masked blocks and a masked row": (masked_attention, *_qkv, _keep),
    # Cancellation and drift
    "a mean far above the spread": (normalise, np.float32([50000, 50001, 50002, 50003])),
    "a long float32 sum": (lambda x: x.sum(), np.full(20_000_000, 0.1, "float32")),
    # Integers
    "floor division": (
        lambda a, b: (a // b, a % b),
        lanes("int32", -7, 7, -7, -(2**31), 9),
        lanes("int32", 3, -3, -3, -1, 0),
    ),
    "floor division of constants": (lambda x: x + (6 * np.arange(-2, 2) + 1) // 3, np.arange(4)),
    "int8 wraps": (lambda a, b: (a * b).astype("int32"), lanes("int8", 20), lanes("int8", 9)),
    "Python scalars are weak": (lambda x: (x + 0.1, x + np.float64(0.1)), f32(1, 3)),
    # Views, empty arrays, aliases
    "reversed and strided": (lambda x: x + 0.5, np.arange(6e5).reshape(300, 1000, 2)[::-1, :, 1]),
    "nothing to reduce": (lambda x: (x.mean(0), x.sum(0), x + 1), np.zeros((0, 2), "float32")),
    "outputs are fresh": (lambda x: (x * 1, x + 1, x + 1), f32(1, 2)),
    "an overlapping assignment": (shift_in_place, np.arange(1e6)),
}


def check(jit, fn, *args):
    """Assert that `jit(fn)` gives NumPy's results and does to its arguments what NumPy does."""

    def run(f):
        own = [a.copy() if a.flags.c_contiguous else a for a in args]
        with np.errstate(all="ignore"):
            out = f(*own)
        return [np.asarray(a) for a in (*(out if isinstance(out, tuple) else (out,)), *own)]

    results = run(jit(fn))
    for got, want in zip(results, run(fn), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.dtype, got.shape)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            continue
        eps = np.finfo(want.dtype).eps
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=32 * eps, atol=32 * eps * scale)
        assert (np.signbit(got) == np.signbit(want))[want == 0].all(), "the sign of a zero differs"
    for i, a in enumerate(results):
        assert not any(np.may_share_memory(a, b) for b in results[:i]), "results share memory"


@pytest.mark.parametrize("name", TRAPS)
@pytest.mark.parametrize(
    "options",
    [{}, {"math": "exact"}, {"disable": ["fusion", "tiling"]}],
    ids=["default", "exact", "plain"],
)
def test_trap(name, options):
    check(lambda fn: et.jit(fn, **options), *TRAPS[name])
