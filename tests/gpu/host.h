// Enough of CUDA and of CuPy's headers for g++ to build what cupyx.jit generates.
// There are no barriers, shuffles or shared memory: a kernel that uses them does not build.
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#ifdef __SSE__
#define FLUSH_DENORMALS 0x8040
#endif

#define __global__
#define __device__ static inline
#define CUDART_INF_F __builtin_inff()
#define CUDART_INF __builtin_inf()

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static char fault[160];

// The standard <tuple> would double the time of a build.
namespace STD {
template <class... T> struct tuple {};
template <class T, class... Rest> struct tuple<T, Rest...> { T first; tuple<Rest...> rest; };
template <class A, class B> using pair = tuple<A, B>;
inline tuple<> make_tuple() { return {}; }
template <class T, class... Rest> tuple<T, Rest...> make_tuple(T first, Rest... rest) {
  return {first, make_tuple(rest...)};
}
template <class A, class B> pair<A, B> make_pair(A a, B b) { return make_tuple(a, b); }
template <int i, class Tuple> auto get(const Tuple& items) {
  if constexpr (i == 0) return items.first;
  else return get<i - 1>(items.rest);
}
}  // namespace STD

// Laid out as CuPy passes an array to a kernel.
template <class T, int ndim, bool contiguous, bool narrow_indices> struct CArray {
  char* data_;
  ptrdiff_t size_, shape_[ndim], strides_[ndim];

  ptrdiff_t size() const { return size_; }
  const ptrdiff_t* shape() const { return shape_; }
  template <int axis = 0, class... Done> auto get_shape(Done... done) const {
    if constexpr (axis == ndim) return STD::make_tuple(done...);
    else return get_shape<axis + 1>(done..., shape_[axis]);
  }
  T& operator[](ptrdiff_t index) const { return _indexing(STD::make_tuple(index)); }
  template <int axis = 0, class Tuple> T& _indexing(const Tuple& at, ptrdiff_t offset = 0) const {
    if constexpr (axis == ndim) {
      return *reinterpret_cast<T*>(data_ + offset);
    } else {
      ptrdiff_t index = at.first;
      if (index < 0 || index >= shape_[axis]) return outside(index, axis, shape_[axis]);
      return _indexing<axis + 1>(at.rest, offset + index * strides_[axis]);
    }
  }
  __attribute__((noinline, cold)) static T& outside(ptrdiff_t index, int axis, ptrdiff_t size) {
    static T spare;
    if (!fault[0])
      snprintf(fault, sizeof fault, "index %td is outside axis %d of size %td (block %u, thread %u)",
               index, axis, size, blockIdx.x, threadIdx.x);
    return spare;
  }
};

template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }
template <class A, class B> auto _floor_divide(A a, B b) {
  using T = decltype(a / b);
  if constexpr (T(0.5) != 0) return T(floor(a / b));
  else return b == 0 ? T(0) : T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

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

template <class Kernel, class... Done>
void call(STD::tuple<>*, Kernel kernel, void**, Done... done) { kernel(done...); }
template <class T, class... Rest, class Kernel, class... Done>
void call(STD::tuple<T, Rest...>*, Kernel kernel, void** arguments, Done... done) {
  call((STD::tuple<Rest...>*)0, kernel, arguments + 1, done..., *static_cast<T*>(*arguments));
}

// Runs each thread of each block to its end, and returns the first fault or an empty text.
template <class... Parameters>
const char* play(void (*kernel)(Parameters...), void** arguments, unsigned blocks,
                 unsigned threads, bool backwards) {
#ifdef FLUSH_DENORMALS  // CuPy compiles with -ftz=true.
  unsigned modes = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(modes | FLUSH_DENORMALS);
#endif
  fault[0] = 0;
  gridDim = {blocks, 1, 1};
  blockDim = {threads, 1, 1};
  for (unsigned block = 0; block < blocks && !fault[0]; ++block) {
    for (unsigned thread = 0; thread < threads; ++thread) {
      blockIdx = {backwards ? blocks - 1 - block : block, 0, 0};
      threadIdx = {backwards ? threads - 1 - thread : thread, 0, 0};
      call((STD::tuple<Parameters...>*)0, kernel, arguments);
    }
  }
#ifdef FLUSH_DENORMALS
  __builtin_ia32_ldmxcsr(modes);
#endif
  return fault;
}
