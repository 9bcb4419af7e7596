// CUDA C on the host: the language's built-in names, and a version of each wrapper in hardware.cuh.
// It includes no system header, to keep compiling quick.
#include "interface.h"

#define EGGTILE_EMULATED
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define SHARED_MEMORY(name) char* const name = emulator::shared_memory()

#define ENTRY(name)                                                            \
  extern "C" __attribute__((visibility("default"), no_sanitize("thread"))) void \
  name(const TensorMap* maps, void* const* pointers)
#define WRAPPER static inline __attribute__((always_inline))
#define HERE int line = __builtin_LINE()

#if __has_builtin(__builtin_dynamic_object_size)
#define ROOM(pointer) __builtin_dynamic_object_size(pointer, 0)
#else
#define ROOM(pointer) __builtin_object_size(pointer, 0)
#endif
#define NEED_REGISTERS(pointer, count) \
  if (ROOM(pointer) < (count) * sizeof *(pointer)) emulator::overrun_registers(line)

namespace emulator {

template <class To, class From>
WRAPPER To bit_cast(From x) {
  To result{};
  __builtin_memcpy(&result, &x, sizeof x < sizeof result ? sizeof x : sizeof result);
  return result;
}

template <class T>
WRAPPER T shuffled(Shuffle kind, T value, int operand, int line) {
  return bit_cast<T>(shuffle(kind, bit_cast<u64>(value), operand, line));
}

WRAPPER float flushed(float x) {
  return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x;
}

// An argument for a pointer of any type.
struct Address {
  void* value;
  template <class T>
  __attribute__((always_inline)) operator T*() const { return (T*)value; }
};

}  // namespace emulator

#define fabsf __builtin_fabsf
#define fabs __builtin_fabs
#define floorf __builtin_floorf
#define floor __builtin_floor
#define ceilf __builtin_ceilf
#define ceil __builtin_ceil
#define truncf __builtin_truncf
#define trunc __builtin_trunc
#define rintf __builtin_rintf
#define rint __builtin_rint
#define copysignf __builtin_copysignf
#define copysign __builtin_copysign
#define fmaf __builtin_fmaf
#define fma __builtin_fma
#define __fmaf_rn __builtin_fmaf
#define __fma_rn __builtin_fma
#define __fsqrt_rn __builtin_sqrtf
#define __dsqrt_rn __builtin_sqrt

WRAPPER float __fadd_rn(float a, float b) { return a + b; }
WRAPPER double __dadd_rn(double a, double b) { return a + b; }
WRAPPER float __fsub_rn(float a, float b) { return a - b; }
WRAPPER double __dsub_rn(double a, double b) { return a - b; }
WRAPPER float __fmul_rn(float a, float b) { return a * b; }
WRAPPER double __dmul_rn(double a, double b) { return a * b; }
WRAPPER float __fdiv_rn(float a, float b) { return a / b; }
WRAPPER double __ddiv_rn(double a, double b) { return a / b; }
WRAPPER float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
WRAPPER u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }
WRAPPER int __float2int_rz(float x) { return emulator::truncate(x, 32); }
WRAPPER int __double2int_rz(double x) { return emulator::truncate(x, 32); }
WRAPPER i64 __float2ll_rz(float x) { return emulator::truncate(x, 64); }
WRAPPER i64 __double2ll_rz(double x) { return emulator::truncate(x, 64); }
WRAPPER u32 __float_as_uint(float x) { return __builtin_bit_cast(u32, x); }
WRAPPER float __uint_as_float(u32 x) { return __builtin_bit_cast(float, x); }
WRAPPER i64 __double_as_longlong(double x) { return __builtin_bit_cast(i64, x); }
WRAPPER double __longlong_as_double(i64 x) { return __builtin_bit_cast(double, x); }
WRAPPER void __syncthreads(HERE) { emulator::synchronize(line); }

// As in CUDA, operands are compared in their common type. These are for integers.
template <class A, class B>
WRAPPER auto min(A a, B b) { return (a | b, a < b ? a : b); }
template <class A, class B>
WRAPPER auto max(A a, B b) { return (a | b, a > b ? a : b); }

WRAPPER u32 shared_address(const void* shared) {
  return (u64)shared - (u64)emulator::shared_memory();
}

template <int N, class T>
WRAPPER void load(T* registers, const T* memory, HERE) {
  static_assert(N * sizeof(T) <= 16 && (N & (N - 1)) == 0, "no instruction is that wide");
  NEED_REGISTERS(registers, N);
  union {
    emulator::Bits bits;
    T elements[N];
  } chunk = {emulator::load(memory, N * sizeof(T), line)};
  for (u32 i = 0; i < N; i++) registers[i] = chunk.elements[i];
}

template <int N, class T>
WRAPPER void store(T* memory, const T* registers, HERE) {
  static_assert(N * sizeof(T) <= 16 && (N & (N - 1)) == 0, "no instruction is that wide");
  NEED_REGISTERS(registers, N);
  union {
    emulator::Bits bits;
    T elements[N];
  } chunk = {};
  for (u32 i = 0; i < N; i++) chunk.elements[i] = registers[i];
  emulator::store(memory, chunk.bits, N * sizeof(T), line);
}

template <class T>
WRAPPER T shuffle(T value, int lane, HERE) {
  return emulator::shuffled(emulator::FROM_LANE, value, lane, line);
}
template <class T>
WRAPPER T shuffle_xor(T value, int lanes, HERE) {
  return emulator::shuffled(emulator::XOR, value, lanes, line);
}
template <class T>
WRAPPER T shuffle_up(T value, int delta, HERE) {
  return emulator::shuffled(emulator::UP, value, delta, line);
}

WRAPPER float max_nan(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7fffffff);
  return a > b || (a == b && __builtin_signbit(b)) ? a : b;
}
WRAPPER float min_nan(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7fffffff);
  return a < b || (a == b && __builtin_signbit(a)) ? a : b;
}
// These two round better than the hardware. Tests of accuracy add its errors themselves.
WRAPPER float exp2_approx(float x) { return emulator::flushed(__builtin_exp2(x)); }
WRAPPER float reciprocal_approx(float x) { return emulator::flushed(1 / emulator::flushed(x)); }

WRAPPER float from_f16(u16 x) { return emulator::widen(emulator::F16, x); }
WRAPPER u32 pack_f16(float lo, float hi) {
  return emulator::narrow(emulator::F16, lo) | emulator::narrow(emulator::F16, hi) << 16;
}
WRAPPER u32 pack_bf16(float lo, float hi) {
  return emulator::narrow(emulator::BF16, lo) | emulator::narrow(emulator::BF16, hi) << 16;
}

template <int BYTES>
WRAPPER void copy_async(void* shared, const void* global, bool valid = true, HERE) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16, "no instruction is that wide");
  emulator::copy_async(shared, global, BYTES, valid, line);
}
WRAPPER void copy_commit() { emulator::copy_commit(); }
template <int N>
WRAPPER void copy_wait(HERE) {
  static_assert(N >= 0);
  emulator::copy_wait(N, line);
}

template <bool TRANSPOSE>
WRAPPER void load_matrices(u32* four, const void* shared, HERE) {
  NEED_REGISTERS(four, 4);
  emulator::load_matrices(four, shared, TRANSPOSE, line);
}

#define DEFINE_MMA(name, element)                                                     \
  WRAPPER void name(float* upper, float* lower, const u32* a, u32 b0, u32 b1, HERE) { \
    NEED_REGISTERS(upper, 2);                                                         \
    NEED_REGISTERS(lower, 2);                                                         \
    NEED_REGISTERS(a, 4);                                                             \
    emulator::mma(emulator::element, upper, lower, a, b0, b1, line);                  \
  }
DEFINE_MMA(mma_f16, F16)
DEFINE_MMA(mma_bf16, BF16)

#define DEFINE_WGMMA(name, element, N)                                          \
  template <bool TRANSPOSE_B, bool TRANSPOSE_A = false>                         \
  WRAPPER void name(float* upper, float* lower, u64 a, u64 b, HERE) {           \
    static_assert(N % 8 == 0 && 8 <= N && N <= 256, "no instruction is that wide"); \
    NEED_REGISTERS(upper, N / 4);                                               \
    NEED_REGISTERS(lower, N / 4);                                               \
    emulator::wgmma(emulator::element, N, TRANSPOSE_A, TRANSPOSE_B, upper, lower, a, b, line); \
  }
WRAPPER void wgmma_fence(HERE) { emulator::wgmma_fence(line); }
WRAPPER void wgmma_commit(HERE) { emulator::wgmma_commit(line); }
template <int N>
WRAPPER void wgmma_wait(HERE) {
  static_assert(0 <= N && N <= 7);
  emulator::wgmma_wait(N, line);
}
WRAPPER void pin(float& x) { emulator::pin(&x); }
WRAPPER void fence_async() { emulator::fence_async(); }

WRAPPER void barrier_init(u64* b, u32 count, HERE) { emulator::barrier_init(b, count, line); }
WRAPPER void barrier_init_fence() { emulator::barrier_init_fence(); }
WRAPPER void barrier_expect(u64* b, u32 bytes, HERE) { emulator::barrier_expect(b, bytes, line); }
WRAPPER void barrier_wait(u64* b, u32 parity, HERE) { emulator::barrier_wait(b, parity, line); }
WRAPPER void tensor_copy(void* shared, const TensorMap* map, int column, int row, u64* b, HERE) {
  emulator::tensor_copy(shared, map, column, row, b, line);
}
