"""A volume of any size, with the few operations that the decompositions are written in.

A small one is worked on whole. A larger one goes through the executor: by pixels for the first
mode, and by frames for the other two.
"""

import dataclasses
import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.backend.workers import together
from kinestack.errors import InputError
from kinestack.execution import (
    Context,
    FrameStep,
    MapStep,
    Source,
    Tile,
    Workspace,
    map_frames,
    map_tiles,
    reduce_tiles,
)
from kinestack.execution.outputs import store
from kinestack.io.volumes.storage import Storage
from kinestack.pca.moments import Gram
from kinestack.tensor import checks, modes
from kinestack.tensor.modes import Matrix, Real
from kinestack_kernels import volumes

_WHOLE_BYTES = 32
"""What each value may need while a volume is worked on whole: three float64 copies, and itself."""
_FLOAT32_ENERGY = (1e-18, 1e30)
"""Sums of squares for which float32 products neither overflow nor lose their small terms."""
_BATCH_FIBRES = 4096
"""With fewer, adding a batch's Gram matrix to the total costs much of what computing it does."""
_SHORT_AXIS = 512
_THREAD_VALUES = 2**19
"""Enough work to be worth a thread's turn."""
_FEW_VALUES = 2**16
"""The host is through with so few before a GPU has been given its work and awaited."""


class BeyondFloat32(ArithmeticError):
    """The values are too large, too small or not finite, which only float64 can tell apart."""


class Batches(FrameStep):
    """A function of a batch of frames and its workspace."""

    def __init__(
        self,
        stage: str,
        function: Callable[[Array, Workspace], Any],
        frame_bytes: int,
        *,
        result_bytes: int = 0,
        fixed_bytes: int = 0,
        least_batch: int = 1,
    ) -> None:
        self.stage, self.function, self.least_batch = stage, function, least_batch
        self.frame_bytes, self.result_bytes = frame_bytes, result_bytes
        self.fixed_bytes = fixed_bytes

    def __call__(self, frames: Array, work: Workspace) -> Any:
        return self.function(frames, work)


class _FirstMode(MapStep):
    stage = "mode product"

    def __init__(self, matrix: Matrix, paged: Any) -> None:
        self.matrix, self.paged, self.dtype = matrix, paged, matrix.dtype
        self.outputs, self.fixed_bytes = len(matrix), matrix.nbytes
        self.pixel_bytes = sum(matrix.shape) * matrix.itemsize

    def __call__(self, tile: Tile) -> Array:
        host.release(self.paged)
        values = tile.values.astype(self.dtype, copy=False)
        with np.errstate(all="ignore"):
            return tile.multiply(self.matrix, values, tile.rows("out", self.outputs, self.dtype))


def checked_source(context: Context, data: Any) -> Source:
    """The source of a user's volume."""
    if hasattr(data, "shape") and len(data.shape) != 3:
        raise InputError(
            f"a volume has three axes, but this has the shape {tuple(data.shape)}; give one "
            "volume, or use TensorPCA for a set of them"
        )
    source = Source(context, data, raw=True)
    if source.excluded is not None and source.excluded.any():
        raise InputError("the volume has masked values; fill them in, as with volume.filled(0)")
    return source


def working_type(dtype: DTypeLike) -> Real:
    """The float type in which values of this type are worked on and returned."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


class Volume:
    """A three-way array on the device, in the host's memory or in a file."""

    def __init__(self, source: Source, real: Real) -> None:
        self.context, self.shape, self.real = source.context, source.shape, real
        self.size = math.prod(self.shape)
        self.stored: Any = None
        """The values, if they were computed here."""
        self.block: Array = None
        """The values on the device, if they fit there."""
        if source.resident:
            self.block = next(source.bands([range(self.shape[1])]))[0].reshape(self.shape)
            source = Source(self.context, self.block)
        self._source = source
        self._energy: float | None = None
        self._unseen_energy: Array = None
        """The energy while it is on the device, and not yet checked."""

    @classmethod
    def of(cls, context: Context, values: Array, real: Real) -> Self:
        """A computed array. What it takes of a GPU's budget returns when the volume goes."""
        budget = context.budget
        context.budget -= backend.bytes_on_gpu(values)
        volume = cls(Source(context, values), real)
        volume.stored = values
        if taken := budget - context.budget:
            weakref.finalize(volume, lambda: setattr(context, "budget", context.budget + taken))
        return volume

    @property
    def is_small(self) -> bool:
        """Whether the volume is worked on whole."""
        return self.block is not None and self._has_room(self.size)

    def is_long(self, mode: int) -> bool:
        """Return whether the fibres along a mode are longer than they are many."""
        # A short mode's own Gram matrix is the quicker way until it is twice the volume's size.
        return self.shape[mode] ** 2 > self.size * (1 if self.shape[mode] > _SHORT_AXIS else 2)

    def leading(self, mode: int) -> "Volume":
        """Return the volume with this mode moved to the front."""
        if mode == 0:
            return self
        others = (size for n, size in enumerate(self.shape) if n != mode)
        out = self.context.result_nearby((self.shape[mode], *others), self._source.dtype)

        def move(frames: Array, work: Workspace) -> None:
            moved = self.context.xp.moveaxis(frames, mode, 0)
            store(out, np.s_[:, work.span.start : work.span.stop], moved)

        list(self.run(Batches("turning", move, out.nbytes // self.shape[0])))
        return Volume.of(self.context, out, self.real)

    def corner(self, ranks: Sequence[int]) -> "Volume":
        """Return the first `ranks` entries along each mode of this computed volume."""
        if tuple(ranks) == self.shape:
            return self
        values = self.stored[: ranks[0], : ranks[1], : ranks[2]]
        return Volume.of(self.context, values, self.real).times([None] * 3)

    def handy(self) -> "Volume":
        """This computed volume where many small steps on it take the least time."""
        context = self.context
        if self.size > _FEW_VALUES or not backend.bytes_on_gpu(self.stored):
            return self
        nearby = dataclasses.replace(context, device=backend.choose("cpu"))
        return Volume.of(nearby, backend.to_host(self.stored), self.real)

    def energy(self) -> float:
        """The sum of the squared values, which are refused unless all are finite."""
        if self._energy is None and self._unseen_energy is None:
            xp = self.context.xp

            def squares(frames: Array, work: Workspace) -> Array:
                with np.errstate(all="ignore"):
                    return xp.square(frames, dtype=np.float64).sum()

            step = Batches("norm", squares, 8 * self.size // self.shape[0])
            self._unseen_energy = functools.reduce(operator.add, self.run(step))
        self.fetch()
        assert self._energy is not None
        return self._energy

    def moments(self) -> tuple[float, float]:
        """Return the mean of the values and their standard deviation."""
        xp = self.context.xp
        # Sums about a value of the volume lose no digits to a high level.
        level = checks.finite(float(backend.to_host(self._source.read(0, 1)).flat[0]))

        def sums(frames: Array, work: Workspace) -> Array:
            with np.errstate(all="ignore"):
                centred = frames.astype(np.float64).reshape(-1)
                centred -= level
                return xp.stack([centred.sum(), centred @ centred])

        step = Batches("variation", sums, 8 * self.size // self.shape[0])
        with np.errstate(all="ignore"):
            mean, square = backend.to_host(sum(self.run(step))) / self.size
        return level + float(mean), math.sqrt(max(0.0, checks.finite(square) - mean**2))

    def fetch(self, *arrays: Array) -> list[NDArray[Any]]:
        """What was made of a `gram` or a `sketch`, on the host. The energy is checked with it."""
        if self._unseen_energy is None:
            return backend.all_to_host(*arrays)
        energy, *fetched = backend.all_to_host(self._unseen_energy, *arrays)
        self.note_energy(energy)
        return fetched

    def gram(self, mode: int, real: Real) -> Array:
        """X₍ₙ₎·X₍ₙ₎ᵀ in float64 on the device, from products taken in `real`."""
        xp, size = self.context.xp, self.shape[mode]
        if self.is_small:
            total = modes.gram(xp, modes.unfold(xp, self.block, mode), real)
        elif mode == 0:
            lower = xp.tril(reduce_tiles(self._source, Gram(np.zeros(size, real))))
            total = (lower + xp.tril(lower, -1).T)[:-1, :-1]
            host.release(self.stored)
        else:
            frame = self.size // self.shape[0]
            step = Batches(
                "Gram matrix",
                lambda frames, work: modes.gram(xp, modes.unfold(xp, frames, mode), real),
                frame * (self._source.dtype.itemsize + np.dtype(real).itemsize),
                fixed_bytes=4 * 8 * size**2,
                least_batch=-(-_BATCH_FIBRES * size // frame),
            )
            total = xp.zeros((size, size))
            with np.errstate(all="ignore"):
                for part in self.run(step):
                    total += part
        if self._energy is None:
            self._unseen_energy = xp.trace(total)
        return total

    def sketch(self, width: int) -> Array:
        """A (frames, width) matrix whose Gram matrix estimates that of the first mode.

        Each pixel goes with a random sign into one of `width` sums, as in a CountSketch. Unlike a
        sample of pixels, that cannot miss a small bright feature.
        """
        device, real, pixels = self.context.device, self.real, self.size // self.shape[0]
        signs = device.keep(_signs(pixels))
        folded = device.empty((self.shape[0], width), real)

        def fold(frames: Array, work: Workspace) -> Array:
            count, part = len(frames), folded[work.span.start : work.span.stop]
            squares = work.scratch("squares", part.shape, real)
            flat = frames.reshape(count, pixels)
            device.launch(volumes.fold, count, width, flat, signs, part, squares, real)
            return squares.sum(dtype=np.float64)

        batch = max(8, 4 * _THREAD_VALUES // pixels)
        step = Batches(
            "sketch", fold, folded[0].nbytes, fixed_bytes=folded.nbytes, least_batch=batch
        )
        self._unseen_energy = functools.reduce(operator.add, self.run(step))
        return folded

    def times(self, matrices: Sequence[Matrix | None]) -> "Volume":
        """The product with a matrix along each mode that has one."""
        return Volume.of(self.context, self.product(matrices), self.real)

    def product(self, matrices: Sequence[Matrix | None]) -> Array:
        """`times` as an array."""
        context, shape = self.context, self._shape_after(matrices)
        given = [None if m is None else np.ascontiguousarray(m, self.real) for m in matrices]
        if self.is_small and self._has_room(math.prod(shape)):
            there = [None if m is None else context.device.put(m) for m in given]
            return modes.products(context.xp, self.block.astype(self.real, copy=False), there)

        along = [(mode, m) for mode, m in enumerate(given) if m is not None]
        if len(along) == 1 and self._is_readable(shape):
            return self._along(*along[0], shape)

        if given[0] is not None and len(along) == 1:
            if self.is_long(0) and len(given[0]) ** 2 <= self.size:
                return self._summed_over_frames(given[0])
            return map_tiles(self._source, _FirstMode(given[0], self.stored))
        return self.write_product(given, None, np.dtype(self.real))

    def write_product(
        self,
        matrices: Sequence[Matrix | None],
        out: Any,
        dtype: np.dtype[Any],
        storage: Storage | None = None,
    ) -> Array:
        """Write `times` to `out` or a new array of `dtype`, rounded to `storage` or that type."""
        order, shape = modes.cheapest_order(matrices), self._shape_after(matrices)
        if 0 in order and (early := order[: order.index(0)]):
            before = [m if mode in early else None for mode, m in enumerate(matrices)]
            after = [None if mode in early else m for mode, m in enumerate(matrices)]
            if out is None and dtype == self.real and storage is None:
                return self.times(before).product(after)
            return self.times(before).write_product(after, out, dtype, storage)
        out = self.context.result_nearby(shape, dtype) if out is None else out
        if storage is None and dtype != self.real:
            storage = Storage(dtype)
        first, *others = matrices
        if first is None:
            self._write_frames(others, out, 0, storage)
            return out
        # A long factor goes in parts, since it and its product are each as large as the result.
        is_long = len(first) ** 2 > math.prod(shape)
        for rows in host.bands(first, first.shape[1]) if is_long else [slice(0, len(first))]:
            self.times([first[rows], None, None])._write_frames(others, out, rows.start, storage)
        return out

    def _summed_over_frames(self, matrix: Matrix) -> Array:
        """Return the product along a first mode so long that one row may exceed the budget."""
        pixels, put = self.size // self.shape[0], self.context.device.put

        def multiply(frames: Array, work: Workspace) -> Array:
            part = put(np.ascontiguousarray(matrix[:, work.span.start : work.span.stop]))
            host.release(matrix)
            made = modes.mode_product(work.xp, frames.astype(self.real, copy=False), 0, part)
            return made.astype(np.float64)

        step = Batches("mode product", multiply, (pixels + len(matrix)) * matrix.itemsize)
        step.fixed_bytes, step.least_batch = 3 * 8 * len(matrix) * pixels, 2 * len(matrix)
        with np.errstate(all="ignore"):
            return functools.reduce(operator.iadd, self.run(step)).astype(self.real, copy=False)

    def _write_frames(
        self, matrices: Sequence[Matrix | None], out: Any, start: int, storage: Storage | None
    ) -> None:
        xp = self.context.xp
        given = [
            None if m is None else np.ascontiguousarray(m, self.real) for m in (None, *matrices)
        ]

        def multiply(frames: Array, work: Workspace) -> None:
            there = [None if m is None else work.constant(m) for m in given]
            made = modes.products(xp, frames.astype(self.real, copy=False), there)
            if storage is not None:
                made = storage.rounded(xp, made.copy() if made is frames else made)
                made = made if storage.is_scaled else made.astype(storage.dtype, copy=False)
            store(out, np.s_[start + work.span.start : start + work.span.stop], made)

        list(
            self.run(self.frame_products("mode product", multiply, given, self._shape_after(given)))
        )

    def _shape_after(self, matrices: Sequence[Matrix | None]) -> tuple[int, ...]:
        return tuple(n if m is None else len(m) for n, m in zip(self.shape, matrices, strict=True))

    def batches(self, stage: str, frame_bytes: int) -> Iterator[Array]:
        """The frames in order, on the device, for work that needs `frame_bytes` for each."""
        return self.run(Batches(stage, lambda frames, work: frames, frame_bytes))

    def cuts(self, indices: Sequence[int]) -> list[NDArray[Any]]:
        """The plane at an index of each axis, on the host."""

        def cut(frames: Array, work: Workspace) -> list[Array]:
            return [frames[:, indices[1]].copy(), frames[:, :, indices[2]].copy()]

        sides = zip(*self.run(Batches("slices", cut, 0)), strict=True)
        first = self._source.read(indices[0], indices[0] + 1)[0]
        return [backend.to_host(each) for each in (first, *map(self.context.xp.concatenate, sides))]

    def _is_readable(self, result: Sequence[int]) -> bool:
        """Whether BLAS can read the values where they lie, and has room for its result."""
        block = self.block
        if block is None or block.dtype != self.real or host.is_paged(self.stored):
            return False
        fits = math.prod(result) * block.itemsize <= self.context.budget // 3
        return bool(fits and block.flags.c_contiguous)

    def _along(self, mode: int, matrix: Matrix, shape: tuple[int, ...]) -> Array:
        """The product along one mode of a readable volume, with no copy on the way."""
        context, block = self.context, self.block
        out, there = context.result_nearby(shape, self.real), context.device.put(matrix)
        if mode == 1:
            left, right, made = there, block, out
        elif mode == 0:
            left, right, made = there, block.reshape(len(block), -1), out.reshape(len(out), -1)
        else:
            left, right, made = (
                block.reshape(-1, len(there.T)),
                there.T,
                out.reshape(-1, len(there)),
            )

        def multiply(share: slice) -> None:
            part = share if mode else np.s_[:, share]
            pair = (left[part], right) if mode == 2 else (left, right[part])
            with np.errstate(all="ignore"):
                context.xp.matmul(*pair, out=made[part])

        threads = min(context.device.threads, self.size // _THREAD_VALUES)
        together(multiply, made.shape[mode == 0], threads)
        context.report(_FirstMode.stage, 1, 1)
        host.release(out)
        return out

    def frame_products(
        self,
        stage: str,
        function: Callable[[Array, Workspace], Any],
        matrices: Sequence[Matrix | None],
        shape: Sequence[int],
    ) -> Batches:
        """Return a step that multiplies frames by `matrices`, for a result of this shape."""
        largest = max(self.shape[1], shape[1]) * max(self.shape[2], shape[2])
        frame_bytes = 3 * largest * np.dtype(self.real).itemsize
        fixed = sum(matrix.nbytes for matrix in matrices if matrix is not None)
        batch = -(-_THREAD_VALUES // largest)
        return Batches(stage, function, frame_bytes, fixed_bytes=fixed, least_batch=batch)

    def run(self, step: Batches) -> Iterator[Any]:
        """Yield the step's result for each batch of frames, in order."""
        if self.is_small:
            work = Workspace(self.context.device)
            work.span = range(self.shape[0])
            yield step(self.block, work)
            return
        for _, result in map_frames(self._source, step):
            host.release(self.stored)
            yield result

    def _has_room(self, values: int) -> bool:
        room = min(self.context.budget, 16 * self.context.device.tile_bytes)
        return _WHOLE_BYTES * values <= room

    def note_energy(self, total: Any) -> None:
        """Keep the sum of the squared values, which some other pass has found."""
        energy = float(total)
        if self.real is np.float32 and not _FLOAT32_ENERGY[0] < energy < _FLOAT32_ENERGY[1]:
            raise BeyondFloat32
        self._energy, self._unseen_energy = checks.finite(energy), None


@functools.lru_cache(maxsize=1)
def _signs(count: int) -> NDArray[np.int8]:
    return 2 * np.random.default_rng(0).integers(2, size=count, dtype=np.int8) - 1
