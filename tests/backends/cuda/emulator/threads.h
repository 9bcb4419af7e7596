// A block's threads as fibers, the places where they meet, and how a fault ends a launch.

namespace emulator {

constexpr int MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;

#if defined(__x86_64__) && defined(__ELF__) && !defined(USE_UCONTEXT)
// swapcontext makes a system call, which would be most of the time that a shuffle takes.
struct Context {
  void* stack_pointer;
};
extern "C" [[gnu::visibility("hidden")]] void switch_context(Context* from, Context* to);
asm(R"(.pushsection .text
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
.popsection)");

static void make_context(Context& context, char* stack, size_t bytes, void (*entry)()) {
  void** top = (void**)(stack + bytes);
  top[-1] = nullptr;
  top[-2] = (void*)entry;
  context.stack_pointer = top - 8;
}
#else
typedef ucontext_t Context;
static void switch_context(Context* from, Context* to) { swapcontext(from, to); }

static void make_context(Context& context, char* stack, size_t bytes, void (*entry)()) {
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = bytes;
  makecontext(&context, entry, 0);
}
#endif

struct Thread {
  Context context;
  char* stack;
  int id, line;         // the line of its latest call to the runtime
  const char* waiting;  // in which wrapper
  void* operands;       // of the instruction where it waits for others
  bool done;
};

// Threads that carry out an instruction together.
struct Meeting {
  int arrived;
  Thread* first;
};

// The launch and its result, as Python sees them.
struct Buffer {
  const char* address;
  i64 bytes, number;
};
struct Launch {
  void (*kernel)(const TensorMap*, void* const*);
  i64 blocks, threads, shared_bytes;
  const TensorMap* maps;
  void* const* pointers;
  const Buffer* buffers;
  i64 buffer_count;
};
struct Report {
  i64 block, thread, line;
  u64 code_offset;  // in the kernel's library, in place of a line, for a plain access
  char cause[512];
};

static Launch launch;
static Report* report;
static sigjmp_buf abandon;
static const void* library;  // where the kernel's is loaded
static const void* site;     // in the kernel, during a sanitizer's hook

static u32 block;
static Thread threads[MOST_THREADS], *me;
static Context scheduler;
static std::vector<Thread*> runnable;
static Meeting whole_block, warps[MOST_THREADS / 32], warpgroups[MOST_THREADS / 128];

[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] static void fault(const char* format, ...) {
  *report = {block, me->id, me->line, site ? (u64)site - (u64)library - 1 : 0};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(report->cause, sizeof report->cause, format, arguments);
  va_end(arguments);
  siglongjmp(abandon, 1);
}

static void enter(int line) {
  me->line = line;
  site = nullptr;
}

static void sleep_in(const char* wrapper) {
  me->waiting = wrapper;
  switch_context(&me->context, &scheduler);
}

static void wake(Thread& thread) {
  thread.waiting = nullptr;
  runnable.push_back(&thread);
}

// Waits for the rest of an aligned group of `size` threads. The last to come runs `act(first)`.
template <class Act>
static void meet(Meeting& meeting, int size, const char* wrapper, int line, void* operands,
                 Act act) {
  enter(line);
  Thread* group = threads + me->id / size * size;
  if (group->id + size > launch.threads)
    fault("%s needs %d threads, and the block ends after %lld of them", wrapper, size,
          launch.threads - group->id);
  me->operands = operands;
  if (meeting.arrived++ == 0)
    meeting.first = me;
  else if (Thread* first = meeting.first; first->line != line || strcmp(first->waiting, wrapper))
    fault("divergent %s: thread %d is in the %s of line %d", wrapper, first->id, first->waiting,
          first->line);
  if (meeting.arrived < size) return sleep_in(wrapper);
  meeting.arrived = 0;
  Thread* last = me;
  act(group);
  me = last;
  for (Thread* thread = group; thread < group + size; thread++)
    if (thread != me) wake(*thread);
}

template <class Act>
static void meet_warp(const char* wrapper, int line, void* operands, Act act) {
  meet(warps[me->id / 32], 32, wrapper, line, operands, act);
}

template <class Act>
static void meet_warpgroup(const char* wrapper, int line, void* operands, Act act) {
  meet(warpgroups[me->id / 128], 128, wrapper, line, operands, act);
}

Index thread_index() { return {(u32)me->id}; }
Index block_index() { return {block}; }

void overrun_registers(int line) {
  enter(line);
  fault("a wrapper runs out of the bounds of a local array");
}

}  // namespace emulator
