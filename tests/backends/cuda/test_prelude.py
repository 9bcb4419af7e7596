"""The wrappers, and the compilers that build them."""

import re
import shutil

import pytest

import eggtile as et
from eggtile.backends.cuda import nvrtc
from eggtile.backends.cuda.nvrtc import compile_cuda
from eggtile.backends.cuda.prelude import with_prelude
from tests.backends.cuda.resources import resources

SM80, SM90 = et.Target("cuda-sm80"), et.Target("cuda-sm90")
SIZES = {"bool": 1, "u8": 1, "i8": 1, "u16": 2, "i32": 4, "float": 4, "u64": 8, "double": 8}

AMPERE = """
extern "C" __global__ void __launch_bounds__(32, 1) ampere(const char* __restrict__ x, u32* y) {
  SHARED_MEMORY(shared);
  int t = threadIdx.x;
  copy_async<4>(shared + t * 4, x);
  copy_async<8>(shared + t * 8, x);
  copy_async<16>(shared + t * 16, x);
  copy_async<4>(shared + t * 4, x, t < 3);
  copy_async<8>(shared + t * 8, x, t < 3);
  copy_async<16>(shared + t * 16, x, t < 3);
  copy_commit();
  copy_wait<0>();
  u32 a[4], b[4];
  float upper[2] = {}, lower[2] = {};
  load_matrices<false>(a, shared + t * 16);
  load_matrices<true>(b, shared + t * 16);
  mma_f16(upper, lower, a, b[0], b[1]);
  mma_bf16(upper, lower, a, b[2], b[3]);
  y[t] = pack_f16(upper[0], upper[1]) ^ pack_bf16(lower[0], lower[1]);
}
"""
HOPPER = """
extern "C" __global__ void __launch_bounds__(128, 1)
hopper(const __grid_constant__ TensorMap map, float* y) {
  SHARED_MEMORY(shared);
  u64* barrier = (u64*)(shared + 65536);
  barrier_init(barrier, 1);
  barrier_init_fence();
  barrier_expect(barrier, 8192);
  tensor_copy(shared, &map, 0, 0, barrier);
  barrier_wait(barrier, 0);
  barrier_wait(barrier, 1);
  fence_async();
  float upper[64] = {}, lower[64] = {};
  u64 a = matrix_descriptor(shared, 16), b = matrix_descriptor(shared + 8192, 8192);
  wgmma_fence();
  wgmma_bf16_n256<true>(upper, lower, a, b);
  wgmma_f16_n256<false, true>(upper, lower, a, b);
  wgmma_f16_n8<true>(upper, lower, a, b);
  wgmma_bf16_n72<false>(upper, lower, a, b);
  wgmma_commit();
  wgmma_wait<0>();
  #pragma unroll
  for (int i = 0; i < 64; i++) {
    pin(upper[i]);
    pin(lower[i]);
    y[i * 128 + threadIdx.x] = upper[i] + lower[i];
  }
}
"""


def test_only_what_is_used_is_defined():
    assert "EGGTILE_EMULATED" not in with_prelude("// load, store and shuffle\nint load_1;")
    defined = re.findall(r"^DEVICE \w+ (\w+)", with_prelude("to_bf16 matrix_descriptor"), re.M)
    assert defined == ["shared_address", "pack_bf16", "to_bf16", "matrix_descriptor"]


@pytest.mark.parametrize(("code", "target"), [(AMPERE, SM80), (AMPERE + HOPPER, SM90)], ids="ah")
def test_the_wrappers_compile(code, target):
    assert compile_cuda(with_prelude(code), target).startswith(b"\x7fELF")
    used = resources(with_prelude(code), target)
    assert set(used) == set(re.findall(r"ampere|hopper", code))
    assert all(kernel.registers > 8 and kernel.stack_bytes == 0 for kernel in used.values())


def test_a_product_names_its_accumulators_in_the_hardwares_order():
    names = re.findall(r'"\+f"\((\w+)\[(\d)\]\)', with_prelude("wgmma_f16_n16"))
    assert [row[0] + i for row, i in names] == ["u0", "u1", "l0", "l1", "u2", "u3", "l2", "l3"]


@pytest.mark.parametrize("element", SIZES)
def test_a_wide_access_is_one_instruction(element):
    widths = [width for width in (2, 4, 8, 16) if width >= SIZES[element]]
    code = "".join(
        f"""
        extern "C" __global__ void move_{width}(const {element}* __restrict__ x, {element}* y) {{
          SHARED_MEMORY(shared);
          const int n = {width // SIZES[element]}, t = threadIdx.x;
          {element} a[n], b[n];
          load<n>(a, x + t * n);
          #pragma unroll
          for (int i = 0; i < n; i++) b[i] = shuffle_xor(a[n - 1 - i], 1);
          store<n>(({element}*)shared + t * n, b);
          __syncthreads();
          load<n>(a, ({element}*)shared + (t ^ 1) * n);
          #pragma unroll
          for (int i = 0; i < n; i++) b[i] = shuffle(shuffle_up(a[n - 1 - i], 1), 3);
          store<n>(y + t * n, b);
        }}"""
        for width in widths
    )
    ptx = compile_cuda(with_prelude(code), SM80, "ptx").decode()
    for kernel in ptx.split(".entry")[1:]:
        accesses = re.findall(r"\b(?:ld|st)\.(?!param)\w+", kernel)
        assert accesses == ["ld.global", "st.shared", "ld.shared", "st.global"], kernel
    assert ptx.count(".entry") == len(widths)


def test_an_array_that_is_indexed_at_run_time_shows_as_stack():
    code = """extern "C" __global__ void k(int* y) {
      int a[64];
      for (int i = 0; i < 64; i++) a[y[i]] = i;
      y[0] = a[y[1]];
    }"""
    assert resources(code, SM80)["k"].stack_bytes == 256


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_nvcc_stands_in_for_nvrtc(monkeypatch):
    monkeypatch.setattr(nvrtc, "_load_nvrtc", lambda: None)
    assert set(resources(with_prelude(AMPERE + HOPPER), SM90)) == {"ampere", "hopper"}
    assert b".target sm_90a" in compile_cuda(with_prelude(HOPPER), SM90, "ptx")


def test_no_compiler_is_an_error_that_says_what_to_install(monkeypatch):
    monkeypatch.setattr(nvrtc, "_load_nvrtc", lambda: None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(et.Error, match=r"eggtile\[cuda\]"):
        compile_cuda("", SM80)


def test_a_failure_shows_the_compilers_log():
    with pytest.raises(et.Error, match=r"(?s)sm_80.*wgmma"):
        compile_cuda(with_prelude(HOPPER), SM80)
