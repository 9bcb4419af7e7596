// Runs a launch, block by block. Kernels are compiled with g++'s thread and undefined-behaviour
// sanitizers, and linked to the hooks here in place of those sanitizers' libraries.
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <bitset>
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

#include "interface.h"
// In this order: each part uses those before it.
#include "threads.h"
#include "memory.h"
#include "copies.h"
#include "warps.h"
#include "warpgroups.h"

namespace emulator {

static const void* library_of(const void* address) {
  Dl_info info;
  return dladdr(address, &info) ? info.dli_fbase : nullptr;
}

[[gnu::always_inline]] static inline void hook(const void* address, size_t bytes, bool writes) {
  if ((u64)address - (u64)me->stack < STACK_BYTES) {
    if (!watching_registers) return;
    site = __builtin_return_address(0);
    for (size_t i = 0; i < bytes; i += 4) check_register((const char*)address + i, writes);
    return;
  }
  site = __builtin_return_address(0);
  if (!writes && !is_shared(address) && !holder(address, bytes) && library_of(address) == library)
    return;  // a constant table
  check_access(address, bytes, writes);
}

static void thread_entry() {
  launch.kernel(launch.maps, launch.pointers);
  me->done = true;
  sleep_in("the kernel's end");
}

static void check_all_done() {
  for (me = threads; me < threads + launch.threads; me++) {
    if (me->done) continue;
    for (Thread* other = threads; other < threads + launch.threads; other++)
      if (other->line != me->line || strcmp(other->waiting, me->waiting))
        fault("deadlock or divergence in %s: thread %d %s %s", me->waiting, other->id,
              other->done ? "is at" : "waits in another place, a", other->waiting);
    fault("deadlock: every thread waits in %s", me->waiting);
  }
  me = threads;
}

static void run_block() {
  reset_memory();
  reset_copies();
  reset_products();
  whole_block = {};
  memset(warps, 0, sizeof warps);
  memset(warpgroups, 0, sizeof warpgroups);
  runnable.clear();
  for (Thread* thread = threads; thread < threads + launch.threads; thread++) {
    thread->done = false;
    thread->line = 0;
    // Staggered, so that the tops of the stacks do not all fall in one set of the cache.
    make_context(thread->context, thread->stack, STACK_BYTES - thread->id % 64 * 64, thread_entry);
    wake(*thread);
  }
  while (!runnable.empty()) {
    me = runnable.back();
    runnable.pop_back();
    switch_context(&scheduler, &me->context);
  }
  site = nullptr;
  check_all_done();
  check_copies_landed();
  check_products_landed();
}

static void make_stacks() {
  for (int id = 0; id < launch.threads; id++) {
    if (threads[id].stack) continue;
    char* pages = (char*)mmap(nullptr, STACK_BYTES + 2 * GUARD_BYTES, PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE))
      fault("the host has no memory for a stack");
    threads[id].stack = pages + GUARD_BYTES;
    threads[id].id = id;
  }
}

// What the hooks cannot see, such as a stack that overflows, is a fault too.
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
static struct sigaction old_actions[4];
static stack_t old_signal_stack;

static void catch_signals() {
  static char stack[1 << 17];
  stack_t signal_stack = {};
  signal_stack.ss_sp = stack;
  signal_stack.ss_size = sizeof stack;
  sigaltstack(&signal_stack, &old_signal_stack);
  struct sigaction action = {};
  action.sa_flags = SA_ONSTACK;
  action.sa_handler = [](int number) {
    site = nullptr;
    fault("the host raised \"%s\", after this line", strsignal(number));
  };
  for (int i = 0; i < 4; i++) sigaction(SIGNALS[i], &action, old_actions + i);
}

static void release_signals() {
  for (int i = 0; i < 4; i++) sigaction(SIGNALS[i], old_actions + i, nullptr);
  sigaltstack(&old_signal_stack, nullptr);
}

// Gives 1 after a fault. One launch may run at a time.
extern "C" int emulator_launch(const Launch* given, const i64 (*map_fields)[4], int map_count,
                               Report* result) {
  static std::vector<TensorMap> maps;
  maps.clear();
  for (auto f = map_fields; f < map_fields + map_count; f++)
    maps.push_back({(const char*)(*f)[0], (*f)[1], (*f)[2], (*f)[3]});
  launch = *given;
  launch.maps = maps.data();
  report = result;
  library = library_of((const void*)launch.kernel);
  me = threads;
  catch_signals();
  if (sigsetjmp(abandon, 1)) {
    release_signals();
    return 1;
  }
  make_stacks();
  reset_users();
  // Backwards, so that a block that writes past its part is not corrected by the next.
  for (block = launch.blocks; block--;) run_block();
  release_signals();
  return 0;
}

#define SIZED_HOOKS(N)                                                                \
  extern "C" void __tsan_read##N(void* address) { hook(address, N, false); }          \
  extern "C" void __tsan_write##N(void* address) { hook(address, N, true); }          \
  extern "C" void __tsan_unaligned_read##N(void* address) { hook(address, N, false); } \
  extern "C" void __tsan_unaligned_write##N(void* address) { hook(address, N, true); }
SIZED_HOOKS(1) SIZED_HOOKS(2) SIZED_HOOKS(4) SIZED_HOOKS(8) SIZED_HOOKS(16)
extern "C" void __tsan_read_range(void* address, size_t bytes) { hook(address, bytes, false); }
extern "C" void __tsan_write_range(void* address, size_t bytes) { hook(address, bytes, true); }
extern "C" void __tsan_init() {}

#define UNDEFINED(name, cause)                        \
  extern "C" void __ubsan_handle_##name##_abort() {   \
    site = __builtin_return_address(0);               \
    fault("undefined behaviour: " cause);             \
  }
UNDEFINED(add_overflow, "a signed sum overflows")
UNDEFINED(sub_overflow, "a signed difference overflows")
UNDEFINED(mul_overflow, "a signed product overflows")
UNDEFINED(negate_overflow, "a negation overflows")
UNDEFINED(divrem_overflow, "an integer division by 0, or one that overflows")
UNDEFINED(shift_out_of_bounds, "a shift's count is out of range")
UNDEFINED(float_cast_overflow, "a float is cast to an integer type that cannot hold it")
UNDEFINED(out_of_bounds, "an index is out of the bounds of an array")

}  // namespace emulator
