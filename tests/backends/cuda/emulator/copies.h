// Asynchronous copies. Each lands only when a thread waits for it, which is as late as allowed.

namespace emulator {

struct Copy {
  i64 offset;
  const void* source;  // none for zeros
  int bytes, group;
};
struct Copies {
  std::vector<Copy> flying;
  int groups;
};
static Copies copies[MOST_THREADS];

struct Box {
  i64 offset;
  TensorMap map;
  int column, row;
};
struct Barrier {
  i64 offset;
  int count, missing;  // arrivals
  i64 bytes;           // expected, less those that have been started
  u32 phase;
  std::vector<Box> flying;
  std::vector<Thread*> sleepers;
  int maker;
  u32 maker_fences;            // of either kind, when it was made
  u32 landing, landing_epoch;  // of the latest phase to end
};
static std::deque<Barrier> barriers;
static u32 init_fences[MOST_THREADS];

static void reset_copies() {
  for (int id = 0; id < launch.threads; id++) copies[id].flying.clear();
  barriers.clear();
}

static void check_copies_landed() {
  for (const Barrier& barrier : barriers)
    if (!barrier.flying.empty())
      fault("the block ends with a tensor_copy in flight, to shared byte %lld",
            barrier.flying[0].offset);
}

void copy_async(void* destination, const void* global, int bytes, bool valid, int line) {
  enter(line);
  i64 offset = shared_offset(destination, bytes, bytes, "a copy_async");
  if (valid) check_global(global, bytes, false, "a copy_async");
  check_overwrite(offset, bytes, "a copy_async");
  set_state(offset, bytes, COPY_IN_FLIGHT);
  Copies& mine = copies[me->id];
  mine.flying.push_back({offset, valid ? global : nullptr, bytes, mine.groups});
}

void copy_commit() { copies[me->id].groups++; }

void copy_wait(int pending, int line) {
  enter(line);
  Copies& mine = copies[me->id];
  auto copy = mine.flying.begin();
  for (; copy != mine.flying.end() && copy->group < mine.groups - pending; copy++) {
    const char zeros[16] = {};
    memcpy(shared + copy->offset, copy->source ? copy->source : zeros, copy->bytes);
    note_write(copy->offset, copy->bytes, me->id, fences[me->id]);
  }
  mine.flying.erase(mine.flying.begin(), copy);
}

// The 128-byte swizzle: the 16-byte chunks of a row are permuted by its number among 8.
static i64 swizzled(i64 offset) { return offset ^ (offset >> 3 & 0x70); }

static void land(const Box& box) {
  for (i64 r = 0; r < box.map.box_rows; r++)
    for (i64 c = 0; c < 64; c += 8) {
      i64 row = box.row + r, column = box.column + c;
      char* to = shared + swizzled(box.offset + r * 128 + c * 2);
      // Both the corner and the width are multiples of 8, so a chunk is all in or all out.
      if (0 <= row && row < box.map.rows && 0 <= column && column < box.map.columns)
        memcpy(to, box.map.address + (row * box.map.columns + column) * 2, 16);
      else
        memset(to, 0, 16);
    }
  note_write(box.offset, box.map.box_rows * 128, ACCELERATOR, landings.size() - 1);
}

static Barrier* find_barrier(i64 offset) {
  for (Barrier& barrier : barriers)
    if (barrier.offset == offset) return &barrier;
  return nullptr;
}

static Barrier& use_barrier(u64* address, const char* what) {
  i64 offset = shared_offset(address, 8, 8, what);
  for (i64 at = offset; at < offset + 8; at++) {
    if (cells[at].state != BARRIER)
      fault("%s at shared byte %lld, where no barrier is initialised", what, offset);
    check_written(at, me->id, me->id, 1, what);
    note_read(at, me->id);
  }
  return *find_barrier(offset);
}

static bool try_to_end_phase(Barrier& barrier) {
  if (barrier.missing || barrier.bytes > 0) return false;
  if (barrier.bytes < 0)
    fault("the barrier at shared byte %lld gets %lld more bytes than it expects", barrier.offset,
          -barrier.bytes);
  barrier.landing = landings.size();
  barrier.landing_epoch = epoch;
  landings.emplace_back();
  for (const Box& box : barrier.flying) land(box);
  barrier.flying.clear();
  barrier.missing = barrier.count;
  barrier.phase++;
  return true;
}

static void wake_sleepers(Barrier& barrier) {
  for (Thread* thread : barrier.sleepers) wake(*thread);
  barrier.sleepers.clear();
}

void barrier_init(u64* address, u32 count, int line) {
  enter(line);
  i64 offset = shared_offset(address, 8, 8, "a barrier_init");
  if (count < 1 || count >= 1 << 20) fault("a barrier cannot count %u arrivals", count);
  check_overwrite(offset, 8, "a barrier_init");
  note_write(offset, 8, me->id, fences[me->id]);
  set_state(offset, 8, BARRIER);
  Barrier* barrier = find_barrier(offset);
  if (!barrier) barrier = &barriers.emplace_back();
  if (!barrier->flying.empty()) fault("a barrier_init while its tensor_copy is in flight");
  *barrier = {offset, (int)count, (int)count};
  barrier->maker = me->id;
  barrier->maker_fences = fences[me->id] + init_fences[me->id];
}

void barrier_init_fence() { init_fences[me->id]++; }

void barrier_expect(u64* address, u32 bytes, int line) {
  enter(line);
  Barrier& barrier = use_barrier(address, "a barrier_expect");
  if (bytes >= 1 << 20) fault("a barrier cannot expect %u bytes", bytes);
  if (!barrier.missing && !(barrier.flying.empty() && try_to_end_phase(barrier)))
    fault("a barrier_expect at shared byte %lld, whose last phase nobody has waited for",
          barrier.offset);
  barrier.missing--;
  barrier.bytes += bytes;
  wake_sleepers(barrier);
}

void barrier_wait(u64* address, u32 parity, int line) {
  enter(line);
  Barrier& barrier = use_barrier(address, "a barrier_wait");
  if (parity > 1) fault("a barrier_wait with a parity of %u", parity);
  while (barrier.phase % 2 == parity && !try_to_end_phase(barrier)) {
    barrier.sleepers.push_back(me);
    sleep_in("barrier_wait");
    enter(line);
  }
  if (barrier.landing_epoch == epoch) landings[barrier.landing][me->id] = true;
}

void tensor_copy(void* destination, const TensorMap* map, int column, int row, u64* address,
                 int line) {
  enter(line);
  Barrier& barrier = use_barrier(address, "a tensor_copy's barrier");
  if (barrier.maker_fences == fences[barrier.maker] + init_fences[barrier.maker])
    fault("a tensor_copy on a barrier that was made with no barrier_init_fence");
  if (!map->rows) fault("a tensor_copy from an empty matrix");
  if (column % 8) fault("a tensor_copy from column %d is misaligned: it needs 16 bytes", column);
  i64 bytes = map->box_rows * 128;
  i64 offset = shared_offset(destination, bytes, 1024, "a tensor_copy");
  check_overwrite(offset, bytes, "a tensor_copy");
  for (i64 at = offset; at < offset + bytes; at++) {
    check_settled(at, "a tensor_copy");
    check_fenced(at, "a tensor_copy");
    if (cells[at].loaded > loads_fenced)
      fault("a tensor_copy to shared byte %lld, which was read with no fence_async before the "
            "next __syncthreads", at);
  }
  set_state(offset, bytes, TENSOR_IN_FLIGHT);
  barrier.flying.push_back({offset, *map, column, row});
  barrier.bytes -= bytes;
  wake_sleepers(barrier);
}

}  // namespace emulator
