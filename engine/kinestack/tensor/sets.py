"""A set of volumes of one shape, served in batches."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context, Source, Workspace, map_frames
from kinestack.execution.arrays import merges_axes, stacked_on_gpu
from kinestack.execution.source import stored_type
from kinestack.tensor import checks, modes
from kinestack.tensor.finding import VolumeSet, open_set
from kinestack.tensor.modes import Matrix, Shape
from kinestack.tensor.volume import Batches, working_type

Volumes: TypeAlias = Any
"""An array of shape (N, I₁, I₂, I₃), a sequence of volumes or of their paths, or a set's path."""

_BATCH_VALUES = 2**20


def listed(volumes: Volumes) -> VolumeSet:
    """Whatever stands for a set, with a name for each volume. Nothing is read."""
    if isinstance(volumes, VolumeSet):
        return volumes
    if isinstance(volumes, str | os.PathLike):
        return open_set(volumes)
    volumes = backend.adopt(volumes)
    if hasattr(volumes, "shape") and getattr(volumes, "dtype", None) != np.dtype(object):
        if len(volumes.shape) != 4:
            raise InputError(
                f"a set of volumes has four axes, but this has the shape {tuple(volumes.shape)}; "
                "for a single volume give [volume]"
            )
        return VolumeSet(volumes, [f"volume {index}" for index in range(volumes.shape[0])])
    if not isinstance(volumes, Iterable):
        raise InputError(f"{volumes!r} is not a set of volumes; give an array, a list or a path")
    items = [backend.adopt(item) for item in volumes]
    names = [
        os.fspath(item) if isinstance(item, str | os.PathLike) else f"volume {index}"
        for index, item in enumerate(items)
    ]
    return VolumeSet(items, names)


def home(volumes: VolumeSet) -> Any:
    """What tells `running` where a set lives."""
    whole = hasattr(volumes.items, "shape")
    return volumes.items if whole or not len(volumes) else volumes.items[0]


def resampling(size: int, new: int) -> Matrix:
    """Linear interpolation between cell centres, widened against aliasing where it shrinks."""
    centres = (np.arange(new) + 0.5) * size / new - 0.5
    weights = (1 - np.abs(np.arange(size) - centres[:, None]) / max(1, size / new)).clip(min=0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def resized(volume: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """A host volume stretched to `shape`."""
    real = working_type(volume.dtype)
    matrices = [
        None if size == new else resampling(size, new).astype(real)
        for size, new in zip(volume.shape, shape, strict=True)
    ]
    return np.asarray(modes.products(np, volume.astype(real, copy=False), matrices))


def read_one(item: Any, name: str) -> NDArray[Any]:
    """One volume of a set, on the host."""
    if isinstance(item, str | os.PathLike):
        with io.open(item) as stack:
            return np.asarray(stack)
    if np.ma.is_masked(item):
        raise InputError(f"{name} has masked values; fill them in, as with volume.filled(0)")
    return backend.to_host(item)


def describe(volumes: VolumeSet) -> list[tuple[Shape, np.dtype[Any]]]:
    """Each volume's shape and type."""
    if not len(volumes):
        raise InputError("the set holds no volume; give at least one")
    if hasattr(whole := volumes.items, "shape") and hasattr(whole, "dtype"):
        return [(checks.shape(whole.shape[1:]), np.dtype(whole.dtype))] * len(volumes)
    found = []
    for item, name in zip(volumes.items, volumes.names, strict=True):
        if isinstance(item, str | os.PathLike):
            item = io.open(item)
            item.close()
        item = item if hasattr(item, "shape") else np.asarray(item)
        if len(item.shape) != 3 or 0 in item.shape:
            raise InputError(
                f"{name} has the shape {tuple(item.shape)}; give volumes of three axes"
            )
        found.append((item.shape, np.dtype(item.dtype)))
    return found


class _Stacked:
    """The volumes as an array of (N, I₁·I₂, I₃) that reads and resizes them on demand."""

    def __init__(self, volumes: VolumeSet, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._volumes, self._shape, self.dtype = volumes, shape, dtype
        self.shape = len(volumes), shape[0] * shape[1], shape[2]

    def read_direct(self, out: NDArray[Any], key: tuple[slice, ...]) -> None:
        for index, target in zip(range(self.shape[0])[key[0]], out, strict=True):
            volume = read_one(self._volumes.items[index], self._volumes.names[index])
            volume = volume if volume.shape == self._shape else resized(volume, self._shape)
            target[...] = volume.reshape(self.shape[1:])[key[1:]]

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        out = np.empty(np.broadcast_to(0, self.shape)[key].shape, self.dtype)
        self.read_direct(out, key)
        return out


class SetSource:
    """A checked set. Volumes of another shape are resized if that is asked for, or refused."""

    def __init__(
        self, context: Context, volumes: VolumeSet, shape: Sequence[int] | None, resize: bool
    ) -> None:
        found = describe(volumes)
        self.context, self.names, self.count = context, volumes.names, len(volumes)
        self.shape = checks.shape(found[0][0] if shape is None else shape)
        odd = [index for index, (own, _) in enumerate(found) if tuple(own) != self.shape]
        if odd and not resize:
            other = "the model" if shape is not None else self.names[0]
            raise InputError(
                f"{self.names[odd[0]]} is {modes.words(found[odd[0]][0])}, but {other} is "
                f"{modes.words(self.shape)}; give shape= (--shape) to fit at one size"
            )
        dtype = np.result_type(*{stored_type(kind) for _, kind in found})
        self.real = working_type(dtype)
        if not odd and merges_axes(data := stacked_on_gpu(volumes.items)):
            data = data.reshape(self.count, -1, self.shape[2])
        else:
            data = _Stacked(volumes, self.shape, np.dtype(self.real) if odd else dtype)
        self._source = Source(context, data)

    def first(self) -> Array:
        """The first volume, on the device."""
        return self._source.read(0, 1).reshape(self.shape).astype(self.real)

    def map(
        self,
        stage: str,
        function: Callable[[Array, Workspace], Any],
        result_bytes: int = 0,
        fixed_bytes: int = 0,
    ) -> Iterator[tuple[range, Any]]:
        """Yield `function` of each batch of volumes, which it gets in their stored type."""
        size = math.prod(self.shape)
        step = Batches(
            stage,
            lambda frames, work: function(frames.reshape(-1, *self.shape), work),
            3 * size * np.dtype(self.real).itemsize,
            result_bytes=result_bytes,
            fixed_bytes=fixed_bytes,
            least_batch=-(-_BATCH_VALUES // size),
        )
        if self.count * size > _BATCH_VALUES // 4 or (
            fixed_bytes + self.count * (2 * step.frame_bytes + result_bytes) > self.context.budget
        ):
            return map_frames(self._source, step)
        # Threads would take longer to start than so few volumes take.
        work = Workspace(self.context.device)
        work.span = range(self.count)
        return iter([(work.span, step(self._source.read(0, self.count), work))])

    def require_finite(self, energies: NDArray[Any]) -> None:
        """Refuse, by name, the first volume whose sum of squares is not finite."""
        for index in np.flatnonzero(~np.isfinite(energies))[:1]:
            checks.finite(math.nan, self.names[index])
