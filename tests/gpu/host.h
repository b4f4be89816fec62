// Enough of CUDA for g++ to build a kernel's text, with a check of every index.
// There are no barriers, shuffles or shared memory: a kernel that uses them does not build.
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#ifdef __SSE__
#define FLUSH_DENORMALS 0x8040
#endif

#define __global__
#define __device__
#define __forceinline__ inline
#define CUDART_INF_F __builtin_inff()
#define CUDART_INF __builtin_inf()

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static char fault[160];

template <class T>
__attribute__((noinline, cold)) static T& outside(long long index, int axis, long long size) {
  static T spare;
  if (!fault[0])
    snprintf(fault, sizeof fault, "index %lld is outside axis %d of size %lld (block %u, thread %u)",
             index, axis, size, blockIdx.x, threadIdx.x);
  return spare;
}
#define CHECK_INDEX(index, axis, size) \
  if ((long long)(index) < 0 || (long long)(index) >= size) return outside<T>(index, axis, size);

template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }

// Threads run one after another, so every update is atomic.
#define ATOMIC(name, result)                                  \
  template <class T, class V> T name(T* place, V operand) {   \
    T old = *place, value = operand;                          \
    *place = result;                                          \
    return old;                                               \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicExch, value)
ATOMIC(atomicMin, min(old, value))
ATOMIC(atomicMax, max(old, value))
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)

template <class... T> struct List;
template <class Kernel, class... Done>
void call(List<>*, Kernel kernel, void**, Done... done) { kernel(done...); }
template <class T, class... Rest, class Kernel, class... Done>
void call(List<T, Rest...>*, Kernel kernel, void** arguments, Done... done) {
  call((List<Rest...>*)0, kernel, arguments + 1, done..., *static_cast<T*>(*arguments));
}

// Runs each thread of each block to its end, and returns the first fault or an empty text.
template <class... Parameters>
const char* play(void (*kernel)(Parameters...), void** arguments, unsigned groups,
                 unsigned depth, unsigned threads, bool backwards) {
#ifdef FLUSH_DENORMALS  // CuPy compiles with -ftz=true.
  unsigned modes = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(modes | FLUSH_DENORMALS);
#endif
  fault[0] = 0;
  unsigned blocks = groups * depth;
  gridDim = {groups, depth, 1};
  blockDim = {threads, 1, 1};
  for (unsigned block = 0; block < blocks && !fault[0]; ++block) {
    for (unsigned thread = 0; thread < threads; ++thread) {
      unsigned place = backwards ? blocks - 1 - block : block;
      blockIdx = {place / depth, place % depth, 0};
      threadIdx = {backwards ? threads - 1 - thread : thread, 0, 0};
      call((List<Parameters...>*)0, kernel, arguments);
    }
  }
#ifdef FLUSH_DENORMALS
  __builtin_ia32_ldmxcsr(modes);
#endif
  return fault;
}
