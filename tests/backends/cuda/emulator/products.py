"""Small tensor-core products, written out with the layouts of kernels that have run on an H100.

C = A @ B in float32, of any shape whose rows are a multiple of 16 bytes. B is stored as [K, N] if
ROW_MAJOR, and else as [N, K].
"""

# Blocks of 64 x 64, with a warp for each 16 rows.
MMA = """
DEVICE int place(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

DEVICE void fetch(char* tile, const u16* x, int rows, int columns, int row, int column) {
  for (int i = threadIdx.x; i < 512; i += 128) {
    int r = row + i / 8, c = column + i % 8 * 8;
    copy_async<16>(tile + place(i / 8, i % 8), x + r * columns + c, r < rows && c < columns);
  }
}

extern "C" __global__ void __launch_bounds__(128, 1)
product(const u16* __restrict__ a, const u16* __restrict__ b, float* __restrict__ c) {
  SHARED_MEMORY(shared);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, across = (N + 63) / 64;
  const int m = blockIdx.x / across * 64, n = blockIdx.x % across * 64;
  float sums[2][16] = {};
  for (int step = -1; step * 64 < K; step++) {
    char* next = shared + (step + 1) % 2 * 16384;
    fetch(next, a, M, K, m, (step + 1) * 64);
    if (ROW_MAJOR) fetch(next + 8192, b, K, N, (step + 1) * 64, n);
    else fetch(next + 8192, b, N, K, n, (step + 1) * 64);
    copy_commit();
    if (step < 0) continue;
    copy_wait<1>();
    __syncthreads();  // filled
    char* tile = shared + step % 2 * 16384;
    for (int q = 0; q < 4; q++) {
      u32 left[4], right[4];
      load_matrices<false>(left, tile + place(warp * 16 + lane % 16, q * 2 + lane / 16));
      #pragma unroll
      for (int j = 0; j < 4; j++) {
        int at = ROW_MAJOR ? place(q * 16 + lane % 16, j * 2 + lane / 16)
                           : place(j * 16 + lane % 8 + lane / 16 * 8, q * 2 + lane / 8 % 2);
        load_matrices<ROW_MAJOR>(right, tile + 8192 + at);
        mma_ELEMENT(sums[0] + j * 4, sums[1] + j * 4, left, right[0], right[1]);
        mma_ELEMENT(sums[0] + j * 4 + 2, sums[1] + j * 4 + 2, left, right[2], right[3]);
      }
    }
    __syncthreads();  // drained
  }
  #pragma unroll
  for (int i = 0; i < 16; i++) {
    int row = m + warp * 16 + i % 2 * 8 + lane / 4, column = n + i / 2 * 8 + lane % 4 * 2;
    if (row < M && column < N) store<2>(c + row * N + column, sums[i % 2] + i / 2 * 2);
  }
}
"""

# Blocks of 128 x 128, with a warpgroup for each 64 rows. A's boxes have 128 rows, and B's 64.
WGMMA = """
DEVICE void fetch(char* shared, const TensorMap* a, const TensorMap* b, int m, int n, int step) {
  if (threadIdx.x != 0 || step * 64 >= K) return;
  char* tile = shared + step % 2 * 32768;
  u64* full = (u64*)(shared + 65536) + step % 2;
  barrier_expect(full, 32768);
  tensor_copy(tile, a, step * 64, m, full);
  for (int j = 0; j < 2; j++) {
    int k = step * 64, column = n + j * 64;
    tensor_copy(tile + 16384 + j * 8192, b, ROW_MAJOR ? column : k, ROW_MAJOR ? k : column, full);
  }
}

extern "C" __global__ void __launch_bounds__(256, 1)
product(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* c) {
  SHARED_MEMORY(shared);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, across = (N + 127) / 128;
  const int m = blockIdx.x / across * 128, n = blockIdx.x % across * 128;
  u64* full = (u64*)(shared + 65536);
  if (threadIdx.x == 0) {
    barrier_init(full, 1);
    barrier_init(full + 1, 1);
    barrier_init_fence();
  }
  __syncthreads();  // made
  float sums[2][32] = {};
  fetch(shared, &a, &b, m, n, 0);
  for (int step = 0; step * 64 < K; step++) {
    char* tile = shared + step % 2 * 32768;
    barrier_wait(full + step % 2, step / 2 % 2);
    wgmma_fence();
    #pragma unroll
    for (int q = 0; q < 4; q++) {
      u64 left = matrix_descriptor(tile + warp / 4 * 8192 + q * 32, 16);
      u64 right = ROW_MAJOR ? matrix_descriptor(tile + 16384 + q * 2048, 8192)
                            : matrix_descriptor(tile + 16384 + q * 32, 16);
      wgmma_ELEMENT_n128<ROW_MAJOR>(sums[0], sums[1], left, right);
    }
    wgmma_commit();
    wgmma_wait<1>();
    __syncthreads();  // drained
    fetch(shared, &a, &b, m, n, step + 1);
  }
  wgmma_wait<0>();
  #pragma unroll
  for (int i = 0; i < 64; i++) pin(sums[i / 32][i % 32]);
  #pragma unroll
  for (int i = 0; i < 32; i++) {
    int row = m + warp * 16 + i % 2 * 8 + lane / 4, column = n + i / 2 * 8 + lane % 4 * 2;
    if (row < M && column < N) store<2>(c + row * N + column, sums[i % 2] + i / 2 * 2);
  }
}
"""
