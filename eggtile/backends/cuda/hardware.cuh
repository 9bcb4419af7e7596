// Wrappers for what only a GPU can do. tests/backends/cuda/emulator has a host version of each.
// Blank lines part the definitions, and each comes before its users.

#define SHARED_MEMORY(name) extern __shared__ __align__(1024) char name[]

DEVICE u32 shared_address(const void* shared) {
  return (u32)__cvta_generic_to_shared(shared);
}

// The type that one instruction moves.
template <int BYTES> struct Chunk;
template <> struct Chunk<1> { typedef u8 Type; };
template <> struct Chunk<2> { typedef u16 Type; };
template <> struct Chunk<4> { typedef u32 Type; };
template <> struct Chunk<8> { typedef uint2 Type; };
template <> struct Chunk<16> { typedef uint4 Type; };

// N elements in one access. `memory` is aligned to their whole size.
template <int N, class T>
DEVICE void load(T* registers, const T* memory) {
  typedef typename Chunk<N * sizeof(T)>::Type Bits;
  Bits bits = *(const Bits*)memory;
  memcpy(registers, &bits, sizeof bits);
}

// N elements in one access. `memory` is aligned to their whole size.
template <int N, class T>
DEVICE void store(T* memory, const T* registers) {
  typedef typename Chunk<N * sizeof(T)>::Type Bits;
  Bits bits;
  memcpy(&bits, registers, sizeof bits);
  *(Bits*)memory = bits;
}

// The value of lane `lane % 32`. The whole warp takes part.
template <class T>
DEVICE T shuffle(T value, int lane) {
  return (T)__shfl_sync(0xffffffffu, value, lane);
}

// The value of the lane whose number differs in the bits of `lanes`. The whole warp takes part.
template <class T>
DEVICE T shuffle_xor(T value, int lanes) {
  return (T)__shfl_xor_sync(0xffffffffu, value, lanes);
}

// The value `delta` lanes below; the lowest lanes keep their own. The whole warp takes part.
template <class T>
DEVICE T shuffle_up(T value, int delta) {
  return (T)__shfl_up_sync(0xffffffffu, value, delta);
}

// NaN if either operand is.
DEVICE float max_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// NaN if either operand is.
DEVICE float min_nan(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// 2^x, within 2 ULP of the rounded value. Subnormals are flushed to zero.
DEVICE float exp2_approx(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// 1 / x, within 1 ULP. Subnormals are flushed to zero.
DEVICE float reciprocal_approx(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

DEVICE float from_f16(f16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

// Two floats in a word, each rounded to the nearest and to even in a tie.
DEVICE u32 pack_f16(float lo, float hi) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(hi), "f"(lo));
  return pair;
}

// Two floats in a word, each rounded to the nearest and to even in a tie.
DEVICE u32 pack_bf16(float lo, float hi) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(hi), "f"(lo));
  return pair;
}

// Starts a copy of 4, 8 or 16 aligned bytes. Only one of 16 can bypass L1.
template <int BYTES>
DEVICE void copy_async(void* shared, const void* global) {
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"(shared_address(shared)), "l"(global) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                 :: "r"(shared_address(shared)), "l"(global), "n"(BYTES) : "memory");
}
// Unless `valid`, this reads nothing and writes zeros.
template <int BYTES>
DEVICE void copy_async(void* shared, const void* global, bool valid) {
  u32 read = valid ? BYTES : 0;
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(shared)), "l"(global), "r"(read) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(shared_address(shared)), "l"(global), "n"(BYTES), "r"(read) : "memory");
}

// Makes a group of the copies that this thread has started since the last group.
DEVICE void copy_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's latest N groups of copies.
template <int N>
DEVICE void copy_wait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory");
}

// Four 8x8 matrices of 16-bit elements. Lane 8i + r points at row r of matrix i. Each lane gets
// elements 2 (lane % 4) and the next, of row lane / 4 of each matrix or of its transpose.
template <bool TRANSPOSE>
DEVICE void load_matrices(u32* four, const void* shared) {
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])
                 : "r"(shared_address(shared)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])
                 : "r"(shared_address(shared)) : "memory");
}

// A warp adds a 16x16 by 16x8 product to its accumulators. A lane has columns 2 (lane % 4) and the
// next: of row lane / 4 in `upper`, and of the row 8 below in `lower`.
DEVICE void mma_f16(float* upper, float* lower, const u32* a, u32 b0, u32 b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A warp adds a 16x16 by 16x8 product to its accumulators. A lane has columns 2 (lane % 4) and the
// next: of row lane / 4 in `upper`, and of the row 8 below in `lower`.
DEVICE void mma_bf16(float* upper, float* lower, const u32* a, u32 b0, u32 b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Comes before a warpgroup's first product, and after any other change to its accumulators.
DEVICE void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Makes a group of the products that this warpgroup has started since the last group.
DEVICE void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but this warpgroup's latest N groups of products.
template <int N>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(N) : "memory");
}

// Keeps the compiler from moving a use of an accumulator across a wait or a fence.
DEVICE void pin(float& x) {
  asm volatile("" : "+f"(x) :: "memory");
}

// Orders this thread's accesses to shared memory before warpgroup products and tensor copies.
DEVICE void fence_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The driver's description of a matrix, for the tensor memory accelerator.
struct __align__(64) TensorMap {
  char opaque[128];
};

// A phase of the barrier ends after `count` arrivals, once the bytes that they expect have landed.
DEVICE void barrier_init(u64* barrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(shared_address(barrier)), "r"(count) : "memory");
}

// Shows this thread's new barriers to the tensor memory accelerator.
DEVICE void barrier_init_fence() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Arrives, and makes the phase wait for so many more bytes.
DEVICE void barrier_expect(u64* barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(shared_address(barrier)), "r"(bytes) : "memory");
}

// Waits for the end of the phase of this parity. The first phase is even.
DEVICE void barrier_wait(u64* barrier, u32 parity) {
  asm volatile("{ .reg .pred done;\n"
               "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra again; }"
               :: "r"(shared_address(barrier)), "r"(parity) : "memory");
}

// Starts a copy of the box with this corner. The barrier counts all its bytes, even those outside.
DEVICE void tensor_copy(void* shared, const TensorMap* map, int column, int row, u64* barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3}], [%4];"
               :: "r"(shared_address(shared)), "l"(map), "r"(column), "r"(row),
                  "r"(shared_address(barrier))
               : "memory");
}
