/* Waits for a value that the kernels have left on the device. */
static inline int fetch(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  TRY(status_of(cuMemcpyDtoHAsync(to, from, bytes, stream)));
  return status_of(cuStreamSynchronize(stream));
}

static inline void trade(CUdeviceptr *a, CUdeviceptr *b) {
  const CUdeviceptr first = *a;
  *a = *b;
  *b = first;
}

static inline int64_t float64_bits(double x) {
  const union {
    double value;
    int64_t bits;
  } result = {x};
  return result.bits;
}
