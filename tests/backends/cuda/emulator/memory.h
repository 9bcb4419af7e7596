// Checks of every access: bounds, alignment, races, and in shared memory transfers in flight.
//
// An epoch is the time between two __syncthreads. Two accesses race if they are in one epoch and by
// different threads, and one writes. So a race is found whichever thread happens to run first.
// In global memory nothing orders two threads, so a launch is one epoch.

namespace emulator {

constexpr i64 MOST_SHARED_BYTES = 227 << 10;
// In place of a thread: several of them, or the tensor memory accelerator.
constexpr short SEVERAL = -1, ACCELERATOR = -2;

enum State : u8 { PLAIN, COPY_IN_FLIGHT, TENSOR_IN_FLIGHT, BARRIER };

// The history of one byte of shared memory.
struct Cell {
  u32 written, read;  // in which epoch; the first is 1
  u32 loaded;         // in which epoch a thread, and not a wgmma, last read it
  u32 stamp;          // the writer's count of proxy fences, or the accelerator's landing
  short writer, reader;
  u16 products;  // how many that are in flight read it
  State state;
};

// A margin on each side tells an overrun from a wild pointer.
alignas(1024) static char shared_with_margins[3 << 18];
static char* const shared = shared_with_margins + (1 << 18);
static Cell cells[MOST_SHARED_BYTES];
static u32 epoch;
static u32 fences[MOST_THREADS];            // how many times each has called fence_async
static u32 published_fences[MOST_THREADS];  // the same, when this epoch began
static std::bitset<MOST_THREADS> unfenced;  // who has loaded since its last fence_async
static u32 loads_fenced;                    // the latest epoch that ended with none of those
// For each barrier phase that has ended in this epoch, who has waited for it.
static std::vector<std::bitset<MOST_THREADS>> landings;

char* shared_memory() { return shared; }

static void reset_memory() {
  memset(shared, 0xff, launch.shared_bytes);  // a NaN of every float type
  memset(cells, 0, launch.shared_bytes * sizeof(Cell));
  memset(fences, 0, launch.threads * sizeof(u32));
  memset(published_fences, 0, launch.threads * sizeof(u32));
  unfenced.reset();
  loads_fenced = 0;
  landings.clear();
  epoch = 1;
}

void synchronize(int line) {
  meet(whole_block, launch.threads, "__syncthreads", line, nullptr, [](Thread*) {
    memcpy(published_fences, fences, launch.threads * sizeof(u32));
    if (unfenced.none()) loads_fenced = epoch;
    landings.clear();
    epoch++;
  });
}

void fence_async() {
  fences[me->id]++;
  unfenced[me->id] = false;
}

static bool is_shared(const void* address) {
  return (u64)address - (u64)shared_with_margins < sizeof shared_with_margins;
}

static i64 shared_offset(const void* address, i64 bytes, int alignment, const char* what) {
  i64 offset = (u64)address - (u64)shared;
  if (!is_shared(address)) fault("%s is out of bounds: it is not in shared memory", what);
  if (offset < 0 || offset + bytes > launch.shared_bytes)
    fault("%s of %lld bytes at shared byte %lld is out of bounds: there are %lld", what, bytes,
          offset, launch.shared_bytes);
  if (offset % alignment)
    fault("%s at shared byte %lld is misaligned: it needs %d", what, offset, alignment);
  return offset;
}

static const char* name_of(short who) {
  static char text[16];
  snprintf(text, sizeof text, "thread %d", who);
  return who == SEVERAL ? "other threads" : who == ACCELERATOR ? "a tensor_copy" : text;
}

static void check_settled(i64 at, const char* what) {
  const char* holders[] = {"", "a copy_async is in flight", "a tensor_copy is in flight",
                           "there is a barrier"};
  if (cells[at].state != PLAIN)
    fault("%s of shared byte %lld, where %s", what, at, holders[cells[at].state]);
}

// The latest write must be ordered before what `who` does now, for `count` threads from `first`.
static void check_written(i64 at, short who, int first, int count, const char* what) {
  const Cell& cell = cells[at];
  if (cell.written != epoch || cell.writer == who) return;
  if (cell.writer != ACCELERATOR)
    fault("race: %s of shared byte %lld, which %s wrote with no __syncthreads between", what, at,
          name_of(cell.writer));
  // Bytes land in runs, and the same threads need asking only once for each.
  if (at % 16 && count > 1) return;
  for (int id = first; id < first + count; id++)
    if (!landings[cell.stamp][id])
      fault("race: %s of shared byte %lld, and thread %d has not waited for its tensor_copy", what,
            at, id);
}

static void check_fenced(i64 at, const char* what) {
  const Cell& cell = cells[at];
  if (!cell.written || cell.writer == ACCELERATOR) return;
  bool own = cell.written == epoch;  // or else it would have been a race
  if ((own ? fences : published_fences)[cell.writer] <= cell.stamp)
    fault("%s of shared byte %lld, which thread %d wrote with no fence_async before its "
          "__syncthreads", what, at, cell.writer);
}

static void note_read(i64 at, short who) {
  Cell& cell = cells[at];
  cell.reader = cell.read == epoch && cell.reader != who ? SEVERAL : who;
  cell.read = epoch;
}

static void note_write(i64 offset, i64 bytes, short who, u32 stamp) {
  for (Cell* cell = cells + offset; cell < cells + offset + bytes; cell++)
    *cell = {epoch, cell->read, cell->loaded, stamp, who, cell->reader, 0, PLAIN};
}

// By this thread, or by the whole of its group of `count`.
static void read_shared(i64 offset, i64 bytes, int count, const char* what) {
  short who = count == 1 ? me->id : SEVERAL;
  int first = me->id / count * count;
  for (i64 at = offset; at < offset + bytes; at++) {
    check_settled(at, what);
    check_written(at, who, first, count, what);
    note_read(at, who);
    if (count < 128) cells[at].loaded = epoch;
  }
  for (int id = first; id < first + count && count < 128; id++) unfenced[id] = true;
}

static void check_overwrite(i64 offset, i64 bytes, const char* what) {
  for (i64 at = offset; at < offset + bytes; at++) {
    const Cell& cell = cells[at];
    if (cell.state != BARRIER) check_settled(at, what);
    if (cell.products) fault("%s of shared byte %lld, which a wgmma in flight reads", what, at);
    check_written(at, me->id, me->id, 1, what);
    if (cell.read == epoch && cell.reader != me->id)
      fault("race: %s of shared byte %lld, which %s read with no __syncthreads between", what, at,
            name_of(cell.reader));
  }
}

static void set_state(i64 offset, i64 bytes, State state) {
  for (i64 at = offset; at < offset + bytes; at++) cells[at].state = state;
}

// The history of one byte of global memory: threads by their numbers in the grid, from 1.
struct Users {
  u32 writer, reader;
};
static std::vector<Users*> users;  // for each buffer

static void reset_users() {
  for (Users* old : users) free(old);
  users.clear();
  for (i64 n = 0; n < launch.buffer_count; n++)
    users.push_back((Users*)calloc(launch.buffers[n].bytes, sizeof(Users)));
}

static const Buffer* holder(const void* address, u64 bytes) {
  for (const Buffer* b = launch.buffers; b < launch.buffers + launch.buffer_count; b++)
    if (u64 offset = (u64)address - (u64)b->address;
        offset < b->bytes && offset + bytes <= b->bytes)
      return b;
  return nullptr;
}

static void note_global(const Buffer* b, i64 offset, int bytes, bool writes, const char* what) {
  const u32 who = block * launch.threads + me->id + 1;
  for (i64 at = offset; at < offset + bytes; at++) {
    Users& byte = users[b - launch.buffers][at];
    const bool written = byte.writer && byte.writer != who, read = byte.reader && byte.reader != who;
    if (written || (writes && read))
      fault("race: %s of byte %lld of buffer %lld, which another thread %s", what, at, b->number,
            written ? "writes" : "reads");
    (writes ? byte.writer : byte.reader) = read ? SEVERAL : who;
  }
}

static void check_global(const void* address, int bytes, bool writes, const char* what) {
  const Buffer* found = holder(address, bytes);
  if (found && (u64)address % bytes == 0)
    return note_global(found, (const char*)address - found->address, bytes, writes, what);
  const Buffer* nearest = nullptr;
  i64 least = 0, offset = 0;
  for (const Buffer* b = launch.buffers; b < launch.buffers + launch.buffer_count; b++) {
    i64 at = (u64)address - (u64)b->address, distance = at < 0 ? -at : at - b->bytes;
    if (!nearest || distance < least) nearest = b, least = distance, offset = at;
  }
  if (!nearest) fault("%s is out of bounds: the kernel was given no buffer", what);
  fault("%s of %d bytes at byte %lld of buffer %lld, which has %lld, is %s", what, bytes, offset,
        nearest->number, nearest->bytes, found ? "misaligned" : "out of bounds");
}

static void check_access(const void* address, int bytes, bool writes) {
  const char* what = writes ? "a write" : "a read";
  if (!is_shared(address)) return check_global(address, bytes, writes, what);
  i64 offset = shared_offset(address, bytes, bytes, what);
  if (!writes) return read_shared(offset, bytes, 1, what);
  check_overwrite(offset, bytes, what);
  note_write(offset, bytes, me->id, fences[me->id]);
}

Bits load(const void* memory, int bytes, int line) {
  enter(line);
  check_access(memory, bytes, false);
  Bits bits = {};
  memcpy(&bits, memory, bytes);
  return bits;
}

void store(void* memory, Bits bits, int bytes, int line) {
  enter(line);
  check_access(memory, bytes, true);
  memcpy(memory, &bits, bytes);
}

}  // namespace emulator
