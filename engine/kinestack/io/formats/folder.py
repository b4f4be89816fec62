"""Folders, globs and lists of images, each of which is one frame."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from kinestack.errors import InputError
from kinestack.io.channels import LUMA_NOTE, choose, to_grey
from kinestack.io.formats import photron
from kinestack.io.formats.images import SUFFIXES, Picture, read_picture
from kinestack.io.formats.numbering import Order
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, decode_each, reading, single_image
from kinestack.manifest import without_outputs

# Below this many pixels a frame's time goes to Python, and threads only get in each other's way.
_THREADED_PIXELS = 1 << 16
_PLAIN_SPEEDUP = 16  # How much faster an uncompressed frame is read.


class _FolderReader(Reader):
    def __init__(self, files: list[Path], options: Options, decode: Callable[..., Picture]) -> None:
        self.files = self._files = files
        self._channel, self._decode = options.channel, decode
        self._model = files[options.frame_range(len(files))[0]]
        pixels, colour, notes = decode(self._model)
        height, width, count = pixels.shape
        self.shape, self.dtype = (len(files), height, width), np.dtype(pixels.dtype)
        luma = choose(self._channel, count, colour, self._model) is None
        self.notes = (*notes, LUMA_NOTE) if luma else tuple(notes)
        self._is_luma = luma
        kind = SUFFIXES.get(self._model.suffix.lower())
        self.lossy_coding = "JPEG" if kind == "jpeg" else None
        plain = kind not in ("jpeg", "png")
        plain = plain and self._model.stat().st_size >= height * width * self.dtype.itemsize
        self._threaded = height * width >= _THREADED_PIXELS * (_PLAIN_SPEEDUP if plain else 1)

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        files = self._files[frames]

        def decode(position: int) -> None:
            file = files[position]
            whole = out.shape[1:] == self.shape[1:]
            pixels, colour, _ = self._decode(file, out[position] if whole else None)
            height, width, count = pixels.shape
            if (height, width) != self.shape[1:] or pixels.dtype != self.dtype:
                raise InputError(
                    f"{file} is {height}×{width} {pixels.dtype}, but {self._model.name} is "
                    f"{self.shape[1]}×{self.shape[2]} {self.dtype}; remove it or leave it out"
                )
            # An optimiser saves the colourless frames of a colour sequence as grey.
            index = 0 if count == 1 else choose(self._channel, count, colour, file)
            if not np.may_share_memory(pixels, out):
                out[position] = to_grey(pixels[rows, columns], index)

        decode_each(decode, len(files), self._threaded)

    def colours(self, frames: slice, rows: slice, columns: slice) -> Array | None:
        if not self._is_luma:
            return None
        files = self._files[frames]
        size = (len(range(part.stop)[part]) for part in (rows, columns))
        out = np.empty((len(files), *size, 3), self.dtype)

        def decode(position: int) -> None:
            out[position] = self._decode(files[position]).pixels[rows, columns, :3]

        decode_each(decode, len(files), self._threaded)
        return np.moveaxis(out, 3, 0)


def open_frames(
    order: Order, options: Options, decode: Callable[..., Picture] = read_picture
) -> Reader:
    """Open files of one frame each. `decode` works as `read_picture` does."""
    reader = _FolderReader(order.files, options, decode)
    if len(order.files) == 1:
        raise single_image(order.files[0])
    reader.frame_numbers = order.numbers
    reader.notes += tuple(order.notes)
    reader.rate = photron.rate_beside(order.files[0], len(order.files), is_numbered=True)
    if reader.rate and order.numbers and np.diff(order.numbers).min() > 1:
        reader.rate = None  # Some of the saved frames were picked out.
    return reader


def picture_reader(file: Path, options: Options) -> Reader:
    """Return a reader of one frame."""
    return _FolderReader([file], options, read_picture)


def entries(path: Path) -> list[Path]:
    """Return what a folder holds or a glob matches, less what is hidden and what runs wrote.

    A glob keeps the data that runs wrote, and even their figures if it matches nothing else.
    """
    with reading(path, "a folder", OSError, ValueError):
        if path.is_dir():
            found = path.iterdir()
        else:
            # Folders that exist are taken literally, even with brackets in their names.
            root = next(parent for parent in path.parents if parent.is_dir())
            found = root.glob(str(path.relative_to(root)))
        visible = [file for file in found if not file.name.startswith(".")]
        if path.is_dir():
            return without_outputs(visible)
        return without_outputs(visible, keep_data=True) or visible


def pictures(files: list[Path]) -> list[Path]:
    """Return those of `files` that are named as images are."""
    return [file for file in files if file.suffix.lower() in SUFFIXES and not file.is_dir()]
