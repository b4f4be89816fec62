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
_LANES = 1024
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


def cast(xp: Any, values: Array, dtype: np.dtype[Any]) -> Array:
    """Round floats, in place, to the nearest values that `dtype` has."""
    if dtype.kind == "f":
        if dtype.itemsize < values.itemsize:
            most = float(np.finfo(dtype).max)
            values[...] = values.clip(-most, most).astype(dtype)
        return values
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    top = values.dtype.type(high)
    top = np.nextafter(top, values.dtype.type(0)) if int(top) > high else top
    return xp.rint(values, out=values).clip(float(low), float(top), out=values)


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
            self._unseen_energy = functools.reduce(operator.add, self._run(step))
        self.fetch()
        assert self._energy is not None
        return self._energy

    def fetch(self, *arrays: Array) -> list[NDArray[Any]]:
        """What was made of a `gram` or a `sketch`, on the host. The energy is checked with it."""
        if self._unseen_energy is None:
            return backend.all_to_host(*arrays)
        energy, *fetched = backend.all_to_host(self._unseen_energy, *arrays)
        self._note_energy(energy)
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
                for part in self._run(step):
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
        self._unseen_energy = functools.reduce(operator.add, self._run(step))
        return folded

    def times(self, matrices: Sequence[Matrix | None]) -> "Volume":
        """The product with a matrix along each mode that has one."""
        return Volume.of(self.context, self.product(matrices), self.real)

    def product(
        self, matrices: Sequence[Matrix | None], out: Any = None, dtype: DTypeLike | None = None
    ) -> Array:
        """`times` as an array, written to `out` and rounded to `dtype` where those are given."""
        context, xp, kind = self.context, self.context.xp, np.dtype(dtype or self.real)
        given = [None if m is None else np.ascontiguousarray(m, self.real) for m in matrices]
        shape = tuple(n if m is None else len(m) for n, m in zip(self.shape, given, strict=True))
        plain = out is None and kind == self.real
        if plain and self.is_small and self._has_room(math.prod(shape)):
            there = [None if m is None else context.device.put(m) for m in given]
            return modes.products(xp, self.block.astype(self.real, copy=False), there)

        along = [(mode, m) for mode, m in enumerate(given) if m is not None]
        if plain and len(along) == 1 and self._is_readable(shape):
            return self._along(*along[0], shape)

        first, *others = given
        if first is not None:
            if plain and all(m is None for m in others):
                return map_tiles(self._source, _FirstMode(first, self.stored))
            if plain and modes.cheapest_order(given)[0] != 0:
                return self.times([None, *others]).product([first, None, None])
            return self.times([first, None, None]).product([None, *others], out, dtype)

        out = context.result_nearby(shape, kind) if out is None else out

        def multiply(frames: Array, work: Workspace) -> None:
            there = [None if m is None else work.constant(m) for m in given]
            made = modes.products(xp, frames.astype(self.real, copy=False), there)
            if kind != self.real:
                made = cast(xp, made.copy() if made is frames else made, kind).astype(kind)
            store(out, np.s_[work.span.start : work.span.stop], made)

        for _ in self._run(self._frame_products("mode product", multiply, given, shape)):
            pass
        return out

    def errors(
        self, core: "Volume", factors: Sequence[Matrix], dtype: np.dtype[Any] | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        """Each frame's energy, squared error and largest error against a Tucker model.

        With `dtype`, the model's values are first rounded to that type.
        """
        device, xp, real = self.context.device, self.context.xp, self.real
        slices = core.times([factors[0], None, None]).stored
        given = [None, *(np.ascontiguousarray(factor, real) for factor in factors[1:])]

        def compare(frames: Array, work: Workspace) -> Array:
            count, there = len(frames), [None if m is None else work.constant(m) for m in given]
            made = modes.products(xp, device.put(slices[work.span.start : work.span.stop]), there)
            made = made if dtype is None else cast(xp, made, dtype)
            sums = work.scratch("sums", (count, 3, min(_LANES, frames[0].size)), real)
            flat = frames.reshape(count, -1), made.reshape(count, -1)
            device.launch(volumes.compare, count, sums.shape[2], *flat, sums, real)
            host.release(slices)
            totals = sums[:, :2].sum(axis=2, dtype=np.float64)
            return xp.concatenate([totals, sums[:, 2:].max(axis=2).astype(np.float64)], axis=1)

        step = self._frame_products("error", compare, given, self.shape)
        energy, error, peak = backend.to_host(xp.concatenate(list(self._run(step)))).T
        self._note_energy(energy.sum())
        return energy, error, peak

    def batches(self, stage: str, frame_bytes: int) -> Iterator[Array]:
        """The frames in order, on the device, for work that needs `frame_bytes` for each."""
        return self._run(Batches(stage, lambda frames, work: frames, frame_bytes))

    def cuts(self, indices: Sequence[int]) -> list[NDArray[Any]]:
        """The plane at an index of each axis, on the host."""

        def cut(frames: Array, work: Workspace) -> list[Array]:
            return [frames[:, indices[1]].copy(), frames[:, :, indices[2]].copy()]

        sides = zip(*self._run(Batches("slices", cut, 0)), strict=True)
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

    def _frame_products(
        self,
        stage: str,
        function: Callable[[Array, Workspace], Any],
        matrices: Sequence[Matrix | None],
        shape: Sequence[int],
    ) -> Batches:
        largest = max(self.shape[1], shape[1]) * max(self.shape[2], shape[2])
        frame_bytes = 3 * largest * np.dtype(self.real).itemsize
        fixed = sum(matrix.nbytes for matrix in matrices if matrix is not None)
        batch = -(-_THREAD_VALUES // largest)
        return Batches(stage, function, frame_bytes, fixed_bytes=fixed, least_batch=batch)

    def _run(self, step: Batches) -> Iterator[Any]:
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

    def _note_energy(self, total: Any) -> None:
        energy = float(total)
        if self.real is np.float32 and not _FLOAT32_ENERGY[0] < energy < _FLOAT32_ENERGY[1]:
            raise BeyondFloat32
        self._energy, self._unseen_energy = checks.finite(energy), None


@functools.lru_cache(maxsize=1)
def _signs(count: int) -> NDArray[np.int8]:
    return 2 * np.random.default_rng(0).integers(2, size=count, dtype=np.int8) - 1
