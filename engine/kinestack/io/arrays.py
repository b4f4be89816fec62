"""Frames out of any sliceable array, whatever the order of its axes."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.errors import InputError
from kinestack.io.channels import LUMA_NOTE, choose, to_grey
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, batches, listing, single_image, truncated, undecided

_SMALLEST_PHOTO = 16


def location(array: Any) -> str | None:
    """What all handles on one HDF5 dataset or local Zarr array share; None for anything else."""
    if hasattr(array, "is_virtual"):
        from h5py import h5o

        # Links give one dataset many names.
        return f"{os.path.realpath(array.file.filename)}:{h5o.get_info(array.id).addr}"
    if (root := getattr(getattr(array, "store", None), "root", None)) is not None:
        return os.path.realpath(Path(root, array.path))
    return getattr(array, "location", None)


class ArrayReader(Reader):
    """Reads an object with `shape`, `dtype` and NumPy slicing.

    `order` has a letter for each stored axis: T, H, W, C for unrelated channels, S for colour
    samples, or 1 for an axis of which only index 0 is read. `mapping` returns a memory map of
    the whole array. An array with the attribute `fortran` is one uncompressed block, and its
    `read_direct` takes any strides.
    """

    lock: AbstractContextManager[Any] = nullcontext()

    def __init__(
        self,
        array: Any,
        order: str,
        channel: int | str | None,
        source: Path | str,
        mapping: Callable[[], Array] | None = None,
    ) -> None:
        self.dtype = np.dtype(array.dtype).newbyteorder("=")
        if self.dtype.kind not in "buifc":
            raise InputError(f"{source} holds {array.dtype}, not numbers; give a numeric array")
        self._array, self._mapping, self.location = array, mapping, location(array)
        self._order = order.replace("S", "C")
        sizes = dict(zip(self._order, map(int, array.shape), strict=True))
        self.shape = (sizes["T"], sizes["H"], sizes["W"])
        self._samples = sizes.get("C", 1)
        self._channel = choose(channel, self._samples, "S" in order, source)
        if self._channel is None:
            self.notes += (LUMA_NOTE,)
        kept = [
            axis for axis in self._order if axis in ("THWC" if self._channel is None else "THW")
        ]
        self._turn = tuple(kept.index(axis) for axis in "THWC"[: len(kept)])
        if chunks := getattr(array, "chunks", None):
            # Dask lists every chunk's length, where h5py and Zarr give one.
            self.chunk_frames, self.chunk_rows = (int(np.max(chunks[order.index(a)])) for a in "TH")
        elif hasattr(array, "fortran"):
            frames, rows, columns = map((order[::-1] if array.fortran else order).index, "THW")
            self.reads_bands = rows < max(frames, columns)
            self.chunk_frames = self.shape[0] if rows < frames else 1
            self.chunk_rows = 1 if self.reads_bands else None

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        if self._channel is None:
            self._read_luma(frames, rows, columns, out)
        elif hasattr(self._array, "fortran"):
            as_stored = out.transpose(np.argsort(self._turn))
            self._array.read_direct(as_stored, self._key(frames, rows, columns))
        elif self._turn == (0, 1, 2) and hasattr(self._array, "read_direct"):
            self._array.read_direct(out, self._key(frames, rows, columns))
        else:
            for some, part in batches(frames, out, self.chunk_frames):
                part[...] = self._take(some, rows, columns)

    def colours(self, frames: slice, rows: slice, columns: slice) -> Array | None:
        if self._channel is not None:
            return None
        return np.moveaxis(self._take(frames, rows, columns), 3, 0).astype(self.dtype, copy=False)

    def mapped(self) -> Array | None:
        if self._mapping is None or self._channel is None:
            return None
        view: Array = self._mapping()[self._key(*[slice(None)] * 3)]
        return view.transpose(self._turn)

    def _key(self, frames: slice, rows: slice, columns: slice) -> tuple[Any, ...]:
        channel = slice(0, 3, 1) if self._channel is None else self._channel
        parts = {"T": frames, "H": rows, "W": columns, "C": channel, "1": 0}
        return tuple(parts[axis] for axis in self._order)

    def _take(self, frames: slice, rows: slice, columns: slice) -> Array:
        with self.lock:
            part = self._array[self._key(frames, rows, columns)]
        part = part.compute() if hasattr(part, "compute") else part
        if np.ma.is_masked(part):
            if self.dtype.kind not in "fc":
                raise InputError("some frames have masked values; convert the array to floats")
            part = part.astype(self.dtype).filled(np.nan)
        return backend.to_host(getattr(part, "values", part)).transpose(self._turn)

    def _read_luma(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        for some, part in batches(frames, out, self.chunk_frames):
            for frame, pixels in zip(part, self._take(some, rows, columns), strict=True):
                frame[...] = to_grey(pixels, None)


def choose_array(arrays: Mapping[str, Any], wanted: str | None, path: Path | str) -> str:
    """Return `wanted` if it names one of `arrays`, and without it the name of the only stack."""
    if wanted is not None and wanted in arrays:
        return wanted
    sizes = {name: f"{name} {array.shape}" for name, array in arrays.items()}
    stacks = [name for name, a in arrays.items() if len(a.shape) >= 3 and a.dtype.kind in "buifc"]
    if not stacks:
        held = listing(list(sizes.values())) or "nothing"
        raise InputError(
            f"{path} has no numeric 3-D array (it holds {held}); "
            "save the frames as one array of shape (T, H, W)"
        )
    if wanted is None and len(stacks) == 1:
        return stacks[0]
    cause = "several stacks" if wanted is None else f"no array {wanted!r}"
    raise undecided(path, cause, [sizes[name] for name in stacks])


def choose_picture(
    shapes: Mapping[str, tuple[int, ...]], wanted: str | None, path: Path
) -> str | None:
    """Return the name of the picture that is meant; None if a stack is, or there is no picture."""
    pictures = [name for name, shape in shapes.items() if len(shape) == 2 and min(shape) > 1]
    if wanted is not None:
        return wanted if wanted in pictures else None
    if not pictures or any(len(shape) > 2 for shape in shapes.values()):
        return None
    if len(pictures) > 1:
        raise undecided(path, "several pictures", [f"{name} {shapes[name]}" for name in pictures])
    return pictures[0]


def require_frames(block: Any, order: str, source: Path | str) -> None:
    """Refuse an uncompressed block that reaches past the end of its file."""
    count = block.shape[order.index("T")]
    if (whole := block.share_present(count)) < count:
        frames_are_outermost = order.replace("1", "")[-1 if block.fortran else 0] == "T"
        raise truncated(source, whole if frames_are_outermost else 0, count)


def given_order(axes: str, shape: tuple[int, ...], source: Path | str) -> str:
    """Return the user's `axes` as an order for `shape`; axes of length 1 may go unnamed."""
    if len(axes) == len(shape):
        return axes
    if len(axes) == sum(size != 1 for size in shape):
        letters = iter(axes)
        return "".join("1" if size == 1 else next(letters) for size in shape)
    raise InputError(
        f"axes={axes!r} names {len(axes)} axes, but {source} has the shape {shape}; "
        "give one letter for each axis"
    )


def refuse_photo(shape: tuple[int, ...], source: Path | str) -> None:
    """Refuse a 3-D array that is more likely one colour image than a stack."""
    if shape[2] in (3, 4) and min(shape[:2]) >= _SMALLEST_PHOTO:
        raise InputError(
            f"{source} has the shape {shape}, like a single colour image; "
            'if it is a stack, name its order with axes="THW" or axes="HWT"'
        )


def unlabelled_order(array: Any, options: Options, source: Path | str) -> tuple[str, list[str]]:
    """Return the order of an array whose file does not name its axes, and notes on the choice."""
    shape = tuple(array.shape)
    if len(shape) == 2:
        raise single_image(source)
    if options.axes is not None:
        return given_order(options.axes, shape, source), []
    if len(shape) == 3:
        refuse_photo(shape, source)
        if shape[0] == shape[1] != shape[2] and shape[0] >= _SMALLEST_PHOTO:
            return "THW", [
                f"The shape {shape} was read as (T, H, W); "
                'if the frames are square and time comes last, give axes="HWT".'
            ]
        return "THW", []
    is_rgb = shape[3:] == (3,) and array.dtype.kind != "c"
    if is_rgb or (shape[3:] == (4,) and array.dtype == np.uint8):
        return "THWS", ["The last axis was taken as red, green and blue, in that order."]
    if sum(size != 1 for size in shape) == 3:
        return given_order("THW", shape, source), []
    raise InputError(
        f"{source} has the shape {shape}, but a stack has the three axes (T, H, W); "
        'give such an array, or name a channel axis as in axes="TCHW" and choose a channel'
    )
