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
