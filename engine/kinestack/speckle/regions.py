"""Regions of the frame, and the means of maps over each."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, Device, host
from kinestack.errors import InputError
from kinestack.io.imagej_rois import Patch
from kinestack.pca.pixels import ValidPixels
from kinestack.results import Record
from kinestack.speckle.region_files import Frame, read_regions
from kinestack_kernels import windows as kernels

RegionsLike: TypeAlias = Any
"""Rectangles as (rows, columns) pairs of slices, in a list or by name; boolean images by name; an
image of whole labels, in which 0 is no region; a `Segmentation`, or another result with regions;
the path of a label picture, a ``.roi``, a ``RoiSet.zip`` or a saved result; or None for the whole
frame."""

_MOST_REGIONS = 4096
_FORMS = "give rectangles such as {'seed': np.s_[10:60, 20:90]}, or an image of whole labels"


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Record, kind="speckle.Regions"):
    """Parts of the frame, which may overlap. They cut it into *cells*, which do not.

    Attributes
    ----------
    names : tuple of str
        The name of each region.
    pixels : (regions,) int64
        How many of each region's pixels are neither masked nor saturated.
    cells : (H, W) int32
        Each pixel's cell, or −1 where it is left out or in no region.
    members : (regions, cells) bool
        Which cells make up each region.
    """

    names: tuple[str, ...]
    pixels: NDArray[np.int64]
    cells: NDArray[np.int32]
    members: NDArray[np.bool_]

    @classmethod
    def of_frame(cls, regions: RegionsLike, shape: tuple[int, int]) -> Self:
        """Return the regions in a frame of this `shape`, with no pixel left out."""
        if isinstance(regions, str | os.PathLike):
            regions = read_regions(Path(regions), Frame.of(shape))
        regions = getattr(regions, "regions", None) or regions
        if isinstance(regions, Regions):
            names, cells, members = _from_found(regions, shape)
        elif hasattr(regions, "shape"):
            names, cells, members = _from_labels(backend.to_host(regions), shape)
        elif isinstance(regions, Mapping | list | tuple) and len(regions):
            names, cells, members = _from_parts(regions, shape)
        else:
            raise InputError(f"regions is {regions!r}; {_FORMS}")
        return cls(tuple(names), _sizes(cells, members), cells, members)

    @classmethod
    def checked(cls, regions: RegionsLike, used: ValidPixels) -> Self:
        """Return the regions among the pixels that are `used`."""
        if regions is None:
            names: tuple[str, ...] = ("all",)
            cells, members = np.zeros(used.shape, np.int32), np.eye(1, dtype=bool)
        else:
            whole = cls.of_frame(regions, used.shape)
            if used.mask is None:
                return whole
            names, cells, members = whole.names, whole.cells, whole.members
        if used.mask is not None:
            np.copyto(cells, -1, where=~used.mask)
        sizes = np.array([used.count], np.int64) if regions is None else _sizes(cells, members)
        if not sizes.any():
            raise InputError("every region is masked; move them, or use no mask (--mask none)")
        return cls(names, sizes, cells, members)

    def without(self, saturated: NDArray[np.bool_] | None) -> Self:
        """The regions less their saturated pixels, unless that would leave nothing at all."""
        if saturated is None:
            return self
        cells, places = self.cells.copy(), np.flatnonzero(saturated)
        sizes = self.pixels - _sizes(cells.ravel()[places], self.members)
        cells.ravel()[places] = -1
        return replace(self, cells=cells, pixels=sizes) if sizes.any() else self

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence that names the regions with no pixel left, if there are any."""
        empty = [name for name, size in zip(self.names, self.pixels, strict=True) if not size]
        note = f"These regions are masked or saturated, and have no values: {', '.join(empty)}."
        return (note,) if empty else ()

    def image(self, name: str) -> NDArray[np.bool_]:
        """Return an (H, W) boolean image of the pixels that are used in the region `name`."""
        inside: NDArray[np.bool_] = np.append(self.members[self.names.index(name)], False)
        return inside[self.cells]

    def no_sums(self, xp: Any, maps: int) -> Array:
        """What `add` adds to."""
        return xp.zeros((maps, self.members.shape[1], 2))

    def means(self, sums: Array) -> NDArray[np.float64]:
        """(maps, regions), on the host; NaN where a region has no finite pixel."""
        total, count = np.moveaxis(backend.to_host(sums), 2, 0) @ self.members.T.astype(float)
        means: NDArray[np.float64] = total / np.where(count > 0, count, np.nan)
        return means

    def counts(self, sums: Array) -> NDArray[np.float64]:
        """Return the (maps, regions) numbers of finite pixels, on the host."""
        return np.asarray(backend.to_host(sums)[..., 1] @ self.members.T.astype(float))


def add(device: Device, maps: Array, cells: Array, sums: Array, squared: bool = False) -> None:
    """Add (maps, rows, columns), or their squares, to the `sums` of the `cells` that they cover."""
    device.launch(kernels.add_by_cell, len(cells), len(maps), maps, cells, squared, sums)


_Parts: TypeAlias = tuple[list[str], NDArray[np.int32], NDArray[np.bool_]]


def _runs(image: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The value and the length of each run. Regions have few, so these are quick to work on."""
    flat = image.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1])[: flat.size])
    return flat[starts], np.diff(starts, append=flat.size)


def _sizes(cells: NDArray[np.int32], members: NDArray[np.bool_]) -> NDArray[np.int64]:
    values, lengths = _runs(cells)
    counts = np.bincount(values + 1, lengths, members.shape[1] + 1)
    return np.asarray(members @ counts[1:], np.int64)


def _from_found(regions: Regions, shape: tuple[int, int]) -> _Parts:
    if regions.cells.shape != shape:
        raise InputError(
            f"the regions were found in frames of shape {regions.cells.shape}, but these have "
            f"shape {shape}; select the same part of both (--roi)"
        )
    cells, members = (backend.to_host(each) for each in (regions.cells, regions.members))
    return list(regions.names), cells.copy(), members


def _from_labels(image: NDArray[Any], shape: tuple[int, int]) -> _Parts:
    if image.shape != shape:
        raise InputError(
            f"the labels have shape {image.shape}, but the frames have shape {shape}; {_FORMS}"
        )
    values, lengths = _runs(image)
    if values.dtype.kind == "f":
        # ImageJ and GIS tools clear a float image's background to NaN. Infinity is refused.
        values = np.nan_to_num(values, posinf=-1, neginf=-1)
    if values.dtype.kind not in "buif" or not ((values >= 0) & (values == values.round())).all():
        raise InputError(
            "the labels are not all whole numbers from 0; use 0 for no region, or give the result "
            "of segment itself, since its labels use −1"
        )
    labels = np.unique(values[values > 0])
    if not 0 < len(labels) <= _MOST_REGIONS:
        raise InputError(
            f"the image has {len(labels)} labels besides 0; give 1 to {_MOST_REGIONS} regions"
        )
    numbers = np.where(values > 0, np.searchsorted(labels, values), -1).astype(np.int32)
    names = [str(int(label)) for label in labels.tolist()]
    return names, numbers.repeat(lengths).reshape(shape), np.eye(len(labels), dtype=bool)


def _from_parts(parts: Mapping[Any, Any] | Sequence[Any], shape: tuple[int, int]) -> _Parts:
    listed = [parts] if _is_rectangle(parts) else parts
    named = listed if isinstance(listed, Mapping) else dict(enumerate(listed, 1))
    if len({str(name) for name in named}) < len(named):
        raise InputError("two regions have the same name; give each its own")
    cells, owners = np.zeros(shape, np.int32), [frozenset[int]()]
    for index, (name, part) in enumerate(named.items()):
        # Each region splits the cells that it covers.
        view, place = (
            (cells[part.place], part.inside)
            if isinstance(part, Patch)
            else (cells, place_of(str(name), part, shape))
        )
        covered = np.unique(_runs(inside := view[place])[0])
        split = np.zeros(len(owners), np.int32)
        split[covered] = len(owners) + np.arange(len(covered))
        view[place] = split[covered[0]] if len(covered) == 1 else split.take(inside)
        owners += [owners[cell] | {index} for cell in covered]
    kept = np.setdiff1d(_runs(cells)[0], 0)
    members = np.array([[index in owners[cell] for cell in kept] for index in range(len(named))])
    numbers = np.full(len(owners), -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    for rows in host.bands(cells):
        cells[rows] = numbers.take(cells[rows])
    return [str(name) for name in named], cells, members


def _is_rectangle(part: Any) -> bool:
    return isinstance(part, tuple | list) and [type(side) for side in part] == [slice, slice]


def place_of(name: str, part: Any, shape: tuple[int, int]) -> Any:
    if getattr(part, "shape", None) == shape and np.dtype(part.dtype) == bool:
        if not (part := backend.to_host(part)).any():
            raise InputError(f"the region {name} is empty; mark its pixels as true")
        return part
    if not _is_rectangle(part):
        raise InputError(f"the region {name} is no rectangle or boolean image; {_FORMS}")
    for side, size, axis in zip(part, shape, ("rows", "columns"), strict=True):
        ends = [end for end in (side.start, side.stop) if end is not None]
        inside = all(isinstance(end, Integral) and abs(int(end)) <= size for end in ends)
        if not inside or side.step not in (None, 1) or not range(size)[side]:
            raise InputError(
                f"the region {name} has the {axis} {side.start}:{side.stop}, but the frames have "
                f"0:{size}; give a span within them"
            )
    return tuple(part)
