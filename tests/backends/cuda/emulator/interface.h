// What a kernel asks of the runtime. Each call names its line, which tells call sites apart.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

struct alignas(64) TensorMap {
  const char* address;
  i64 rows, columns, box_rows;
};

namespace emulator {

struct Index {
  u32 x;
};
struct Bits {
  u64 low, high;
};
enum Element { F16, BF16 };
enum Shuffle { FROM_LANE, XOR, UP };

[[gnu::const]] Index thread_index();
[[gnu::const]] Index block_index();
[[gnu::const]] char* shared_memory();
[[noreturn]] void overrun_registers(int line);

Bits load(const void* memory, int bytes, int line);
void store(void* memory, Bits bits, int bytes, int line);
void synchronize(int line);
u64 shuffle(Shuffle kind, u64 bits, int operand, int line);

void copy_async(void* shared, const void* global, int bytes, bool valid, int line);
void copy_commit();
void copy_wait(int pending, int line);

void load_matrices(u32* four, const void* shared, bool transpose, int line);
void mma(Element, float* upper, float* lower, const u32* a, u32 b0, u32 b1, int line);

void wgmma(Element, int columns, bool transpose_a, bool transpose_b, float* upper, float* lower,
           u64 a, u64 b, int line);
void wgmma_fence(int line);
void wgmma_commit(int line);
void wgmma_wait(int pending, int line);
void pin(float* accumulator);
void fence_async();

void barrier_init(u64* barrier, u32 count, int line);
void barrier_init_fence();
void barrier_expect(u64* barrier, u32 bytes, int line);
void barrier_wait(u64* barrier, u32 parity, int line);
void tensor_copy(void* shared, const TensorMap* map, int column, int row, u64* barrier, int line);

[[gnu::const]] float widen(Element, u16 bits);
[[gnu::const]] u32 narrow(Element, float x);
[[gnu::const]] i64 truncate(double x, int bits);

}  // namespace emulator
