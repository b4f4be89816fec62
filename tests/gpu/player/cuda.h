// Enough of CUDA for g++ to build a kernel's text.
#include <math.h>

#define __global__
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __syncthreads() player::barrier(__COUNTER__)
#define __shfl_sync(mask, value, source) shuffled(__COUNTER__, mask, value, source)

template <class To, class From> inline To reinterpreted(From value) {
  To result = 0;
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}
#define __float_as_int reinterpreted<int, float>
#define __int_as_float reinterpreted<float, int>
#define __double_as_longlong reinterpreted<long long, double>
#define __longlong_as_double reinterpreted<double, long long>

template <class T> T shuffled(int place, unsigned mask, T value, int source) {
  auto bits = reinterpreted<unsigned long long>(value);
  return reinterpreted<T>(player::shuffle(place, mask, bits, source));
}

inline float __fdividef(float a, float b) { return a / b; }
template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }

// No other thread runs during an update.
template <class T, class V> T atomicAdd(T* place, V value) {
  T old = *place;
  *place = old + T(value);
  return old;
}

template <class... T> struct List;
template <class Kernel, class... Done>
void call(List<>*, Kernel kernel, void**, Done... done) { kernel(done...); }
template <class T, class... Rest, class Kernel, class... Done>
void call(List<T, Rest...>*, Kernel kernel, void** arguments, Done... done) {
  call((List<Rest...>*)0, kernel, arguments + 1, done..., *static_cast<T*>(*arguments));
}
template <class... Parameters> void call(void (*kernel)(Parameters...), void** arguments) {
  call((List<Parameters...>*)0, kernel, arguments);
}
