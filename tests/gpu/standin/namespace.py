"""The stand-in's array functions: those that CuPy and NumPy both have, on CuPy's terms."""

import functools
from types import ModuleType

import cupy
import cupyx
import numpy as np

from tests.gpu.standin.array import allocate, apply, ndarray, signature
from tests.gpu.standin.streams import POISON

_FROM_NOTHING = {
    "zeros", "ones", "full", "eye", "identity", "tri", "arange", "linspace", "logspace", "indices",
    "hanning", "hamming", "blackman", "fftfreq", "rfftfreq",
}  # fmt: skip


class Namespace:
    """Stands in for the module `real`, with the functions of `host` and some of its own."""

    def __init__(self, card, real, host=None, **own):
        self._card, self._real, self._host = card, real, host
        for name, value in own.items():
            theirs = getattr(real, name)
            checked = callable(value) and not isinstance(theirs, type)
            setattr(self, name, _checked(theirs, value) if checked else value)

    def __repr__(self):
        return f"<stand-in for {getattr(self._real, '__name__', self._real)}>"

    def __getattr__(self, name):
        theirs, ours = getattr(self._real, name), getattr(self._host, name, None)
        if theirs is ours:  # Scalar types and constants.
            return theirs
        if name.startswith("_") or not callable(ours) or isinstance(ours, type | ModuleType):
            raise AttributeError(f"{self!r} does not model {name}; add it in tests/gpu/standin")
        if isinstance(theirs, cupy.ufunc):
            function = functools.partial(_elementwise, self._card, theirs, ours)
            if name in ("add", "minimum", "maximum"):
                function.at = functools.partial(_scatter, self._card, ours)
            return function
        return _checked(theirs, functools.partial(_function, self._card, name, ours))


def _checked(theirs, ours):
    def function(*arguments, **keywords):
        signature(theirs).bind(*arguments, **keywords)
        return ours(*arguments, **keywords)

    return function


def _function(card, name, function, *arguments, **keywords):
    first = next(iter((*arguments, *keywords.values())), None)
    items = first if isinstance(first, list | tuple) else [first]
    if name not in _FROM_NOTHING and not all(isinstance(item, ndarray) for item in items):
        raise TypeError(f"{name}: unsupported type {type(first).__name__}; give device arrays")
    if name in ("rfft", "rfft2", "rfftn") and first.data.ptr % (2 * first.itemsize):
        raise RuntimeError("CUFFT_INVALID_VALUE: the input is not aligned as complex numbers are")
    return apply(card, name, function, arguments, keywords)


def _elementwise(card, theirs, ours, *operands, out=None, dtype=None, casting="same_kind"):
    if len(operands) > theirs.nin:
        *operands, out = operands
    for operand in operands:
        if not (isinstance(operand, ndarray | np.number | np.bool_ | int | float | complex)):
            raise TypeError(f"{theirs.name}: unsupported type {type(operand)}")
    (out,) = out if isinstance(out, tuple) else (out,)
    if out is not None:
        _require_device_array(out)
        # CuPy copies an input that may overlap the output, unless it is the very same object.
        operands = [x.copy() if x is not out and _overlap(x, out) else x for x in operands]
    keywords = {"dtype": dtype, "casting": casting} | ({} if out is None else {"out": out})
    return apply(card, ours.__name__, ours, tuple(operands), keywords)


def _scatter(card, ours, target, indices, values):
    _require_device_array(target, indices, values)
    if target.dtype.name not in ("int32", "uint32", "uint64", "float32", "float64"):
        raise TypeError(f"{ours.__name__}.at has no atomic operation for {target.dtype}")
    apply(card, "put", ours.at, (target, indices, values), {})


def _require_device_array(*arrays):
    for array in arrays:
        if not isinstance(array, ndarray):
            raise TypeError(f"unsupported type {type(array)}; give a device array")


def _overlap(a, b):
    return isinstance(a, ndarray) and np.may_share_memory(a._values, b._values)


class Functions:
    """Those whose transfers, hidden copies or failures differ from NumPy's."""

    def __init__(self, card):
        self.card = card

    def empty(self, shape, dtype=float, order="C"):
        array = allocate(self.card, np.empty(shape, dtype, order))
        array._values.ravel("K").view(np.uint8).fill(POISON)
        return array

    def empty_like(self, prototype, dtype=None):
        _require_device_array(prototype)
        return self.empty(prototype.shape, dtype or prototype.dtype)

    def asarray(self, a, dtype=None, order=None, *, blocking=False):
        if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
            a = self._view(a.__cuda_array_interface__)
        if isinstance(a, ndarray):
            here = a if a.device.id == self.card.current.device else a.copy()
            return here.astype(dtype or a.dtype, order or "K", copy=False)
        source = np.asarray(a)
        native = np.dtype(dtype or source.dtype).newbyteorder("=")
        array = allocate(self.card, np.empty_like(source, native, order or "K"))
        # CuPy sends pinned memory as it lies, and keeps it alive. It stages anything else.
        as_it_lies = source.dtype == native and source.strides == array.strides
        if transfer := self.card.upload(source if as_it_lies else source.copy(), array):
            transfer.keeps_alive = source
        if blocking:
            self.card.stream().synchronize()
        return array

    def array(self, obj, dtype=None):
        array = self.asarray(obj, dtype)
        return array.copy() if array is obj else array

    def asnumpy(self, a, stream=None, order="C", out=None, *, blocking=True):
        if isinstance(a, ndarray):
            return a.get(stream, order, out, blocking)
        return np.asarray(a, order=order)

    def from_dlpack(self, array):
        # The consumer names its stream, so that the producer can order its work before it.
        source = array.__dlpack__(stream=self.card.stream().ptr or 1).array
        return ndarray(source._values.view(), source._block)

    def matmul(self, a, b, out=None):
        _require_device_array(a, b, *([] if out is None else [out]))
        kind = np.promote_types(a.dtype, b.dtype)
        batched = max(a.ndim, b.ndim) > 2
        # cuBLAS takes one matrix in either order, but CuPy hands it a batch only in C order.
        a, b = (
            x.astype(kind, "F" if x.flags.f_contiguous and not batched else "C", copy=False)
            for x in (a, b)
        )
        if out is None:
            return apply(self.card, "matmul", np.matmul, (a, b), {})
        if (
            out.dtype == kind
            and out.flags.c_contiguous
            and not (_overlap(a, out) or _overlap(b, out))
        ):
            return apply(self.card, "matmul", np.matmul, (a, b), {"out": out})
        return self.card.xp.positive(self.matmul(a, b), out=out)

    def dot(self, a, b, out=None):
        _require_device_array(a, b)
        if a.ndim == b.ndim == 1:
            return (a * b).sum(dtype=np.promote_types(a.dtype, b.dtype), out=out)
        return apply(self.card, "dot", np.dot, (a, b), {"out": out})

    def eigh(self, a, UPLO="L"):
        _require_device_array(a)
        solved = bool(np.isfinite(a._values).all())
        if cupyx.geterr()["linalg"] == "raise":
            self.card.download(1)
            if not solved:
                raise np.linalg.LinAlgError("error reported by cuSOLVER")

        def solve(matrix):
            if not solved:
                return matrix[0] * np.nan, matrix * np.nan
            values, vectors = np.linalg.eigh(matrix, UPLO)
            vectors[:, ::2] *= -1  # cuSOLVER need not choose the signs that LAPACK does.
            return values, vectors.T

        values, transposed = apply(self.card, "eigh", solve, (a,), {})
        return values, transposed.T

    def _view(self, interface):
        pointer = interface["data"][0]
        block = self.card.block_at(pointer)
        if stream := interface.get("stream"):
            self.card.default_stream()
            self.card.timeline.find(self.card.current.device, stream).synchronize()
        offset = pointer - block.values.ctypes.data
        layout = interface["shape"], interface["typestr"], block.values.ravel("K"), offset
        return ndarray(np.ndarray(*layout, interface.get("strides")), block)
