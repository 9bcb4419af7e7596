"""The functions that are approximated."""

import numpy as np
import pytest

from eggtile.backends.llvm.builder import constant
from eggtile.backends.llvm.elementwise import apply
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from tests.backends.scalar.elementwise_accuracy import (
    APPROXIMATE,
    HAS_WIDE_FLOAT,
    arguments,
    reference,
    samples,
    ulp_errors,
)
from tests.backends.scalar.elementwise_harness import (
    HOST,
    PLAIN,
    Kernel,
    assert_same,
    function_kernel,
    load,
)

pytestmark = pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
MACHINES = pytest.mark.parametrize("machine", [HOST, PLAIN], ids=["host", "plain"])


def compiled(name, dtype, machine, arity=1, lanes=4):
    return load([function_kernel(name, [dtype] * arity, lanes)], machine)[0]


@pytest.mark.parametrize("name", APPROXIMATE)
def test_within_four_ulp_at_any_lane_count(name, dtype):
    if dtype == FLOAT64 and not HAS_WIDE_FLOAT:
        pytest.skip("np.longdouble is no wider than float64")
    args = arguments(name, dtype, 4000 if (name, dtype) == ("erf", FLOAT64) else 40_000)
    exact = reference(name, args)
    for machine in (HOST, PLAIN):
        scalar, vector = (compiled(name, dtype, machine, len(args), n)(*args) for n in (1, 4))
        errors = ulp_errors(name, args, vector, exact)
        assert errors.max() <= 4, [a[errors.argmax()] for a in args]
        assert_same(scalar, vector, name)


@pytest.mark.parametrize("name", ["sin", "log", "fmod"])
def test_a_rare_path_serves_the_widest_vectors(name, dtype):
    args = arguments(name, dtype, 4000)
    scalar, vector = (compiled(name, dtype, HOST, len(args), n)(*args) for n in (1, 64))
    assert_same(scalar, vector, name)


@pytest.mark.parametrize("name", ["exp", "tanh", "log", "cos"])
def test_a_literal_argument_changes_nothing(name, dtype):
    def kernel(value):
        return Kernel(lambda b, _: apply(b, name, [constant(value, dtype, 4)]), (dtype,), 4)

    x = np.array([np.nan, -np.inf, -0.0, 0.7], dtype)
    folded = np.concatenate([run(x[:1]) for run in load([kernel(value) for value in x])])
    assert_same(folded, compiled(name, dtype, HOST)(x), name)


@MACHINES
def test_exp_nonpositive_is_exp(dtype, machine):
    x = np.append(-abs(samples(np.random.default_rng(0), dtype, 40_000)), [0, -np.inf, np.nan])
    short, full = (compiled(name, dtype, machine)(x) for name in ("exp_nonpositive", "exp"))
    assert_same(short, full, "exp")


@MACHINES
def test_whole_answers_are_exact(dtype, machine):
    k, n = np.arange(11.0), np.arange(1.0, 200)
    cases = [
        ("exp", [[0, -np.inf]], [1, 0]),
        ("exp2", [k - 5], 2 ** (k - 5)),
        ("expm1", [[-np.inf]], [-1]),
        ("log2", [2 ** (k - 5)], k - 5),
        ("log10", [10**k], k),
        ("sin", [[np.pi / 2, -np.pi / 2]], [1, -1]),
        ("cos", [[0, np.pi]], [1, -1]),
        ("cosh", [[0]], [1]),
        ("tanh", [[20, np.inf, -np.inf]], [1, 1, -1]),
        ("erf", [[6, np.inf, -np.inf]], [1, 1, -1]),
        ("cbrt", [-(n**3)], -n),
        ("hypot", [3 * n, 4 * n], 5 * n),
        ("power", [n, 0 * n + 3], n**3),
        ("power", [0 * k + 10, k], 10**k),
        ("power", [n * n, 0 * n + 0.5], n),
    ]
    for name, args, want in cases:
        assert_same(compiled(name, dtype, machine, len(args))(*args), np.array(want, dtype), name)


@MACHINES
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_never_passes_one(name, dtype, machine):
    near_peaks = np.linspace(-1, 1, 20_001) * 4 * np.sqrt(np.finfo(dtype).eps)
    x = np.concatenate([near_peaks, near_peaks + np.pi / 2, np.linspace(2, 21, 400_000)])
    if (name, dtype) == ("erf", FLOAT32):  # which has no clamp, so try every value from 3 to 4
        x = np.arange(*np.float32([3, 4.001]).view("int32"), dtype="int32").view(dtype)
    assert abs(compiled(name, dtype, machine)(x)).max() == 1


def test_sine_nearest_to_its_zeros(dtype):
    """The floats that lie closest to a multiple of pi / 2."""
    hardest = 16367173 * 2.0**72 if dtype == FLOAT32 else 6381956970095103 * 2.0**797
    x = np.array([hardest, 2 * hardest, -hardest], dtype)
    for name in ("sin", "cos", "tan"):
        got = compiled(name, dtype, HOST)(x)
        assert ulp_errors(name, [x], got, reference(name, [x])).max() <= 4
