"""Decoding TIFF pages, alone or as the planes of a lazy array."""

import itertools
import logging
import math
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from kinestack.errors import InputError
from kinestack.io.blocks import read_at
from kinestack.io.calibration import float_type
from kinestack.io.orientation import EXIF_TAG, Orientation
from kinestack.io.reader import Array, PinnedFile, decode_each, reading

_GDAL_NODATA = 42113
# tifffile would guess the pages of an old ScanImage file from its size, and miss the last.
_AS_PAGES: dict[str, Any] = {"is_scanimage": False}
SIGNED = (1.0, -32768.0)
"""The calibration with which ImageJ keeps signed 16-bit values as unsigned ones."""


@contextmanager
def open_tiff(path: Path) -> Iterator[Any]:
    """Yield a `TiffFile`. Its complaints stay out of the log, as damage is raised instead."""
    thread = threading.get_ident()

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    tifffile.logger().addFilter(from_elsewhere)
    try:
        # A damaged file makes tifffile raise anything from struct.error to AssertionError.
        with reading(path, "TIFF", Exception), tifffile.TiffFile(path, **_AS_PAGES) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(from_elsewhere)


class Page:
    """One page, which can be decoded after its `TiffFile` is closed.

    Attributes
    ----------
    axes : str
        tifffile's letters for `shape`, except that S is only for colour: other samples are C.
    as_stored : bool
        No palette, inversion, turn or no-data value comes between the stored values and the pixels.
    """

    def __init__(self, page: Any, file: PinnedFile) -> None:
        self.file, self._tables = file, page.jpegtables
        self._offsets, self._counts = page.dataoffsets, page.databytecounts
        self._key = key = page.keyframe
        self._decode = None if key.is_final else key.decode
        self.compressed = key.compression != COMPRESSION.NONE
        self.shape: tuple[int, ...] = key.shape
        self.dtype: np.dtype[Any] = np.dtype(key.dtype.char)
        colour = key.photometric == PHOTOMETRIC.RGB or (
            key.photometric == PHOTOMETRIC.YCBCR and key.compression == COMPRESSION.JPEG
        )
        self.axes: str = key.axes if colour else key.axes.replace("S", "C")

        # ImageJ stores its display table in these two ways; the measurements are the values.
        displayed = not key.parent.is_imagej and key.samplesperpixel == 1
        self._inverted = (
            displayed and key.photometric == PHOTOMETRIC.MINISWHITE and self.dtype.kind in "bu"
        )
        self._palette = None
        if displayed and key.photometric == PHOTOMETRIC.PALETTE:
            table = key.colormap.T
            eight_bits = key.bitspersample <= 8 and table.max() > 255
            self._palette = (table >> 8 if eight_bits else table).astype(
                np.uint8 if key.bitspersample <= 8 else np.uint16
            )
            self.shape, self.axes = (*self.shape, 3), self.axes + "S"
            self.dtype = self._palette.dtype
        # Not tifffile's `nodata`, which is 0 for GDAL's usual choice, the lowest float32.
        of_file = key.parent.pages.first.tags.valueof(_GDAL_NODATA)
        self._nodata = key.tags.valueof(_GDAL_NODATA, default=of_file)
        self._blanked = self._nodata is not None
        self._values = self.dtype
        if self._blanked:
            self.dtype = float_type(self.dtype)
        self._orientation = Orientation.from_exif(key.tags.valueof(EXIF_TAG))
        self._lying = self.shape
        self.shape = (
            self._upright(np.broadcast_to(0, self.shape)).shape
            if any(self._orientation)
            else self.shape
        )
        is_changed = self._inverted or self._blanked or any(self._orientation)
        self.as_stored = self._palette is None and not is_changed
        is_native = self.dtype.newbyteorder(key.parent.byteorder).isnative
        self._is_bare = self.as_stored and self._decode is None and is_native

    def moved(self, offsets: Any, counts: Any) -> Self:
        """Return a page like this one, whose strips lie elsewhere in the file."""
        other = object.__new__(type(self))  # Several times as fast as copy.copy.
        other.__dict__ = vars(self) | {"_offsets": offsets, "_counts": counts}
        return other

    def notes(self) -> list[str]:
        """Return what a user should know about the values of this page."""
        notes = self._orientation.notes("the TIFF")
        if self._inverted:
            notes.append("The TIFF stores white as zero; its values were inverted.")
        if self._blanked:
            wider = f", so {self._values} becomes {self.dtype}" * (self._values != self.dtype)
            notes.append(f"Pixels of the no-data value {self._nodata} are read as NaN{wider}.")
        return notes

    def is_whole(self) -> bool:
        """Say whether all of the page's data lies within the file."""
        offsets, counts = self._offsets, self._counts
        ends = map(operator.add, offsets, counts)
        return len(offsets) == len(counts) and 0 < max(ends, default=0) <= self.file.size

    def read(self, out: Array | None = None, file: Any = None) -> Array:
        """Return the pixels, in the C-contiguous `out` if that is given, from the open `file`."""
        if file is None:
            with self.file.open() as opened:
                return self.read(out, opened)
        if out is None:
            out = np.empty(self.shape, self.dtype)
        if self._is_bare:
            read_at(file, self._offsets[0], out)
            return out
        if any(self._orientation):
            out[...] = self._upright(self._read_lying(file, np.empty(self._lying, self.dtype)))
            return out
        return self._read_lying(file, out)

    def _upright(self, pixels: Array) -> Array:
        return self._orientation.upright(pixels, self.axes.index("Y"))

    def _read_lying(self, file: Any, out: Array) -> Array:
        key = self._key
        in_place = self._palette is None and self._values == self.dtype
        stored = out if in_place else np.empty(key.shape, key.dtype.char)
        # Each codec has an error class of its own.
        with reading(self.file.path, "TIFF", Exception):
            self._read_stored(file, stored.reshape(key.shaped))
            if self._blanked:
                with np.errstate(over="ignore"):
                    missing = stored == float(self._nodata)
        if self._inverted:
            stored ^= stored.dtype.type(2**key.bitspersample - 1)
        if not in_place:
            out[...] = stored if self._palette is None else self._palette[stored.astype(np.intp)]
        if self._blanked:
            if self._palette is None and "S" in self.axes:
                # A colour with no red in it is still a colour.
                missing = missing.all(axis=self.axes.index("S"), keepdims=True)
            np.copyto(out, np.nan, where=missing if self._palette is None else missing[..., None])
        return out

    def _read_stored(self, file: Any, out: Array) -> None:
        key = self._key
        if self._decode is None:
            file.seek(self._offsets[0])
            if file.readinto(out.reshape(-1).view(np.uint8)) != out.nbytes:
                raise EOFError("a page is cut short")
            if not out.dtype.newbyteorder(key.parent.byteorder).isnative:
                out.byteswap(inplace=True)
            return
        absent = np.nan if self._blanked and out.dtype.kind in "fc" else key.nodata
        segments = zip(self._offsets, self._counts, strict=True)
        for index, (offset, count) in enumerate(segments):
            file.seek(offset)
            segment, (sample, z, y, x, _), (depth, height, width, _) = self._decode(
                file.read(count) or None,
                index,
                jpegtables=self._tables,
                jpegheader=key.jpegheader,
            )
            target = out[sample, z : z + depth, y : y + height, x : x + width]
            # Tiles overhang the image, and a sparse file leaves some out.
            target[...] = absent if segment is None else segment[*map(slice, target.shape)]


class PageArray:
    """Equal pages as a lazy array, in which the `leading` axes count pages.

    A page is anything with the `shape`, `dtype`, `file`, `compressed` and `read` of a `Page`.
    """

    def __init__(self, pages: list[Any], leading: tuple[int, ...]) -> None:
        self._pages = pages
        self._numbers = np.arange(len(pages)).reshape(leading)
        self.shape = leading + pages[0].shape
        self.dtype = pages[0].dtype

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        out = np.empty(np.broadcast_to(0, self.shape)[key].shape, self.dtype)
        self.read_direct(out, key)
        return out

    def read_direct(self, out: Array, key: tuple[Any, ...]) -> None:
        """Fill `out` with ``self[key]``, where `key` has an index or a slice for each axis."""
        split = self._numbers.ndim
        chosen = self._numbers[key[:split]]
        pages = [self._pages[number] for number in chosen.flat]
        planes = out.reshape(len(pages), *out.shape[chosen.ndim :])

        def decode(position: int, file: Any = None) -> None:
            page = pages[position]
            if planes[position].size == math.prod(page.shape):
                page.read(planes[position].reshape(page.shape), file)
            else:
                planes[position] = page.read(None, file)[key[split:]]

        if pages[0].compressed:
            decode_each(decode, len(pages), threaded=True)
            return
        for pinned, positions in itertools.groupby(range(len(pages)), lambda k: pages[k].file):
            with pinned.open() as file:
                for position in positions:
                    decode(position, file)


def full_pages(tiff: Any) -> Iterator[Any]:
    """Yield the pages of a file with all their tags, without thumbnails and masks."""
    for index in range(len(tiff.pages)):
        page = tiff.pages.get(index, cache=False)
        if not (index and (page.is_reduced or page.is_mask)):
            yield page


def read_picture(path: Path, room: Array | None) -> tuple[Array, bool, list[str]]:
    """Return a one-image TIFF as (H, W, C), whether it is colour, and notes."""
    with open_tiff(path) as tiff:
        first, *others = full_pages(tiff)
        page = Page(first, PinnedFile(path))
        # ImageJ may follow one page's tags with the pixels of many.
        images = (tiff.imagej_metadata or {}).get("images", 1)
        if others or "Z" in page.axes or min(images, tiff.filehandle.size // first.nbytes) > 1:
            raise InputError(f"{path} holds several images where one is needed; open it by itself")
        fits = room is not None and (room.shape, room.dtype) == (page.shape, page.dtype)
        pixels = page.read(room if fits else None)
        scale, offset = line = imagej_calibration(tiff)
    notes = page.notes()
    if line == SIGNED and pixels.dtype == np.uint16:
        pixels = (pixels ^ np.uint16(0x8000)).view(np.int16)
    elif line != (1, 0):
        pixels = pixels.astype(float_type(pixels.dtype)) * scale + offset
        notes.append(f"As the file asks, values are {scale:g} × stored {offset:+g}.")
    pixels = np.moveaxis(pixels, 0, -1) if page.axes[0] != "Y" else np.atleast_3d(pixels)
    return (pixels[..., :1] if has_only_alpha(first) else pixels), "S" in page.axes, notes


def imagej_calibration(tiff: Any) -> tuple[float, float]:
    """Return the scale and the offset with which ImageJ measures a file's whole numbers."""
    stated = tiff.imagej_metadata or {}
    # ImageJ's function 0 is a straight line. Its other curves serve to read off densities.
    if stated.get("cf") != 0 or tiff.pages.first.dtype.kind != "u":
        return 1.0, 0.0
    return float(stated.get("c1", 1)), float(stated.get("c0", 0))


def has_only_alpha(page: Any) -> bool:
    """Say whether a page is grey, with transparency as its second sample."""
    return bool(page.samplesperpixel == 2 and any(page.extrasamples))
