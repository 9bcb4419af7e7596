// A warpgroup's products. Each reads its operands and sets its accumulators only when waited for.

namespace emulator {

struct Shape {
  Element element;
  int columns;
  bool transpose_a, transpose_b;
  u64 a, b;
};
struct ProductOperands {
  Shape shape;
  float* sums[2];
};
struct Product {
  Shape shape;
  int group;
  float* sums[128][2];
};
struct Products {
  std::deque<Product> flying;
  int groups;
};
static Products products[MOST_THREADS / 128];

// Accumulators that the compiler believes were set when a product started. Until they are pinned
// after the wait, it may move a read of them above it.
struct Row {
  float* sums;
  int count, flying;
  u64 unpinned;
};
struct Registers {
  std::vector<Row> rows;
  bool fenced;
  std::bitset<STACK_BYTES / 4> changed;  // since the last wgmma_fence
};
static Registers registers[MOST_THREADS];
static bool watching_registers;

static void reset_products() {
  for (Products& group : products) group.flying.clear();
  for (int id = 0; watching_registers && id < MOST_THREADS; id++) {
    registers[id].rows.clear();
    registers[id].fenced = false;
  }
  watching_registers = false;
}

static void check_products_landed() {
  for (int i = 0; i < launch.threads / 128; i++)
    if (!products[i].flying.empty()) {
      me = threads + i * 128;
      fault("the block ends with a wgmma in flight");
    }
}

static void check_register(const void* address, bool writes) {
  Registers& mine = registers[me->id];
  if (writes) mine.changed[((const char*)address - me->stack) / 4] = true;
  for (Row& row : mine.rows)
    if (u64 i = ((u64)address - (u64)row.sums) / 4; i < row.count) {
      if (row.flying)
        fault("a %s of an accumulator of a wgmma in flight", writes ? "write" : "read");
      if (writes) row.unpinned &= ~(1ull << i);
      if (row.unpinned >> i & 1) fault("a read of an accumulator with no pin after its wgmma_wait");
    }
}

void pin(float* accumulator) {
  std::vector<Row>& rows = registers[me->id].rows;
  for (Row& row : rows)
    if (u64 i = ((u64)accumulator - (u64)row.sums) / 4; i < row.count) row.unpinned &= ~(1ull << i);
  for (size_t i = rows.size(); i--;)
    if (!rows[i].flying && !rows[i].unpinned) rows.erase(rows.begin() + i);
}

static Row& row_at(Thread* thread, float* sums, int count) {
  std::vector<Row>& rows = registers[thread->id].rows;
  for (Row& row : rows) {
    if (row.sums == sums && row.count == count) return row;
    if (row.flying && row.sums < sums + count && sums < row.sums + row.count)
      fault("a wgmma shares accumulators with one of another shape that is in flight");
  }
  return rows.emplace_back(Row{sums, count});
}

// Calls `visit(offset, i, k)` for each 16 bytes of an operand of `count` rows or columns. They run
// from (i, k) along k, or along i if transposed.
template <class Visit>
static void each_chunk(u64 descriptor, int count, bool transposed, Visit visit) {
  i64 start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16,
      stride = (descriptor >> 32 & 0x3fff) * 16;
  if (descriptor >> 46 != 1 << 16) fault("a wgmma's descriptor does not name the 128-byte swizzle");
  i64 width = transposed ? std::min(count, 64) * 2 : 32;
  if (start % 1024 + width > 128 || start % 32 || (transposed && count > 64 && leading % 1024))
    fault("a wgmma's operand at shared byte %lld is misaligned with the swizzle", start);
  for (int i = 0; i < count; i += transposed ? 8 : 1)
    for (int k = 0; k < 16; k += transposed ? 1 : 8) {
      i64 offset = transposed ? i / 64 * leading + i % 64 * 2 + k / 8 * stride + k % 8 * 128
                              : i / 8 * stride + i % 8 * 128 + k * 2;
      visit(swizzled(start + offset), i, k);
    }
}

static void start(const Shape& shape, Thread* group) {
  auto hold = [](i64 offset, int, int) {
    shared_offset(shared + offset, 16, 16, "a wgmma's read");
    read_shared(offset, 16, 128, "a wgmma's read");
    for (i64 at = offset; at < offset + 16; at++) {
      check_fenced(at, "a wgmma's read");
      cells[at].products++;
    }
  };
  each_chunk(shape.a, 64, shape.transpose_a, hold);
  each_chunk(shape.b, shape.columns, shape.transpose_b, hold);
  Products& ours = products[group->id / 128];
  Product& product = ours.flying.emplace_back(Product{shape, ours.groups});
  for (int t = 0; t < 128; t++)
    memcpy(product.sums[t], ((ProductOperands*)group[t].operands)->sums, sizeof product.sums[t]);
}

static void finish(const Product& product, Thread* group) {
  const Shape& shape = product.shape;
  static float rows[64][16], columns[256][16];
  auto release = [&](float (*matrix)[16], u64 descriptor, int count, bool transposed) {
    each_chunk(descriptor, count, transposed, [&](i64 offset, int i, int k) {
      for (int j = 0; j < 8; j++)
        (transposed ? matrix[i + j][k] : matrix[i][k + j]) =
            widen(shape.element, ((u16*)(shared + offset))[j]);
      for (i64 at = offset; at < offset + 16; at++) {
        cells[at].products--;
        note_read(at, SEVERAL);
      }
    });
  };
  release(rows, shape.a, 64, shape.transpose_a);
  release(columns, shape.b, shape.columns, shape.transpose_b);
  int count = shape.columns / 4;
  for (int t = 0; t < 128; t++)
    for (int half = 0; half < 2; half++) {
      float* sums = product.sums[t][half];
      for (int i = 0; i < count; i++)
        accumulate(sums[i], rows[t / 32 * 16 + t % 32 / 4 + half * 8],
                   columns[i / 2 * 8 + t % 4 * 2 + i % 2]);
      Row& row = row_at(group + t, sums, count);
      row.flying--;
      row.unpinned = ~0ull >> (64 - count);
    }
}

void wgmma(Element element, int columns, bool transpose_a, bool transpose_b, float* upper,
           float* lower, u64 a, u64 b, int line) {
  enter(line);
  ProductOperands mine = {{element, columns, transpose_a, transpose_b, a, b}, {upper, lower}};
  if (!registers[me->id].fenced) fault("a wgmma with no wgmma_fence before it");
  for (float* sums : mine.sums) {
    u64 word = ((u64)sums - (u64)me->stack) / 4;
    if (word + columns / 4 > STACK_BYTES / 4) fault("a wgmma's accumulators are not a local array");
    for (int i = 0; i < columns / 4; i++)
      if (registers[me->id].changed[word + i])
        fault("a wgmma on accumulators that were written after the last wgmma_fence");
    row_at(me, sums, columns / 4).flying++;
  }
  meet_warpgroup("wgmma", line, &mine, [&](Thread* group) {
    for (int t = 0; t < 128; t++)
      if (const Shape& its = ((ProductOperands*)group[t].operands)->shape; its.a != a || its.b != b)
        fault("divergent wgmma: thread %d has other descriptors", group[t].id);
    start(mine.shape, group);
  });
}

void wgmma_fence(int line) {
  watching_registers = registers[me->id].fenced = true;
  registers[me->id].changed.reset();
  meet_warpgroup("wgmma_fence", line, nullptr, [](Thread*) {});
}

void wgmma_commit(int line) {
  meet_warpgroup("wgmma_commit", line, nullptr,
                 [](Thread* group) { products[group->id / 128].groups++; });
}

void wgmma_wait(int pending, int line) {
  meet_warpgroup("wgmma_wait", line, nullptr, [=](Thread* group) {
    Products& ours = products[group->id / 128];
    for (; !ours.flying.empty() && ours.flying[0].group < ours.groups - pending;
         ours.flying.pop_front())
      finish(ours.flying[0], group);
  });
}

}  // namespace emulator
