// Wrappers in plain C++ over those of hardware.cuh, laid out in the same way.

DEVICE f16 to_f16(float x) {
  return (f16)pack_f16(x, 0.0f);
}

DEVICE bf16 to_bf16(float x) {
  return (bf16)pack_bf16(x, 0.0f);
}

DEVICE float from_bf16(bf16 x) {
  return __uint_as_float((u32)x << 16);
}

// An operand of a warpgroup's product: rows of 128 bytes with the 128-byte swizzle, in groups of 8
// that are 1024 bytes apart. A transposed one has `leading_bytes` between its panels of 64 columns.
DEVICE u64 matrix_descriptor(const void* shared, u32 leading_bytes) {
  u64 start = (shared_address(shared) & 0x3ffff) >> 4;
  return start | (u64)(leading_bytes >> 4) << 16 | 64ull << 32 | 1ull << 62;
}

template <int N>
DEVICE void pack_all_f16(u32* pairs, const float* x) {
  #pragma unroll
  for (int n = 0; n < N / 2; n++) pairs[n] = pack_f16(x[2 * n], x[2 * n + 1]);
}

// N floats, rounded, in one access.
template <int N>
DEVICE void store_f16(f16* memory, const float* x) {
  u32 pairs[N / 2];
  pack_all_f16<N>(pairs, x);
  store<N / 2>((u32*)memory, pairs);
}

template <int N>
DEVICE void pack_all_bf16(u32* pairs, const float* x) {
  #pragma unroll
  for (int n = 0; n < N / 2; n++) pairs[n] = pack_bf16(x[2 * n], x[2 * n + 1]);
}

// N floats, rounded, in one access.
template <int N>
DEVICE void store_bf16(bf16* memory, const float* x) {
  u32 pairs[N / 2];
  pack_all_bf16<N>(pairs, x);
  store<N / 2>((u32*)memory, pairs);
}

// Word i of lane j becomes word j of lane i, among each four lanes. The whole warp takes part.
DEVICE void transpose_quad(u32* words, int lane) {
  #pragma unroll
  for (int n = 0; n < 4; n++) {
    const int bit = 1 + n / 2, low = n % 2 * (3 - bit), high = low + bit;
    const u32 other = shuffle_xor(lane & bit ? words[low] : words[high], bit);
    words[low] = lane & bit ? other : words[low];
    words[high] = lane & bit ? words[high] : other;
  }
}

// x[n] /= d, correctly rounded. Where nothing can underflow or overflow, that is the product with
// the reciprocal, corrected once by its remainder.
template <int N>
DEVICE void divide_all(float* x, float d) {
  const float reciprocal = __fdiv_rn(1.0f, d);
  bool usual = d >= 0x1p-30f && d <= 0x1p30f;
  #pragma unroll
  for (int n = 0; n < N; n++)
    usual &= (fabsf(x[n]) <= 0x1p90f) & ((fabsf(x[n]) >= 0x1p-90f) | (x[n] == 0.0f));
  if (__builtin_expect(usual, 1)) {
    #pragma unroll
    for (int n = 0; n < N; n++) {
      const float q = __fmul_rn(x[n], reciprocal);
      x[n] = __fmaf_rn(-__fmaf_rn(q, d, -x[n]), reciprocal, q);
    }
  } else {
    #pragma unroll
    for (int n = 0; n < N; n++) x[n] = __fdiv_rn(x[n], d);
  }
}

template <int ROWS, int COLUMNS>
DEVICE void pin_all(float (&totals)[ROWS][COLUMNS]) {
  #pragma unroll
  for (int n = 0; n < ROWS * COLUMNS; n++) pin(totals[n / COLUMNS][n % COLUMNS]);
}
