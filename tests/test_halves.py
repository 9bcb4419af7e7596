"""Below `fast`, each operation on 16-bit floats rounds as NumPy's does."""

import numpy as np
import pytest

import eggtile as et
from eggtile.ir.dtypes import BFLOAT16, FLOAT16, HALVES
from tests.frontends.onnx.models import model

rng = np.random.default_rng(0)


def arithmetic(x, y):
    three = x.dtype.type(3)
    mixed = (x * y + x) / three - np.sqrt(abs(y))
    return mixed, np.maximum(-x, y) * x - y, x * y > x, np.floor(x * three), x + y - y


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_bit_pattern(dtype):
    x = np.arange(2**16, dtype="uint16").view(dtype)
    y = rng.permutation(x)
    with np.errstate(all="ignore"):
        for got, want in zip(et.jit(arithmetic)(x, y), arithmetic(x, y), strict=True):
            assert got.dtype == want.dtype
            np.testing.assert_array_equal(got.astype("float32"), want.astype("float32"))


def test_a_float32_nan_of_any_payload_stays_one():
    x = np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001], "uint32").view("float32")
    assert np.isnan(et.jit(lambda x: (x + x).astype(BFLOAT16))(x).astype("float32")).all()


def test_only_fast_keeps_them_wide():
    def bins(x):
        return (x * 10).astype(int)

    tenths = (np.arange(11) / 10).astype(FLOAT16)
    assert et.jit(bins)(tenths).tolist() == list(range(11))
    assert et.jit(bins, math="fast")(tenths).tolist() == bins(tenths.astype("float32")).tolist()


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: np.convolve(a[0], b[0, :2]),
        lambda a, b: np.einsum("ij,j,j->i", a, a[1], b[0] / 300),
        lambda a, b: np.einsum("ij,k->k", abs(a) * 200, b[0] / 30000)[:1],
    ],
)
def test_no_partial_product_is_rounded(fn):
    a, b = np.float16([[200, 200], [300, 300]]), np.float16([[300, -299]])
    want = fn(a.astype(float), b.astype(float))
    np.testing.assert_allclose(et.jit(fn)(a, b), want, rtol=2e-3, atol=40)


def test_composite_operators_of_onnx_round_once():
    text = "g (float16[70000] x) => (y, z) { y = Softmax(x) z = Sum(x, x, x, x, x, x, x) }"
    x = (rng.random(70000) / 100).astype(FLOAT16)
    got, e = et.optimize(et.from_onnx(model(text)))(x=x), np.exp(x.astype(float))
    np.testing.assert_allclose(got["y"], e / e.sum(), atol=2.0**-24)
    np.testing.assert_array_equal(got["z"], (x.astype("float32") * 7).astype(FLOAT16))
