"""Whole programs on a GPU, or on the emulator beneath a mock driver."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import eggtile as et
from tests.backends.cuda import schedules
from tests.backends.cuda.schedules import favouring
from tests.test_traps import TRAPS, check

rng = np.random.default_rng(0)
TOO_LONG_TO_EMULATE = ("a long float32 sum",)


@pytest.fixture
def target(gpu):
    return "cuda" if gpu else "cuda-sm90"


def integers(*shape, dtype="float32"):
    return rng.integers(-2, 3, shape).astype(dtype)


def run(fn, *args, target, **options):
    """The program's explanation, once its results are seen to be NumPy's."""
    jitted = et.jit(fn, target=target, **options)
    got, want = jitted(*args), fn(*args)
    assert got.dtype == want.dtype
    np.testing.assert_array_equal(got.astype(float), want.astype(float))
    return jitted.program(*args).explain()


@pytest.mark.sampled(8)
@pytest.mark.parametrize("name", TRAPS)
def test_trap(gpu, target, name):
    fn, *args = TRAPS[name]
    if name in TOO_LONG_TO_EMULATE and not gpu:
        args = [arg[:2_000_000] for arg in args]
    check(lambda fn: et.jit(fn, target=target), fn, *args)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("seed", range(4))
def test_random_program(gpu, seed):
    schedules.check_random_program(seed)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(6))
def test_random_product(gpu, seed):
    schedules.check_random_product(seed)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("seed", range(2))
def test_random_attention(gpu, seed):
    schedules.check_random_attention(seed)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    ("instruction", "disable", "dtype", "words"),
    [
        ("wgmma", (), bfloat16, ("(wgmma)", "by TMA")),
        ("wgmma", "tensor-copy", "float16", ("(wgmma)", "by cp.async")),
        ("mma", (), "float16", ("(mma)", "by cp.async")),
        ("mma", "copy-ahead", bfloat16, ("(mma)", "stage-shared")),
        ("fma", (), "float64", ("by FMA", "by cp.async")),
    ],
)
def test_each_way_to_multiply_on_ragged_tiles(gpu, instruction, disable, dtype, words, turned):
    def layer(a, b, bias):
        return np.maximum(a @ (b.T if turned else b) + bias, 0).astype(dtype)

    b = integers(*((200, 328) if turned else (328, 200)), dtype=dtype)
    args = integers(150, 328, dtype=dtype), b, integers(200, dtype=dtype)
    explained = run(layer, *args, target=favouring(instruction), disable=disable)
    assert all(word in explained for word in words), explained


def test_threads_fence_their_loads_from_a_slot_that_tma_refills(gpu):
    def chained(q, k, v):
        return np.clip(q @ k.T, -2, 2) @ v

    args = (integers(n, 64, dtype="float16") for n in (64, 1024, 1024))
    card = et.Target("cuda-sm90").replace(gpu={"wgmma": 1e4, "block_bytes": 65536})
    explained = run(chained, *args, target=card, force="tensor-copy", disable="split-among-blocks")
    assert "(mma)" in explained and explained.count("by TMA") == 2, explained


def test_a_float32_factor_keeps_its_precision_on_tensor_cores(gpu):
    a, b = rng.standard_normal((64, 128), "float32"), integers(128, 64, dtype=bfloat16)
    product = et.jit(lambda a, b: a @ b, target=favouring("mma"))
    assert "split-float32" in product.program(a, b).explain()
    np.testing.assert_allclose(product(a, b), a.astype(float) @ b.astype(float), atol=2e-5)


@pytest.mark.parametrize("dtype", ["float16", bfloat16])
def test_each_operation_on_halves_rounds(gpu, target, dtype):
    x, y = rng.standard_normal((2, 999)).astype(dtype)
    run(lambda x, y: (x * y + x) / y - x, x, y, target=target)


def test_constant_weights_stay_narrow(gpu):
    w = integers(128, 64, dtype=bfloat16)
    assert "(mma)" in run(
        lambda x: x @ w, integers(64, 128, dtype=bfloat16), target=favouring("mma")
    )


def test_a_long_reduction_is_split_among_blocks(target):
    explained = run(lambda x: x.sum(0), integers(60_000, 40), target=target)
    assert "split-among-blocks" in explained


def test_a_warp_scans_a_row(target):
    assert "scan-by-warp" in run(lambda x: np.cumsum(x, 1), integers(9, 1001), target=target)


def test_a_stencil_keeps_its_halo_in_shared_memory(target):
    def blur(x):
        x = x // 3 + x // 5
        return x[:-2, :-2] + x[2:, 2:] + x[1:-1, 1:-1] + x[2:, :-2] + x[:-2, 2:]

    assert "shared memory" in run(blur, integers(300, 500) * 7, target=target)


@pytest.mark.parametrize("disable", ["fusion", "tiling", "thread-block", "coalesce", "vectorize"])
def test_a_program_is_right_without_its_rules(target, disable):
    def layer(x, w):
        y = x @ w
        return y - y.max(1, keepdims=True)

    assert disable not in run(
        layer, integers(20, 33), integers(33, 12), target=target, disable=disable
    )


def test_an_index_out_of_range_is_an_error_and_no_more(target):
    take, x = et.jit(lambda x, i: x[i], target=target), integers(10, 8)
    with pytest.raises(et.Error, match="index 10 is out of bounds"):
        take(x, np.array([1, 10]))
    np.testing.assert_array_equal(take(x, np.array([1, -1])), x[[1, -1]])


def test_tuning_measures_on_the_device(target):
    x = integers(64, 256)
    program = et.optimize(et.tensor("x", x.shape).sum(1), target, tune=2)
    assert program.stats["tuning"]["measured"] > 1
    assert not program.stats["tuning"]["rejected"]
    np.testing.assert_array_equal(program(x=x), x.sum(1))
