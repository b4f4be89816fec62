// Plays a launch, block after block. Threads that wait for each other run as fibres.
#include <stdarg.h>
#include <stdio.h>
#include <ucontext.h>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace player {
namespace {
constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK = 64 << 10;
constexpr unsigned FLUSH_DENORMALS = 0x8040;

// A point to jump to. swapcontext would make a system call at each shuffle.
using Point = void* [5];
enum Stop { DONE, BARRIER, SHUFFLE };
struct Fibre {
  Point point;
  Stop stop;
  int place;
  // A thread may offer its next value before the others have taken its last.
  unsigned long long offered[2];
  unsigned turn;
};

Fibre fibres[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK];
Point scheduler, launcher;
void (*kernel)(void**);
void** arguments;
char fault[256];

[[noreturn]] __attribute__((noipa)) void jump(Point to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void change(Point from, Point to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void suspend(Stop stop, int place) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.stop = stop;
  fibre.place = place;
  change(fibre.point, scheduler);
}

void run_fibre() {
  for (;;) {
    suspend(DONE, 0);
    kernel(arguments);
  }
}

__attribute__((noipa)) void start_fibre(unsigned thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = STACK;
  makecontext(&context, run_fibre, 0);
  threadIdx.x = thread;
  fibres[thread].turn = 0;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void require_same_stop(unsigned first) {
  const Fibre &one = fibres[first], &other = fibres[threadIdx.x];
  if (one.stop != other.stop || one.place != other.place)
    fail("not all threads reach a %s",
         one.stop == SHUFFLE || other.stop == SHUFFLE ? "shuffle" : "barrier");
}

// Runs a warp through its shuffles, up to a barrier or its end.
void play_warp(unsigned first) {
  do {
    for (threadIdx.x = first; threadIdx.x < first + WARP; ++threadIdx.x) {
      change(scheduler, fibres[threadIdx.x].point);
      require_same_stop(first);
    }
  } while (fibres[first].stop == SHUFFLE);
  threadIdx.x = first;
}

void play_fibres() {
  do {
    for (unsigned first = 0; first < blockDim.x; first += WARP) {
      play_warp(first);
      require_same_stop(0);
    }
    next_phase();
  } while (fibres[0].stop == BARRIER);
}

__attribute__((noipa)) void play_grid(bool cooperates) {
  if (cooperates && blockDim.x % WARP) fail("the last warp is not full");
  for (unsigned thread = 0; cooperates && thread < blockDim.x; ++thread) start_fibre(thread);
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      next_block();
      if (cooperates) play_fibres();
      else for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) kernel(arguments);
    }
  }
}
}  // namespace

void fail(const char* message, ...) {
  va_list values;
  va_start(values, message);
  int used = vsnprintf(fault, sizeof fault, message, values);
  va_end(values);
  snprintf(fault + used, sizeof fault - used, " (block %u, thread %u)", blockIdx.x, threadIdx.x);
  jump(launcher);
}

void barrier(int place) { suspend(BARRIER, place); }

unsigned long long shuffle(int place, unsigned mask, unsigned long long value, int source) {
  if (mask != ~0u) fail("only shuffles of a whole warp are played");
  unsigned thread = threadIdx.x, turn = fibres[thread].turn ^= 1;
  fibres[thread].offered[turn] = value;
  suspend(SHUFFLE, place);
  return fibres[thread / WARP * WARP + unsigned(source) % WARP].offered[turn];
}

// Returns the first fault, or an empty text.
extern "C" const char* play(void (*entry)(void**), void** values, unsigned groups, unsigned depth,
                            unsigned threads, int cooperates, const size_t (*watched)[4], int count) {
#ifdef __SSE__  // CuPy compiles with -ftz=true.
  unsigned modes = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(modes | FLUSH_DENORMALS);
#endif
  kernel = entry;
  arguments = values;
  gridDim = {groups, depth, 1};
  blockDim = {threads, 1, 1};
  fault[0] = 0;
  if (!__builtin_setjmp(launcher)) {
    start_watching(watched, count);
    play_grid(cooperates);
  }
  stop_watching();
#ifdef __SSE__
  __builtin_ia32_ldmxcsr(modes);
#endif
  return fault;
}

// g++ calls these where the arithmetic of integers is undefined, in CUDA as in C++.
#define UNDEFINED(name, what) \
  extern "C" void __ubsan_handle_##name##_abort() { fail(what); }
UNDEFINED(add_overflow, "a sum overflows its integer type")
UNDEFINED(sub_overflow, "a difference overflows its integer type")
UNDEFINED(mul_overflow, "a product overflows its integer type")
UNDEFINED(negate_overflow, "a negation overflows its integer type")
UNDEFINED(divrem_overflow, "an integer is divided by zero")
UNDEFINED(shift_out_of_bounds, "a shift is wider than its integer type")
}  // namespace player
