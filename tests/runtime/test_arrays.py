"""Arrays that overlap, or are misaligned, byte-swapped or read-only, through generated code."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import eggtile as et
from tests.runtime.test_program import misaligned, read_only

rng = np.random.default_rng(0)


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


def field(x):
    """Of a packed record, so that its strides are no multiple of its elements."""
    records = np.zeros(x.shape, [("tag", "u1"), ("x", x.dtype)])
    records["x"] = x
    return records["x"]


WRITABLE = [misaligned, swapped, field, lambda x: misaligned(swapped(x)), lambda x: swapped(x.T).T]
NAMES = ["misaligned", "swapped", "field", "both", "swapped columns"]


def kinds_of_access(x, i):
    return x + 1, x.T * 2, x.sum(0), x.max(1), x @ x.T, x[i], x[:, ::2].cumsum(1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_inputs_and_outputs_in_odd_places(dtype):
    x, i = rng.integers(-3, 4, (40, 64)).astype(dtype), np.array([5, -1, 0], "int32")
    want = kinds_of_access(x, i)
    program = et.jit(kinds_of_access).program(x, i)
    for odd in [*WRITABLE, read_only]:
        results = [program(x=odd(x), i=odd(i))]
        if odd is not read_only:
            results.append(program.into([odd(np.zeros_like(w)) for w in want], x=odd(x), i=odd(i)))
        for result in results:
            for got, wanted in zip(result, want, strict=True):
                assert_array_equal(got, wanted)


def test_a_misaligned_result_too_large_for_the_caches():
    x = np.arange(20_000_000, dtype="float32")
    program = et.optimize(et.tensor("x", x.shape) + 1)
    room = np.zeros(x.size + 1, "float32")
    for out in (room[:-1], room[1:]):
        assert (program.into(out, x=x) == x + 1).all()


@pytest.mark.parametrize("dims", [None, {"x": ("n", None)}], ids=["fixed", "named"])
def test_jit_reads_and_writes_them(dims):
    def step(x):
        x[1:] += x[:-1]
        return x.sum(1)

    jitted = et.jit(step, dims=dims)
    for odd in [np.copy, *WRITABLE]:
        want = np.arange(35, dtype="int32").reshape(5, 7)
        assert_array_equal(jitted(got := odd(want)), step(want))
        assert_array_equal(got, want)
    with pytest.raises(et.Error, match="read-only"):
        jitted(read_only(want))


@pytest.mark.parametrize("odd", WRITABLE, ids=NAMES)
def test_constants(odd):
    x = np.ones((2, 3), "float32")
    for w in (odd(np.arange(6, dtype="float32").reshape(2, 3)), odd(x * 3)):
        assert_array_equal(et.jit(lambda x, w=w: x + w)(x), x + w, strict=True)


@pytest.mark.parametrize("shape", [(5000,), ("n",)], ids=["fixed", "named"])
def test_inputs_and_outputs_that_overlap(shape):
    def f(a, b):
        return a[::-1] + b, a - b.max()

    program = et.optimize(f(*(et.tensor(name, shape, "int64") for name in "ab")))
    for starts in rng.choice([0, 1, 4999, 5000, 10_000], (60, 4)):
        got, want = np.arange(15_000) ** 2, np.arange(15_000) ** 2
        a, b, *outs = (got[start : start + 5000] for start in starts)
        for start, value in zip(starts[2:], f(a, b), strict=True):
            want[start : start + 5000] = value
        program.into(outs, a=a, b=b)
        assert_array_equal(got, want)


def test_arrays_that_overlap_themselves():
    windows = as_strided(np.arange(10.0), (8, 3), (8, 8))
    program = et.optimize(et.tensor("x", (8, 3), "float64") * 2)
    assert_array_equal(program(x=windows), windows * 2)
    assert_array_equal(program.into(windows, x=windows)[:, 0], np.arange(8) * 2)
    with pytest.raises(et.Error, match="may overlap"):
        et.jit(lambda x: x.fill(1))(windows)


def test_jit_refuses_a_write_to_half_of_an_overlap_and_changes_nothing():
    @et.jit
    def add(a, b):
        a += b
        return b * 1

    x = np.arange(6)
    assert_array_equal(add(x[:3].copy(), x[3:]), [3, 4, 5])
    with pytest.raises(et.Error, match="overlap"):
        add(x[:3], x[1:4])
    assert_array_equal(x, np.arange(6))
    assert_array_equal(add(x[:3], x[:3]), [0, 2, 4])
