"""A tile of pixels, and the steps that methods run on one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack.backend import Array, Device, sliced
from kinestack_kernels.compiler import Kernel

PixelIndices = NDArray[np.int32] | None
"""Rising places in the flattened frame, or None for all."""

_CACHE_LINE = 64
_SMALL_CONSTANT = 2**14
"""Up to this size, an array that is sent in vain costs less than a transfer of its own would."""
_OWNER_DEPTH = 3


class Workspace:
    """The scratch arrays of one thread. They serve many tiles in turn, and so stay in the cache."""

    span: range
    """In `map_frames`, the frames of the current batch."""
    prepared: Any
    """In `map_frames`, what the step's `prepare` gave for them."""

    def __init__(self, device: Device, step: object = None) -> None:
        self.device = device
        self._unsent_step = None if device.shares_host_memory else step
        self.xp = device.xp
        self._memory: dict[str, Array] = {}
        self._views: dict[tuple[str, tuple[int, ...]], Array] = {}
        self._constants: dict[int, tuple[NDArray[Any], Array]] = {}
        self._reserved: Array = ()

    def reserve(self, size: int) -> None:
        """Take the first `size` bytes of scratch arrays from one block of the host's memory.

        NumPy asks for huge pages only from 4 MB. The faults of small ones can take as long as a
        short job's own work.
        """
        if self.device.shares_host_memory and not self._memory:
            self._reserved = self.device.empty((size,), np.uint8)

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, lead: int = 0) -> Array:
        """An uninitialised array. A name keeps its memory and its type from tile to tile.

        It starts `lead` elements into a cache line.
        """
        view = self._views.get((name, shape))
        if view is None:
            size = math.prod(shape)
            if name not in self._memory or self._memory[name].size < size:
                self._views = {key: old for key, old in self._views.items() if key[0] != name}
                self._memory[name] = self._allocate(lead + size, np.dtype(dtype))[lead:]
            view = self._views[name, shape] = self._memory[name][:size].reshape(shape)
        return view

    def constant(self, array: Array) -> Array:
        """An array that a step holds, sent to the device once.

        The first one that must travel takes the step's other small arrays along.
        """
        if id(array) not in self._constants:
            arrays = [array]
            if self._unsent_step is not None and isinstance(array, np.ndarray):
                held = _small_arrays(self._unsent_step, _OWNER_DEPTH)
                arrays += [other for other in held if id(other) not in self._constants]
                self._unsent_step = None
            for original, copy in zip(arrays, self.device.put_all(arrays), strict=True):
                self._constants[id(original)] = original, copy
        return self._constants[id(array)][1]

    def table(self, array: NDArray[Any]) -> Array:
        """Like `constant`, for an array that outlives the call, as its copy then may."""
        if id(array) not in self._constants:
            self._constants[id(array)] = array, self.device.keep(array)
        return self._constants[id(array)][1]

    def release(self) -> None:
        """Give the scratch memory back."""
        self._memory, self._views, self._reserved = {}, {}, ()

    def _allocate(self, size: int, dtype: np.dtype[Any]) -> Array:
        taken = size * dtype.itemsize
        if not 0 < taken <= len(self._reserved):
            return self.device.empty((size,), dtype)
        array = self._reserved[:taken].view(dtype)
        self._reserved = self._reserved[taken + -taken % _CACHE_LINE :]
        return array


def _small_arrays(owner: object, depth: int) -> Iterator[NDArray[Any]]:
    """The small host arrays among the attributes or items of `owner`, and among theirs."""
    if type(owner) is np.ndarray:
        is_small = 0 < owner.nbytes <= _SMALL_CONSTANT
        if is_small and owner.dtype.kind in "buifc" and owner.dtype.isnative:
            yield owner
    elif depth and not isinstance(owner, type | ModuleType):
        items = getattr(owner, "__dict__", owner)
        items = list(items.values()) if isinstance(items, dict) else items
        for item in items if isinstance(items, list | tuple) else ():
            yield from _small_arrays(item, depth - 1)


class Tile(Workspace):
    """Some pixels through all frames."""

    values: Array
    """(frames, groups, lanes), in the stored type. It may be the input itself: never change it."""
    places: Array
    """(groups, lanes): each pixel's place in the flattened frame."""
    count: int
    """How many pixels are real; the lanes after them repeat the last."""
    spare_bytes: int = 0
    """What `multiply` may take beyond the step's own memory."""

    def __init__(self, device: Device, lanes: int, step: object = None) -> None:
        super().__init__(device, step)
        self.lanes = lanes
        self.groups = 0

    def rows(self, name: str, count: int, dtype: DTypeLike) -> Array:
        """A scratch array of `count` values for each pixel."""
        return self.scratch(name, (count, self.groups, self.lanes), dtype)

    def launch(self, kernel: Kernel, *arguments: Any) -> None:
        """Run a kernel on each group of the tile."""
        self.device.launch(kernel, self.groups, self.lanes, *arguments)

    def multiply(self, matrix: Array, rows: Array, out: Array) -> Array:
        """Set out = matrix · rows at each pixel."""
        left = self.constant(matrix)
        right, product = rows.reshape(len(rows), -1), out.reshape(len(out), -1)
        is_slow = self.device.slices_float64 and all(
            array.dtype == np.float64 for array in (left, right, product)
        )
        if not (is_slow and sliced.multiply(self.device, left, right, product, self.spare_bytes)):
            self.xp.matmul(left, right, out=product)
        return out

    @property
    def real_places(self) -> Array:
        """The places of `real_pixels`."""
        return self.places.ravel()[: self.count]

    def real_pixels(self, rows: Array) -> Array:
        """`rows` as a matrix without the repeated pixels."""
        return rows.reshape(len(rows), -1)[:, : self.count]

    def release(self) -> None:
        super().release()
        self.values = None


class Step(ABC):
    """Work on tiles. With a cluster, whose client works on the CPU, a step is pickled."""

    stage: str
    """What progress bars and profilers call it."""
    lanes: int | None = None
    """The most pixels in a group, if that matters to the step."""
    pixel_bytes: int
    """Working memory for each pixel of a tile, beyond the tile's values."""
    fixed_bytes: int = 0
    """Working memory for each thread, whatever the size of its tile."""


class MapStep(Step):
    """Turns each pixel's history into `outputs` numbers of type `dtype`."""

    outputs: int
    dtype: np.dtype[Any]
    is_light: bool = False
    """Whether the CPU does the step as fast as it could send the pixels to a GPU."""

    @abstractmethod
    def __call__(self, tile: Tile) -> Array:
        """Return an array of shape (outputs, groups, lanes)."""


class ReduceStep(Step):
    """Sums something over pixels."""

    @abstractmethod
    def start(self, xp: Any) -> Array:
        """The total of no pixels."""

    @abstractmethod
    def add(self, tile: Tile, total: Array) -> None:
        """Add the tile's real pixels to `total`, in place."""

    def merge(self, earlier: Array, later: Array) -> Array:
        """The total of two partitions, given in the order of their pixels."""
        earlier += later
        return earlier
