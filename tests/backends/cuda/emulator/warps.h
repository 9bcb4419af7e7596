// Conversions, and the instructions that a warp carries out together.

namespace emulator {

static float from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }

float widen(Element element, u16 bits) {
  if (element == BF16) return from_bits((u32)bits << 16);
  u32 sign = (u32)(bits >> 15) << 31, rest = bits & 0x7fff;
  if (rest >= 0x7c00) return from_bits(sign | 0x7f800000 | rest << 13);
  return from_bits(sign | rest << 13) * 0x1p112f;
}

u32 narrow(Element element, float x) {
  if (x != x) return 0x7fff;
  u32 bits = __builtin_bit_cast(u32, x), sign = bits >> 31 << 15;
  if (element == BF16) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  float size = fabsf(x);
  if (size >= 65520) return sign | 0x7c00;
  int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
  return sign | (((exponent + 14) << 10) + (u32)rintf(ldexpf(size, 10 - exponent)));
}

i64 truncate(double x, int bits) {
  i64 most = ~0ull >> (65 - bits);
  if (x != x) return bits == 64 ? -most - 1 : 0;
  return x >= most ? most : x <= -most - 1 ? -most - 1 : (i64)x;
}

u64 shuffle(Shuffle kind, u64 bits, int operand, int line) {
  struct Operands {
    u64 given, taken;
    int source;
  };
  int lane = me->id % 32, low = operand & 31;
  int source = kind == FROM_LANE ? low : kind == XOR ? lane ^ low : lane < low ? lane : lane - low;
  Operands mine = {bits, 0, source};
  meet_warp("shuffle", line, &mine, [](Thread* warp) {
    for (int lane = 0; lane < 32; lane++) {
      auto& its = *(Operands*)warp[lane].operands;
      its.taken = ((Operands*)warp[its.source].operands)->given;
    }
  });
  return mine.taken;
}

void load_matrices(u32* four, const void* address, bool transpose, int line) {
  struct Operands {
    u32* four;
    const void* row;
  } mine = {four, address};
  meet_warp("load_matrices", line, &mine, [=](Thread* warp) {
    u16 matrices[4][8][8];
    for (int lane = 0; lane < 32; lane++) {
      me = warp + lane;
      i64 offset = shared_offset(((Operands*)me->operands)->row, 16, 16, "a load_matrices");
      read_shared(offset, 16, 32, "a load_matrices");
      memcpy(matrices[lane / 8][lane % 8], shared + offset, 16);
    }
    for (int lane = 0; lane < 32; lane++)
      for (int i = 0, r = lane / 4, c = lane % 4 * 2; i < 4; i++) {
        auto& m = matrices[i];
        ((Operands*)warp[lane].operands)->four[i] =
            transpose ? m[c][r] | (u32)m[c + 1][r] << 16 : m[r][c] | (u32)m[r][c + 1] << 16;
      }
  });
}

// One step of a tensor core. It sums with more than float32's precision, and rounds once.
static void accumulate(float& sum, const float* row, const float* column) {
  double total = sum;
  for (int k = 0; k < 16; k++) total += (double)row[k] * column[k];
  sum = total;
}

void mma(Element element, float* upper, float* lower, const u32* a, u32 b0, u32 b1, int line) {
  struct Operands {
    float* sums[2];
    const u32* a;
    u32 b[2];
  } mine = {{upper, lower}, a, {b0, b1}};
  meet_warp("mma", line, &mine, [=](Thread* warp) {
    float rows[16][16], columns[8][16];
    auto unpack = [=](float* two, u32 pair) {
      two[0] = widen(element, pair);
      two[1] = widen(element, pair >> 16);
    };
    for (int lane = 0; lane < 32; lane++) {
      auto& its = *(Operands*)warp[lane].operands;
      int r = lane / 4, k = lane % 4 * 2;
      for (int i = 0; i < 4; i++) unpack(&rows[r + i % 2 * 8][k + i / 2 * 8], its.a[i]);
      for (int i = 0; i < 2; i++) unpack(&columns[r][k + i * 8], its.b[i]);
    }
    for (int lane = 0; lane < 32; lane++)
      for (int i = 0; i < 4; i++)
        accumulate(((Operands*)warp[lane].operands)->sums[i / 2][i % 2], rows[lane / 4 + i / 2 * 8],
                   columns[lane % 4 * 2 + i % 2]);
  });
}

}  // namespace emulator
