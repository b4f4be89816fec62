"""A set of volumes of one shape, served in batches."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context, Source, Workspace, map_frames
from kinestack.execution.arrays import merges_axes, stacked_on_gpu
from kinestack.execution.source import stored_type
from kinestack.tensor import checks
from kinestack.tensor.finding import VolumeSet, open_set
from kinestack.tensor.modes import Shape
from kinestack.tensor.volume import Batches, working_type

Volumes: TypeAlias = Any
"""An array of shape (N, I₁, I₂, I₃), a sequence of volumes or of their paths, or a set's path."""

_BATCH_VALUES = 2**20


def listed(volumes: Volumes, single: bool = False) -> VolumeSet:
    """Whatever stands for a set, or a `single` volume, with names. Nothing is read."""
    if single and len(getattr(volumes, "shape", ())) == 3:
        volumes = [volumes]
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


def read_one(item: Any, name: str) -> NDArray[Any]:
    """One volume of a set, on the host."""
    if isinstance(item, str | os.PathLike):
        with io.open(item) as stack:
            return np.asarray(stack)
    if np.ma.is_masked(item):
        raise InputError(f"{name} has masked values; fill them in, as with volume.filled(0)")
    return backend.to_host(item)


class _Stacked:
    """The volumes as an array of (N, I₁·I₂, I₃) that reads them on demand."""

    def __init__(self, volumes: VolumeSet, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._volumes, self.dtype = volumes, dtype
        self.shape = len(volumes), shape[0] * shape[1], shape[2]

    def read_direct(self, out: NDArray[Any], key: tuple[slice, ...]) -> None:
        for index, target in zip(range(self.shape[0])[key[0]], out, strict=True):
            volume = read_one(self._volumes.items[index], self._volumes.names[index])
            target[...] = volume.reshape(self.shape[1:])[key[1:]]

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        out = np.empty(np.broadcast_to(0, self.shape)[key].shape, self.dtype)
        self.read_direct(out, key)
        return out


class SetSource:
    """A set that is in one `Convention`, so that its volumes have one shape."""

    def __init__(self, context: Context, volumes: VolumeSet) -> None:
        items: Any = volumes.items
        is_whole = hasattr(items, "shape") and hasattr(items, "dtype")
        arrays = (
            [items] if is_whole else [i if hasattr(i, "shape") else np.asarray(i) for i in items]
        )
        self.context, self.names, self.count = context, volumes.names, len(volumes)
        self.shape = checks.shape(arrays[0].shape[-3:])
        dtype = np.result_type(*{stored_type(np.dtype(array.dtype)) for array in arrays})
        self.real = working_type(dtype)
        if merges_axes(data := stacked_on_gpu(items)):
            data = data.reshape(self.count, -1, self.shape[2])
        else:
            data = _Stacked(volumes, self.shape, dtype)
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
