"""What the fuzzer has found, shrunk."""

import math
import re

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir.dtypes import BFLOAT16
from eggtile.variants import ranges
from fuzz.guards import fenced
from tests.frontends.numpy.oracle import check_text
from tests.frontends.onnx.models import floats, model


@pytest.mark.parametrize("tile", [3, 4])
def test_a_guarded_load_leaves_out_a_register_of_idle_lanes(tile):
    def fn(a, b, c):
        return np.pad(np.logical_and(a, b), (1, 3), constant_values=c)

    args = [fenced(x, at_end=True) for x in (np.arange(3), np.arange(3, 0, -1), np.array(True))]
    target = et.Target("host").replace(vector_bytes=64)
    got = et.jit(fn, target=target, schedule={1: {"tile": (tile,)}})(*args)
    np.testing.assert_array_equal(got, fn(*args))


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
def test_a_convolution_of_bfloat16_keeps_its_dtype(mode):
    a, v = np.arange(9).astype(BFLOAT16), np.array([1, 2, -1], BFLOAT16)
    got = et.jit(lambda a, v: np.convolve(a, v, mode))(a, v)
    np.testing.assert_array_equal(got, np.convolve(a, v, mode), strict=True)


@pytest.mark.parametrize(("name", "dtype"), [("float16", "float16"), ("double", "float64")])
def test_mean_variance_normalization_takes_any_float(name, dtype):
    text = f"g ({name}[2, 4, 3, 3] x) => (y) {{ y = MeanVarianceNormalization(x) }}"
    x, axes = floats(2, 4, 3, 3).astype(dtype), (0, 2, 3)
    want = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    got = et.optimize(et.from_onnx(model(text)))(x=x)["y"]
    np.testing.assert_allclose(got, want, atol=1e-2, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "np.c_[t, t * 2], np.c_[v, x.T], np.c_[z, 1]",
        "np.linalg.vector_norm(e, axis=0), np.linalg.vector_norm(e, axis=1)",
        "np.gradient(np.rint(b * 4), axis=1)",
        "np.linspace(b[0], b[1], 4)",
    ],
)
def test_tracing(text):
    check_text(text)


def test_indices_that_a_rule_simplifies_still_index():
    torch = pytest.importorskip("torch")
    x, at = torch.arange(5.0), torch.tensor([4, 0, 2])
    gather = torch.compile(
        lambda x, at: x.gather(0, at), backend="eggtile", options={"math": "fast"}
    )
    assert gather(x, at).tolist() == [4, 0, 2]


def test_a_product_whose_factors_are_one_guarded_read():
    def fn(x):
        return np.pad(x @ x.mT, [(2, 3), (2, 0), (2, 0)])

    x = np.array([[[True, False]], [[False, False]]])
    np.testing.assert_array_equal(et.jit(fn)(x), fn(x), strict=True)


def test_a_product_whose_factor_is_a_broadcast_scalar():
    def fn(a, b):
        return np.tensordot(np.full_like(b, a, shape=(5, 1, 2)), b, 1)

    a, b = np.array(3, "float16"), np.arange(8, dtype="float16").reshape(2, 4)
    np.testing.assert_array_equal(et.jit(fn)(a, b), fn(a, b), strict=True)


def test_the_covariance_of_one_named_variable_has_no_axes():
    cov = et.jit(lambda x: np.cov(x), dims={"x": ("m", None)}, disable="tiling")
    for x in floats(3, 7), floats(1, 7):
        np.testing.assert_allclose(cov(x), np.cov(x), strict=True)


@pytest.mark.parametrize("at_end", [False, True])
def test_a_padded_gather_reads_nothing_for_the_padding(at_end):
    text = "g (float[17, 3] x, int64[17, 5] at) => (y) { y = GatherElements<axis=-1>(x, at) }"
    padded = np.pad(et.from_onnx(model(text))["y"], [(2, 3), (0, 0)]) * 2
    x, at = fenced(floats(17, 3), at_end), np.arange(85).reshape(17, 5) % 3
    want = np.pad(np.take_along_axis(x, at, -1), [(2, 3), (0, 0)]) * 2
    np.testing.assert_array_equal(et.optimize(padded, force="select")(x=x, at=at), want)


def test_erf_takes_an_array_that_was_made_and_filled():
    def fn(x):
        y = np.zeros(x.shape, x.dtype)
        y[::2] = x[::2]
        return et.erf(y)

    x = floats(5)
    want = [math.erf(v) if i % 2 == 0 else 0 for i, v in enumerate(x)]
    np.testing.assert_allclose(et.jit(fn)(x), want, rtol=1e-6)


def test_scratch_is_not_sized_by_the_range_of_an_int32():
    a, b = (et.tensor(name, ("m", "m"), "int8") for name in "ab")
    traced = trace_expression(np.tril(a @ b.T))
    assert any(str(2**31 - 1) in str(need.margin) for need in traced.requirements)
    assert ranges(traced, 1)[-1].assumptions.bounds["m"][1] == math.inf


def test_masked_bytes_share_one_function():
    a, b, c = (et.tensor(name, ("n",), "int8") for name in "abc")
    program = et.optimize(a + b * c, et.Target("host").replace(features=["-avx512bw"]))
    x = fenced(np.arange(45, dtype="int8"), at_end=True)
    np.testing.assert_array_equal(program(a=x, b=x, c=x), x + x * x)
    source = program.source()
    expanded = re.findall(r"call .* @llvm\.masked\.load", source)
    assert len(expanded) == len(set(expanded))
    assert len(re.findall(r"call .* @masked\.load", source)) >= 3


def test_an_operand_that_only_lends_its_named_shape_is_an_input():
    x, v = et.tensor("x", (), "int64"), et.tensor("v", ("m", 1), "bool")
    program = et.optimize(np.broadcast_arrays(v, x)[1])
    assert program(x=7, v=np.ones((3, 1), bool)).tolist() == [[7]] * 3
