// All that the text from cupyx.jit needs. CuPy's own headers take ten times as long to compile,
// and their arrays hide from the compiler that neighbouring lanes are neighbours in memory.
#define CUDART_INF_F __int_as_float(0x7f800000)
#define CUDART_INF __longlong_as_double(0x7ff0000000000000LL)

// A group is a row of blocks.
__device__ inline unsigned _lane() { return blockIdx.y * blockDim.x + threadIdx.x; }
__device__ inline unsigned _lanes() { return gridDim.y * blockDim.x; }

// A warp for each lane leaves a block few lanes. Blocks start in the order of their numbers, so
// neighbours get consecutive ones, and find the rest of each other's cache lines.
__device__ inline unsigned _block_number() { return blockIdx.y * gridDim.x + blockIdx.x; }
__device__ inline int _group_of_block() { return _block_number() / gridDim.y; }
__device__ inline int _block_in_group() { return _block_number() % gridDim.y; }
__device__ inline int _thread() { return threadIdx.x; }

namespace STD {
template <class... T> struct tuple {};
template <class T, class... Rest> struct tuple<T, Rest...> { T first; tuple<Rest...> rest; };
template <class A, class B> using pair = tuple<A, B>;
__device__ inline tuple<> make_tuple() { return {}; }
template <class T, class... Rest> __device__ tuple<T, Rest...> make_tuple(T first, Rest... rest) {
  return {first, make_tuple(rest...)};
}
template <class A, class B> __device__ pair<A, B> make_pair(A a, B b) { return make_tuple(a, b); }
template <int i, class Tuple> __device__ auto get(const Tuple& items) {
  if constexpr (i == 0) return items.first;
  else return get<i - 1>(items.rest);
}
}  // namespace STD

// How CuPy passes an array to a kernel: these fields are the size, the shape and the strides.
template <int ndim> struct Layout { void* data; long long fields[1 + 2 * ndim]; };

template <bool narrow> struct Index { using type = int; };
template <> struct Index<false> { using type = long long; };

template <class T, int ndim, bool contiguous, bool narrow> struct CArray {
  using index_t = typename Index<narrow>::type;
  T* data;
  index_t count, extent[ndim + 1], step[ndim + 1];

  __device__ CArray(T* start, const Layout<ndim>& layout) : data(start), count(layout.fields[0]) {
    for (int axis = 0; axis < ndim; ++axis) {
      extent[axis] = layout.fields[1 + axis];
      step[axis] = index_t(layout.fields[1 + ndim + axis]) / index_t(sizeof(T));
    }
    if constexpr (contiguous && ndim > 0) step[ndim - 1] = 1;
  }
  __device__ ptrdiff_t size() const { return count; }
  template <int axis = 0, class... Done> __device__ auto get_shape(Done... done) const {
    if constexpr (axis == ndim) return STD::make_tuple(done...);
    else return get_shape<axis + 1>(done..., ptrdiff_t(extent[axis]));
  }
  template <class I> __device__ T& operator[](I index) const {
    return _indexing(STD::make_tuple(index));
  }
  template <int axis = 0, class Tuple>
  __device__ T& _indexing(const Tuple& at, index_t offset = 0) const {
    if constexpr (axis == ndim) return data[offset];
    else return _indexing<axis + 1>(at.rest, offset + index_t(at.first) * step[axis]);
  }
};

// `place` tells a kernel's shared arrays apart.
template <int place, class T, int... shape> __device__ auto _shared() {
  constexpr int ndim = sizeof...(shape), count = (shape * ...);
  __shared__ T memory[count];
  Layout<ndim> layout = {memory, {count, shape...}};
  long long stride = sizeof(T);
  for (int axis = ndim - 1; axis >= 0; --axis) {
    layout.fields[1 + ndim + axis] = stride;
    stride *= layout.fields[1 + axis];
  }
  return CArray<T, ndim, true, true>(memory, layout);
}

// Turning over a negative float's other bits puts the integers in the order of the floats.
__device__ inline int _mirrored(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }
__device__ inline long long _mirrored(long long bits) {
  return bits ^ (bits >> 63 & 0x7fffffffffffffffLL);
}
__device__ inline int _to_key(float value) { return _mirrored(__float_as_int(value)); }
__device__ inline long long _to_key(double value) { return _mirrored(__double_as_longlong(value)); }
__device__ inline float _from_key(int key) { return __int_as_float(_mirrored(key)); }
__device__ inline double _from_key(long long key) { return __longlong_as_double(_mirrored(key)); }

template <class A, class B> __device__ auto _floor_divide(A a, B b) {
  using T = decltype(a / b);
  if constexpr (T(0.5) != 0) return T(floor(a / b));
  else return b == 0 ? T(0) : T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}
