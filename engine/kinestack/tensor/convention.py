"""Bringing the volumes of a set to one orientation, size and scale of intensity."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import io
from kinestack.backend.workers import together
from kinestack.errors import InputError
from kinestack.execution import Context
from kinestack.io.volumes.geometry import geometry_of
from kinestack.results import Record
from kinestack.tensor import checks, modes, sets
from kinestack.tensor.finding import VolumeSet
from kinestack.tensor.modes import Matrix, Shape
from kinestack.tensor.verbs import INTENSITY, ORIENTATION
from kinestack.tensor.volume import working_type


class _Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    orientation: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Convention(Record, kind="tensor.Convention"):
    """What is done to each volume of a set, and to each that is later compared with them.

    Attributes
    ----------
    shape : (I₁, I₂, I₃)
    resizes : bool
        Whether a volume of another shape is stretched to that one, or refused.
    orientation : str or None
        Where columns, rows and slices run, as in "RAS". A file that states another is turned.
    standardises : bool
        Whether each volume is brought to a mean of 0 and a standard deviation of 1.
    """

    shape: Shape
    resizes: bool = False
    orientation: str | None = None
    standardises: bool = False

    @property
    def words(self) -> str:
        """The convention, for a summary."""
        turning = f"oriented {self.orientation}" if self.orientation else "oriented as stored"
        return f"{turning}, intensities {'standardised' if self.standardises else 'as stored'}"

    def applied(self, context: Context, volumes: VolumeSet) -> VolumeSet:
        """Return further volumes in this convention."""
        return _applied(context, volumes, headers(volumes), self, "the model")


def conform(
    context: Context,
    volumes: VolumeSet,
    shape: Sequence[int] | None,
    intensity: str,
    orientation: str,
) -> tuple[VolumeSet, Convention]:
    """Choose the convention of a set, and return its volumes in that."""
    found = headers(volumes)
    stated = Counter(header.orientation for header in found if header.orientation)
    # With the set's own commonest orientation, its shape and ranks mean what its files suggest.
    common = max(stated, key=stated.__getitem__, default=None)
    target = common if ORIENTATION.checked(orientation) == "auto" else None
    if INTENSITY.checked(intensity) == "auto":
        is_of_files = not hasattr(volumes.items, "shape") and all(map(_is_file, volumes.items))
        intensity = "standard" if is_of_files and not _is_ct(volumes) else "keep"
    size = _turned_shape(found[0], target) if shape is None else checks.shape(shape)
    convention = Convention(size, shape is not None, target, intensity == "standard")
    return _applied(context, volumes, found, convention, volumes.names[0]), convention


def _applied(
    context: Context, volumes: VolumeSet, found: list[_Header], convention: Convention, other: str
) -> VolumeSet:
    shapes = [_turned_shape(header, convention.orientation) for header in found]
    odd = [index for index, shape in enumerate(shapes) if shape != convention.shape]
    if odd and not convention.resizes:
        raise InputError(
            f"{volumes.names[odd[0]]} is {modes.words(shapes[odd[0]])}, but {other} is "
            f"{modes.words(convention.shape)}; give shape= (--shape) to fit at one size"
        )
    has_files = not hasattr(volumes.items, "shape") and any(map(_is_file, volumes.items))
    if not (odd or convention.standardises or has_files):
        return volumes
    dtype = np.result_type(*{header.dtype for header in found})
    dtype = np.dtype(
        np.float32 if convention.standardises else working_type(dtype) if odd else dtype
    )
    parts = zip(volumes.items, volumes.names, found, strict=True)
    items = [_Conformed(*part, convention, dtype) for part in parts]
    if len(items) * math.prod(convention.shape) * dtype.itemsize > context.host_room // 4:
        return replace(volumes, items=items)
    # A fit passes over the set many times, and reading a file costs more than any pass.
    held: Any = context.result((len(items), *convention.shape), dtype)

    def read(share: slice) -> None:
        for index in range(share.start, share.stop):
            held[index] = np.asarray(items[index])

    largest = max(math.prod(header.shape) for header in found)
    together(read, len(items), min(context.device.threads, context.host_room // (32 * largest)))
    return replace(volumes, items=held)


class _Conformed:
    """A volume that is read, turned, stretched and standardised when its values are asked for."""

    def __init__(
        self, item: Any, name: str, header: _Header, convention: Convention, dtype: np.dtype[Any]
    ) -> None:
        self._item, self._name, self._header, self._convention = item, name, header, convention
        self.shape, self.dtype = convention.shape, dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        volume = sets.read_one(self._item, self._name)
        volume = _turned(volume, self._header.orientation, self._convention.orientation)
        if volume.shape != self.shape:
            volume = _resized(volume, self.shape)
        if self._convention.standardises:
            volume = _standardised(volume)
        return volume.astype(dtype or self.dtype, copy=False)


def _resized(volume: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Return a host volume stretched to `shape`."""
    real = working_type(volume.dtype)
    matrices = [
        None if size == new else _resampling(size, new).astype(real)
        for size, new in zip(volume.shape, shape, strict=True)
    ]
    return np.asarray(modes.products(np, np.ascontiguousarray(volume, real), matrices))


def _resampling(size: int, new: int) -> Matrix:
    """Linear interpolation between cell centres, widened against aliasing where it shrinks."""
    centres = (np.arange(new) + 0.5) * size / new - 0.5
    weights = (1 - np.abs(np.arange(size) - centres[:, None]) / max(1, size / new)).clip(min=0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _standardised(volume: NDArray[Any]) -> NDArray[Any]:
    # What is not finite stays so, and is refused by name where the volume is used.
    with np.errstate(all="ignore"):
        level = volume.mean(dtype=np.float64)
        centred = np.subtract(volume, level, dtype=np.float64, order="C")
        deviation = math.sqrt(np.vdot(centred, centred) / centred.size)
        # Stretching leaves its rounding on a constant volume, which must not become its pattern.
        is_flat = deviation <= 4 * np.finfo(working_type(volume.dtype)).eps * abs(level)
        centred *= 0 if is_flat else 1 / deviation
    return np.asarray(centred)


def _turned(volume: NDArray[Any], stated: str | None, target: str | None) -> NDArray[Any]:
    """Return a view with the axes flipped and exchanged from one orientation to another."""
    if stated is None or target is None or stated == target:
        return volume
    from nibabel import orientations

    turn = orientations.ornt_transform(*map(orientations.axcodes2ornt, (stated, target)))
    return np.asarray(orientations.apply_orientation(volume.T, turn).T)


def _turned_shape(header: _Header, target: str | None) -> Shape:
    if header.orientation is None:
        return header.shape
    return checks.shape(_turned(np.broadcast_to(0, header.shape), header.orientation, target).shape)


def _is_ct(volumes: VolumeSet) -> bool:
    """Return whether the first, the middle and the last volume are all in Hounsfield units."""
    places = sorted({0, len(volumes) // 2, len(volumes) - 1})
    return all(_in_hounsfield(sets.read_one(volumes.items[k], volumes.names[k])) for k in places)


def _in_hounsfield(volume: NDArray[Any]) -> bool:
    """Return whether a scan has air or lung at −1000 to −700, soft tissue near 0, and little bone.

    NIfTI does not name the modality. MRI is positive, and maps of phase or change are symmetric.
    """
    air, tissue, bone = (
        np.count_nonzero((volume >= low) & (volume <= high)) / volume.size
        for low, high in ((-1050, -700), (-150, 150), (700, 1050))
    )
    return bool(min(air, tissue) > 0.01 and air > 4 * bone)


def _is_file(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) or (isinstance(item, io.Stack) and bool(item.path))


def headers(volumes: VolumeSet) -> list[_Header]:
    """Return each volume's shape, type and orientation, and refuse what is no volume."""
    if not len(volumes):
        raise InputError("the set holds no volume; give at least one")
    if hasattr(whole := volumes.items, "shape") and hasattr(whole, "dtype"):
        return [_Header(checks.shape(whole.shape[1:]), np.dtype(whole.dtype))] * len(volumes)
    return list(map(_header, volumes.items, volumes.names))


def _header(item: Any, name: str) -> _Header:
    if isinstance(item, str | os.PathLike):
        with io.open(item) as stack:
            return _header(stack, name)
    item = item if hasattr(item, "shape") else np.asarray(item)
    if len(item.shape) != 3 or 0 in item.shape:
        raise InputError(f"{name} has the shape {tuple(item.shape)}; give volumes of three axes")
    stated = geometry_of(item).orientation if isinstance(item, io.Stack) else None
    return _Header(checks.shape(item.shape), np.dtype(item.dtype), stated)
