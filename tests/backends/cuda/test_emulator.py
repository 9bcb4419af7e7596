"""The emulator gives right answers for right kernels, and catches each kind of planted fault."""

from functools import cache

import numpy as np
import pytest

import eggtile as et
from eggtile.backends.cuda.prelude import with_prelude
from eggtile.backends.executable import DeviceExecutable, DeviceLaunch, Pointer, TensorMap
from eggtile.ir.dtypes import BFLOAT16, FLOAT16
from tests.backends.cuda.emulator import Emulated, Fault, run
from tests.backends.cuda.emulator.products import MMA, WGMMA
from tests.backends.cuda.resources import resources

KERNELS = pytest.mark.parametrize("code", [MMA, WGMMA], ids=["mma", "wgmma"])


def product_source(code, shape, dtype=BFLOAT16, row_major=False):
    sizes = "constexpr int M = {}, N = {}, K = {}, ROW_MAJOR = {:d};".format(*shape, row_major)
    return with_prelude(sizes + code.replace("ELEMENT", "f16" if dtype == FLOAT16 else "bf16"))


def check_product(code, shape, dtype=BFLOAT16, row_major=False):
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b = (rng.standard_normal(s).astype(dtype) for s in ((m, k), (k, n)))
    stored, c = b if row_major else b.T, np.full((m, n), np.nan, "float32")
    if "TensorMap" in code:
        maps = (TensorMap(0, 0, m, k, 128), TensorMap(1, 0, *stored.shape, 64))
        launch = DeviceLaunch(
            "product", -(-m // 128) * -(-n // 128), 256, 65552, maps, (Pointer(2, 0),)
        )
    else:
        pointers = tuple(Pointer(i, 0) for i in range(3))
        launch = DeviceLaunch("product", -(-m // 64) * -(-n // 64), 128, 32768, (), pointers)
    source = product_source(code, shape, dtype, row_major)
    run(DeviceExecutable(b"", source, 0, (launch,)), [a, stored, c])
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=3e-5)


@KERNELS
@pytest.mark.parametrize(
    ("shape", "dtype", "row_major"),
    [((256, 256, 256), BFLOAT16, False), ((131, 136, 200), FLOAT16, True)],
    ids=["k-major", "row-major"],
)
def test_products(code, shape, dtype, row_major):
    check_product(code, shape, dtype, row_major)


@KERNELS
def test_the_same_products_compile_for_a_gpu(code):
    source = product_source(code, (131, 136, 200), FLOAT16, True)
    assert resources(source, et.Target("cuda-sm90"))["product"].stack_bytes == 0


@pytest.mark.parametrize(
    ("code", "right", "wrong", "cause"),
    [
        (MMA, "__syncthreads();  // filled", "", "copy_async is in flight|race"),
        (MMA, "__syncthreads();  // drained", "", "race: a copy_async"),
        (MMA, "copy_wait<1>", "copy_wait<2>", "copy_async is in flight"),
        (WGMMA, "__syncthreads();  // drained", "", "race: a tensor_copy|wgmma in flight"),
        (WGMMA, "wgmma_wait<1>", "wgmma_wait<2>", "which a wgmma in flight reads"),
        (WGMMA, "wgmma_wait<0>();", "", "accumulator of a wgmma in flight"),
        (WGMMA, "step / 2 % 2", "0", "tensor_copy is in flight"),
    ],
    ids=range(7),
)
def test_a_broken_pipeline_is_caught(code, right, wrong, cause):
    with pytest.raises(Fault, match=cause):
        check_product(code.replace(right, wrong), (64, 64, 256))


# Each body has `t`, 256 floats `x`, `s` in shared memory, and a 16 x 64 map with boxes of 8 rows.
HEAD = """
extern "C" __global__ void __launch_bounds__(1024, 1)
{name}(const __grid_constant__ TensorMap map, float* x) {{
  SHARED_MEMORY(shared);
  float* s = (float*)shared;
  u64* b = (u64*)(shared + 16376);
  const int t = threadIdx.x;
  float r[4] = {{}};
  u64 d = matrix_descriptor(shared, 16);
  {body}
}}"""
MADE = "if (t == 0) { barrier_init(b, 1); barrier_init_fence(); } __syncthreads();"
COPY = "if (t == 0) { barrier_expect(b, 1024); tensor_copy(s, &map, 0, 0, b); }"
PRODUCT = "wgmma_f16_n8<false>(r, r + 2, d, d); wgmma_commit(); wgmma_wait<0>();"
FENCED = "wgmma_fence();" + PRODUCT
FAULTS = [
    ("x[t + 129] = 1;", "thread 127: a write of 4 bytes at byte 1024 of buffer 0.*out of bounds"),
    ("x[t + 128] = x[t - 1];", "thread 0: a read of 4 bytes at byte -4 .*out of bounds"),
    ("x[t * (1ll << 40)] = 1;", "out of bounds"),
    ("load<4>(r, x + t); x[t] = r[0];", "misaligned"),
    ("*(double*)(x + t) = 1;", "misaligned"),
    ("s[t + 3969] = 1;", "thread 127: .* shared byte 16384 is out of bounds"),
    ("store<2>(s + 2 * t + 1, r);", "shared byte .* is misaligned"),
    ("x[t] = r[t];", "out of the bounds of an array"),
    ("load<4>(r + 2, x); x[t] = r[2];", "out of the bounds of a local array"),
    ("s[t] = 1; x[t] = s[t ^ 1];", "race"),
    ("x[t] = s[0]; if (t == 5) s[0] = 1;", "race"),
    ("s[0] = 1;", "race: a write of shared byte 0"),
    ("s[t / 2] += 1;", "race"),
    ("s[t] = 1; shuffle_xor(t, 1); x[t] = s[t ^ 1];", "race"),
    ("if (t) __syncthreads();", "divergence in __syncthreads: thread 0 is at the kernel's end"),
    ("if (t % 2) __syncthreads();\nelse __syncthreads();", "divergent __syncthreads"),
    ("if (t % 2) shuffle(t, 0);\nelse shuffle(t, 0);", "divergent shuffle"),
    ("if (t != 7) shuffle_up(t, 1); __syncthreads();", "divergence in shuffle"),
    ("x[t] = t * 100000000;", "signed product overflows"),
    ("x[t] = 5 / t;", "division by 0"),
    ("x[t] = 1u << t;", "shift"),
    ("x[t] = (int)(t * 1e10f);", "cannot hold"),
    ("volatile float big[1 << 20]; big[t] = 1;", "Segmentation fault"),
    ("copy_async<4>(s + t, x); copy_commit(); x[t] = s[t];", "copy_async is in flight"),
    ("copy_async<4>(s + t, x); copy_wait<0>(); s[t] = 1;", "copy_async is in flight"),
    ("copy_async<8>(s + 2 * t, x + t);", "copy_async.*misaligned"),
    ("copy_async<16>(s + 4 * t, x + 4 * t);", "copy_async.*out of bounds"),
    ("copy_async<4>(s + t, x); copy_commit(); copy_wait<0>(); x[t] = s[t ^ 1];", "race|in flight"),
    ("load_matrices<false>((u32*)r, s + t);", "load_matrices.*misaligned"),
    ("s[t] = 1; __syncthreads();" + FENCED, "no fence_async"),
    ("s[t] = 1; __syncthreads(); fence_async();" + FENCED, "no fence_async"),
    ("copy_async<4>(s + t, x); copy_commit(); fence_async(); copy_wait<0>(); __syncthreads();"
     + FENCED, "no fence_async"),
    (PRODUCT, "no wgmma_fence"),
    ("wgmma_fence(); r[1] = 1;" + PRODUCT, "written after the last wgmma_fence"),
    (FENCED + "x[t] = r[0];", "no pin"),
    (FENCED + "s[t] = 1;", "race: a write"),
    ("d += t / 64 * 2;" + FENCED, "other descriptors"),
    ("d += 8;" + FENCED, "misaligned with the swizzle"),
    ("wgmma_fence(); wgmma_f16_n8<false>(r, r + 2, d, d);", "ends with a wgmma in flight"),
    (MADE + COPY, "ends with a tensor_copy in flight"),
    (MADE + COPY + "__syncthreads(); x[t] = s[t];", "tensor_copy is in flight"),
    (MADE + COPY + "if (t < 64) barrier_wait(b, 0); wgmma_fence(); x[t] = s[t];", "not waited"),
    (MADE + COPY + COPY, "nobody has waited"),
    (MADE + COPY.replace("1024", "2048") + "barrier_wait(b, 0);", "deadlock"),
    (MADE + COPY.replace("1024", "512") + "barrier_wait(b, 0);", "more bytes than it expects"),
    (MADE + COPY.replace("(s,", "(s + 32,"), "misaligned: it needs 1024"),
    (MADE + COPY.replace("0, 0", "4, 0"), "column 4 is misaligned"),
    ("s[t] = 1;" + MADE + COPY, "no fence_async"),
    ("x[t] = s[t];" + MADE + COPY, "read with no fence_async"),
    ("x[0] = 1;", "race: a write of byte 0 of buffer 0"),
    ("x[t] = x[t + 1];", "race: .* of buffer 0"),
    (MADE.replace("barrier_init_fence();", "") + COPY, "no barrier_init_fence"),
    (MADE.replace("__syncthreads();", "") + "barrier_wait(b, 1);", "no barrier is init|race"),
]  # fmt: skip
SOUND = {
    "poison": "x[t] = s[t];",
    "mirror": "s[t] = t; __syncthreads(); if (t < 256) x[t] = s[(int)x[t]];",
    "shuffles": "x[t] = shuffle((i64)t << 40, 35) >> 40; x[64 + t] = shuffle_xor(0.5 * t, 3);"
    "x[128 + t] = shuffle_up((i8)-t, 2); x[192 + t] = shuffle_xor(t % 3 == 0, 1);",
    "zeros": "copy_async<8>(s + 2 * t, x + 2 * t + t % 2 * 1000, t % 2 == 0); copy_commit();"
    "copy_wait<0>(); load<2>(r, s + 2 * t); store<2>(x + 2 * t, r);",
    "stored": "for (int i = t; i < 2048; i += 128) s[i] = __uint_as_float(pack_f16(1, 2));"
    "fence_async(); __syncthreads();" + FENCED + "pin(r[3]); x[t] = r[3];",
    "corner": MADE + COPY.replace("0, 0", "56, -1") + "barrier_wait(b, 0); x[t] = s[t];",
}


@cache
def small_source():
    bodies = {**SOUND, **{f"fault_{i}": body for i, (body, _) in enumerate(FAULTS)}}
    return with_prelude("".join(HEAD.format(name=k, body=body) for k, body in bodies.items()))


@pytest.fixture(scope="module")
def small():
    return Emulated(small_source())


def launched(emulated, kernel, x=None, **changes):
    x = np.arange(256, dtype="float32") if x is None else x
    matrix = np.ones(512, "float32")
    launch = DeviceLaunch(kernel, 1, 128, 16384, (TensorMap(1, 0, 16, 64, 8),), (Pointer(0, 0),))
    emulated.launch(launch._replace(**changes), [(a.ctypes.data, a.nbytes) for a in (x, matrix)])
    return x


@pytest.mark.parametrize("number", range(len(FAULTS)))
def test_a_planted_fault_is_caught(small, number):
    with pytest.raises(Fault, match=rf"^fault_{number}, block 0, .*({FAULTS[number][1]})"):
        launched(small, f"fault_{number}")


@pytest.mark.parametrize("number", [0, 3, 7, 18])
def test_a_fault_quotes_its_line(small, number):
    with pytest.raises(Fault) as caught:
        launched(small, f"fault_{number}")
    assert str(caught.value).endswith(FAULTS[number][0])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"threads": 1025}, "1025 threads"),
        ({"threads": 48}, "shuffle needs 32 threads"),
        ({"blocks": 0}, "0 blocks"),
        ({"shared_bytes": 1 << 18}, "shared memory"),
        ({"pointers": ()}, "takes 1 tensor maps and 1 pointers"),
        ({"maps": (TensorMap(1, 8, 8, 64, 8),)}, "misaligned"),
        ({"maps": (TensorMap(1, 0, 8, 60, 8),)}, "misaligned"),
        ({"maps": (TensorMap(1, 0, 8, 64, 257),)}, "size"),
        ({"maps": (TensorMap(1, 0, 17, 64, 8),)}, "out of bounds"),
    ],
)
def test_a_bad_launch_is_refused(small, changes, cause):
    with pytest.raises(Fault, match=cause):
        launched(small, "shuffles", **changes)


def test_shared_memory_starts_poisoned(small):
    launched(small, "mirror")
    assert np.isnan(launched(small, "poison")[:128]).all()


@pytest.mark.parametrize("threads", [1, 33, 1024])
def test_any_block_size(small, threads):
    x = np.full(256, threads - 1, "float32")
    assert (launched(small, "mirror", x, threads=threads) == threads - 1).all()


def check_shuffles(emulated):
    t = np.arange(64)
    want = [t // 32 * 32 + 3, (t ^ 3) / 2, -np.where(t % 32 < 2, t, t - 2), (t ^ 1) % 3 == 0]
    np.testing.assert_array_equal(launched(emulated, "shuffles", threads=64), np.concatenate(want))


def test_shuffles(small):
    check_shuffles(small)


def test_portable_fibers():
    bodies = {"shuffles": SOUND["shuffles"], "race": "s[0] = 1;"}
    source = with_prelude("".join(HEAD.format(name=k, body=body) for k, body in bodies.items()))
    emulated = Emulated(source, ("-DUSE_UCONTEXT", "-O0"))
    with pytest.raises(Fault, match="race: a write"):
        launched(emulated, "race")
    check_shuffles(emulated)


def test_a_copy_that_is_not_valid_writes_zeros(small):
    i = np.arange(256)
    np.testing.assert_array_equal(launched(small, "zeros"), np.where(i % 4 < 2, i, 0))


def test_a_product_may_read_fenced_stores(small):
    assert (launched(small, "stored")[:128] == 8 * (1 + 4)).all()


def test_a_box_is_swizzled_and_zero_outside_the_matrix(small):
    want = np.eye(8)
    want[0] = 0
    np.testing.assert_array_equal(launched(small, "corner", threads=256), want.repeat(4))


def test_kernels_meet_in_a_poisoned_arena():
    source = """
    extern "C" __global__ void twice(const float* x, float* y) {
      y[blockIdx.x] = 2 * x[blockIdx.x];
    }
    """
    first = DeviceLaunch("twice", 2, 1, 0, (), (Pointer(0, 0), Pointer(2, 16)))
    second = DeviceLaunch("twice", 3, 1, 0, (), (Pointer(2, 16), Pointer(1, 0)))
    x, y = np.broadcast_to(np.float32(1), 2), np.zeros(3, "float32")
    run(DeviceExecutable(b"", source, 28, (first, second)), [x, y])
    np.testing.assert_array_equal(y, [4, 4, np.nan])
