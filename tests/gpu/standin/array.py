"""The stand-in's array: NumPy does the arithmetic, under CuPy's rules."""

import functools
import inspect
import re
from types import SimpleNamespace

import cupy
import numpy as np

from tests.gpu.standin.card import Device

_DLPACK_CUDA = 2
_IN_PLACE = {"fill", "sort", "partition", "put", "copyto", "fill_diagonal"}
_KEEP_THEIR_ORDER = {"astype", "copy", "asfortranarray"}
_SIZED_BY_CONTENTS = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "compress"}


class ndarray:
    """Like ``cupy.ndarray``, this is no NumPy array and never turns into one unasked."""

    __slots__ = ("__weakref__", "_block", "_values", "base")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values, block):
        self._values, self._block = values, block
        self.base = block  # Like CuPy's, it lives for as long as any view does.

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    nbytes = property(lambda self: self._values.nbytes)
    itemsize = property(lambda self: self._values.itemsize)
    strides = property(lambda self: self._values.strides)
    T = property(lambda self: self.transpose())
    real = property(lambda self: self._card.xp.real(self))
    imag = property(lambda self: self._card.xp.imag(self))
    device = property(lambda self: Device(self._card, self._block.device))
    data = property(lambda self: SimpleNamespace(ptr=self._values.ctypes.data))
    _card = property(lambda self: self._block.card)
    _c_contiguous = property(lambda self: self._values.flags.c_contiguous)
    _index_32_bits = property(lambda self: self._block.values.nbytes <= 2**31)

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def __getattr__(self, name):
        """The methods that both libraries have, with only the parameters of CuPy's."""
        ours, theirs = (getattr(kind, name, None) for kind in (np.ndarray, cupy.ndarray))
        if name.startswith("_") or not (callable(ours) and callable(theirs)):
            raise AttributeError(f"the stand-in's arrays have no attribute {name!r}")

        def method(*arguments, **keywords):
            signature(theirs).bind(self, *arguments, **keywords)
            if name in ("item", "tolist", "tobytes"):
                return ours(self.get(), *arguments, **keywords)
            if name == "dot":
                return self._card.xp.dot(self, *arguments, **keywords)
            return apply(self._card, name, ours, (self, *arguments), keywords)

        return method

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is not None and (out.dtype != self.dtype or out.shape != self.shape):
            raise TypeError("out differs from the array in type or shape")
        if out is None:
            by_columns = order == "F" or (order == "A" and self._values.flags.fnc)
            out = np.empty(self.shape, self.dtype, "F" if by_columns else "C")
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        stream, source = self._transfer_stream(stream), self
        by_rows = out.flags.c_contiguous and self._c_contiguous
        if not (by_rows or (out.flags.f_contiguous and self.flags.f_contiguous)):
            with self.device, stream:
                source = self.copy("C" if out.flags.c_contiguous else "F")
        self._card.download(self.nbytes, source, out, stream, blocking)
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"only a numpy.ndarray of type {self.dtype} can be set to this array")
        if arr.shape != self.shape:
            raise ValueError(f"shape mismatch: {self.shape} and {arr.shape}")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("cannot set a non-contiguous array")
        laid_out = np.asarray(arr, order="C" if self._c_contiguous else "F")
        self._card.upload(laid_out, self, self._transfer_stream(stream))

    def _transfer_stream(self, stream):
        """CuPy takes the current stream before it changes to the array's device."""
        stream = stream or self._card.stream()
        with self.device:
            return stream if stream.ptr else self._card.default_stream()

    def __getitem__(self, key):
        key, gathers = self._key(key)
        if gathers:
            return apply(self._card, "take", lambda values: values[key], (self,), {})
        return ndarray(self._values[key], self._block)

    def __setitem__(self, key, value):
        if not (isinstance(value, ndarray) or np.isscalar(value)):
            raise ValueError(f"a non-scalar {type(value).__name__} cannot be used for fill")
        key, gathers = self._key(key)
        source = value._values.__array_interface__ if isinstance(value, ndarray) else None
        if not gathers and source == self._values[key].__array_interface__:
            return  # After `a[i] += b`, Python stores the view into itself.
        target, key = (self, key) if gathers else (ndarray(self._values[key], self._block), ...)
        apply(self._card, "put", lambda old, new: old.__setitem__(key, new), (target, value), {})

    def _key(self, key):
        """An index for NumPy that never gives a scalar, and whether it has arrays in it."""
        parts = []
        for part in key if isinstance(key, tuple) else (key,):
            if isinstance(part, list | np.ndarray):
                part = self._card.xp.asarray(part)
            if isinstance(part, ndarray):
                self._card.queue("an index", reads=[part])
                part = part._values
                if part.dtype == bool:
                    self._card.download(8)  # The number of true elements.
            parts.append(part)
        gathers = any(isinstance(part, np.ndarray) for part in parts)
        ellipsis = () if any(part is ... for part in parts) else (...,)
        return (*parts, *ellipsis), gathers

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return f"stand-in {self._values!r}"

    def __matmul__(self, other):
        return self._card.xp.matmul(self, other)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("implicit conversion to a NumPy array is not allowed; use .get()")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if method != "__call__":
            return NotImplemented
        # NumPy turns its scalars into arrays before it compares them.
        inputs = [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs]
        return getattr(self._card.xp, ufunc.__name__)(*inputs, **keywords)

    def __array_function__(self, function, types, arguments, keywords):
        path = [*function.__module__.split(".")[1:], function.__name__]
        try:
            ours = functools.reduce(getattr, path, self._card.xp)
        except AttributeError:
            return NotImplemented
        return NotImplemented if ours is function else ours(*arguments, **keywords)

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self._block.device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream != -1:
            self._card.default_stream()
            consumer = self._card.timeline.find(self._card.current.device, stream)
            consumer.wait_event(self._card.stream().record())
        return Capsule(self)

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "stream": self._card.stream().ptr or 1}


class Capsule:
    """What DLPack hands over. Only the stand-in's ``from_dlpack`` can open it."""

    def __init__(self, array):
        self.array = array


def _add_operators():
    def operator(ufunc, operands, in_place=False):
        def method(self, *other):
            out = {"out": self} if in_place else {}
            return getattr(self._card.xp, ufunc)(*(self, *other)[operands], **out)

        return method

    as_given, swapped = slice(None), slice(None, None, -1)
    arithmetic = {
        "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide",
        "floordiv": "floor_divide", "mod": "remainder", "pow": "power", "and": "bitwise_and",
        "or": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
    }  # fmt: skip
    others = {
        "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
        "ne": "not_equal", "neg": "negative", "abs": "absolute", "invert": "invert",
    }  # fmt: skip
    for name, ufunc in (arithmetic | others).items():
        setattr(ndarray, f"__{name}__", operator(ufunc, as_given))
    for name, ufunc in arithmetic.items():
        setattr(ndarray, f"__r{name}__", operator(ufunc, swapped))
        setattr(ndarray, f"__i{name}__", operator(ufunc, as_given, in_place=True))


_add_operators()


def allocate(card, values):
    """Take `values`, which nothing else refers to, as a new array on the current device."""
    if values.dtype.char not in "?bBhHiIlLqQefdFD" or not values.dtype.isnative:
        raise ValueError(f"unsupported dtype {values.dtype}")
    return ndarray(values, card.claim(values.nbytes, values))


def apply(card, name, function, arguments, keywords):
    """Call a NumPy function on device arrays, and put what it returns on the device."""
    operands = []
    plain = _unwrapped(arguments, operands)
    named = {key: _unwrapped(item, operands) for key, item in keywords.items()}
    with np.errstate(all="ignore"):  # A GPU raises no floating-point flags.
        returned = function(*plain, **named)
    # NumPy lays a result out like its operands, and CuPy in C order.
    result = _wrapped(card, returned, operands, "K" if name in _KEEP_THEIR_ORDER else "C")
    blocks = {item._block for item in _arrays(result)}
    fresh = blocks - {operand._block for operand in operands}
    if fresh or name in _IN_PLACE or keywords.get("out") is not None:
        if name != "copy":  # Which is how an array moves between GPUs.
            check_device(card, name, operands)
        written = _arrays(result) or operands[:1]
        card.work(name, operands, written)
    if name in _SIZED_BY_CONTENTS:
        card.download(8)
    return result


def _unwrapped(item, operands):
    if isinstance(item, np.ndarray):
        raise TypeError("unsupported type numpy.ndarray; send it to the device first")
    if isinstance(item, ndarray):
        operands.append(item)
        return item._values
    if type(item) in (list, tuple):
        return type(item)(_unwrapped(part, operands) for part in item)
    return item


def _wrapped(card, item, operands, order):
    if isinstance(item, tuple | list):
        return tuple(_wrapped(card, part, operands, order) for part in item)
    if not isinstance(item, np.ndarray | np.generic):
        return item
    for operand in operands:
        if item is operand._values:
            return operand
    for operand in operands:
        if np.may_share_memory(item, operand._values):
            return ndarray(item, operand._block)
    return allocate(card, np.asarray(item, order=order))


def _arrays(result):
    items = result if isinstance(result, tuple) else (result,)
    return [item for item in items if isinstance(item, ndarray)]


def check_device(card, name, arrays):
    for array in arrays:
        if array._block.device != card.current.device:
            raise ValueError(
                f"{name}: an array is on device {array._block.device}, "
                f"but the current device is {card.current.device}"
            )


@functools.cache
def signature(function):
    """The parameters of one of CuPy's functions; Cython keeps them in the docstring."""
    try:
        return inspect.signature(function)
    except ValueError:
        listed = re.match(r"\s*[\w.]+\((.*)\)", function.__doc__)[1]
        untyped = re.sub(r"\w+ (?=\w)", "", listed)
        return inspect.signature(eval(f"lambda {untyped}: None"))
