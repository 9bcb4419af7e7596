#include <cuda.h>
#include <stdlib.h>

/* Arithmetic on sizes. A result beyond LARGEST is out of range. */
#define LARGEST (((int64_t)1 << 62) - 1)

static inline int64_t add(int64_t a, int64_t b) { return a + b; }

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t multiply(int64_t a, int64_t b) {
  return b != 0 && llabs(a) > LARGEST / llabs(b) ? LARGEST + 1 : a * b;
}

static inline int64_t divide(int64_t a, int64_t b) { return b > 0 ? a / b - (a % b < 0) : 0; }

static inline int status_of(CUresult result) {
  return result == CUDA_SUCCESS ? EGGTILE_OK : EGGTILE_CUDA_ERROR - (int)result;
}

#define TRY(call)                 \
  do {                            \
    const int failure = (call);   \
    if (failure) return failure;  \
  } while (0)

static inline CUdeviceptr address(const void *pointer) { return (CUdeviceptr)(uintptr_t)pointer; }

static inline int usable(const void *pointer, int64_t bytes, int alignment) {
  return bytes == 0 || (pointer && address(pointer) % alignment == 0) ? 0 : EGGTILE_BAD_POINTER;
}

static inline int launch(void *kernel, int64_t blocks, int64_t threads, int64_t shared_bytes,
                         CUstream stream, void **parameters) {
  if (blocks > INT32_MAX || shared_bytes > INT32_MAX) return EGGTILE_BAD_DIMENSION;
  return status_of(cuLaunchKernel((CUfunction)kernel, (unsigned)blocks, 1, 1, (unsigned)threads, 1,
                                  1, (unsigned)shared_bytes, stream, parameters, NULL));
}

#ifdef TENSOR_MAPS
/* The nth map in `room`, aligned as the driver asks, which C99 cannot declare. */
static inline CUtensorMap *map_at(char *room, int n) {
  return (CUtensorMap *)(void *)(room + (128 - (uintptr_t)room % 128) % 128 + 128 * n);
}

/* A matrix of 16-bit elements, copied in boxes 64 wide with the 128-byte swizzle. */
static inline int encode(CUtensorMap *map, CUdeviceptr start, int64_t rows, int64_t columns,
                         int64_t box_rows) {
  const cuuint64_t extents[] = {(cuuint64_t)columns, (cuuint64_t)rows};
  const cuuint64_t strides[] = {(cuuint64_t)(2 * columns)};
  const cuuint32_t box[] = {64, (cuuint32_t)box_rows}, steps[] = {1, 1};
  if (rows == 0 || columns == 0) return EGGTILE_OK; /* nothing is copied from it */
  return status_of(cuTensorMapEncodeTiled(
      map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, (void *)(uintptr_t)start, extents, strides, box,
      steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}
#endif
