// Takes the place of the prelude's arrays in a kernel's body, and checks each use of an element.
// host.py marks the stores. One that it missed would not build, since a plain element is constant.
template <class T, int ndim, bool contiguous, bool narrow>
struct Checked : CArray<T, ndim, contiguous, narrow> {
  using Plain = CArray<T, ndim, contiguous, narrow>;
  using Plain::Plain;

  // Only shared memory reaches a body as a plain array.
  Checked(const Plain& shared) : Plain(shared) {
    player::share(this->data, this->count * sizeof(T), sizeof(T));
  }

  template <int axis = 0, class Tuple> void check(const Tuple& at) const {
    if constexpr (axis < ndim) {
      long long index = at.first, size = this->extent[axis];
      if (index < 0 || index >= size)
        player::fail("index %lld is outside axis %d of size %lld", index, axis, size);
      check<axis + 1>(at.rest);
    }
  }
  template <class Tuple>
  __attribute__((noinline, flatten)) T& element(Tuple at, player::Access access) const {
    check(at);
    T& found = Plain::_indexing(at);
    player::note(&found, access);
    return found;
  }

  template <class Element> struct Use {
    const Checked& array;
    player::Access access;
    template <class Tuple> Element& _indexing(Tuple at) const { return array.element(at, access); }
    template <class I> Element& operator[](I i) const { return _indexing(STD::make_tuple(i)); }
  };
  Use<T> marked(player::Access access) const { return {*this, access}; }
  template <class Tuple> const T& _indexing(Tuple at) const { return element(at, player::READ); }
  template <class I> const T& operator[](I i) const { return _indexing(STD::make_tuple(i)); }
};
#define CArray Checked
