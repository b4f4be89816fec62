"""Folders and globs of numbered images."""

from pathlib import Path

import numpy as np

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.channels import LUMA_NOTE, choose, to_grey
from kinestack.io.formats.images import SUFFIXES, read_picture
from kinestack.io.formats.numbering import in_order
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, decode_each, listing, reading, single_image
from kinestack.io.stack import Stack

# Below this many pixels a frame's time goes to Python, and threads only get in each other's way.
_THREADED_PIXELS = 1 << 16
_PLAIN_SPEEDUP = 16  # How much faster an uncompressed frame is read.


class _FolderReader(Reader):
    def __init__(self, files: list[Path], options: Options) -> None:
        self._files, self._channel = files, options.channel
        self._model = files[options.frame_range(len(files))[0]]
        pixels, colour, notes = read_picture(self._model)
        height, width, count = pixels.shape
        self.shape, self.dtype = (len(files), height, width), np.dtype(pixels.dtype)
        luma = choose(self._channel, count, colour, self._model) is None
        self.notes = (*notes, LUMA_NOTE) if luma else tuple(notes)
        self._is_luma = luma
        self.lossy_coding = "JPEG" if SUFFIXES[self._model.suffix.lower()] == "jpeg" else None
        plain = SUFFIXES[self._model.suffix.lower()] in ("bmp", "tiff")
        plain = plain and self._model.stat().st_size >= height * width * self.dtype.itemsize
        self._threaded = height * width >= _THREADED_PIXELS * (_PLAIN_SPEEDUP if plain else 1)

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        files = self._files[frames]

        def decode(position: int) -> None:
            file = files[position]
            whole = out.shape[1:] == self.shape[1:]
            pixels, colour, _ = read_picture(file, out[position] if whole else None)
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
            out[position] = read_picture(files[position]).pixels[rows, columns, :3]

        decode_each(decode, len(files), self._threaded)
        return np.moveaxis(out, 3, 0)


def open_reader(path: Path, options: Options) -> Reader:
    """Open the images in the folder `path`, or those that it matches as a glob."""
    by_glob, visible = not path.is_dir(), entries(path)
    images = pictures(visible)
    if not images:
        held = f" (only {listing(sorted(file.name for file in visible), 4)})" if visible else ""
        raise InputError(
            f"{path} {'matches' if by_glob else 'holds'} no BMP, PNG, JPEG or TIFF images{held}; "
            "give the folder that holds the frames, or one stack file"
        )
    files, notes = in_order(images, path, by_glob)
    reader = _FolderReader(files, options)
    if len(files) == 1:
        raise single_image(files[0])
    reader.notes += tuple(notes)
    return reader


def open_picture(path: str | Path, options: Options) -> Stack:
    """Open one image as a stack of one frame."""
    file = expanded(path).absolute()
    return Stack(_FolderReader([file], options), str(path), options, file)


def members(path: Path) -> list[Path]:
    """Return the images of a folder or glob."""
    return pictures(entries(path))


def entries(path: Path) -> list[Path]:
    """Return what a folder holds or a glob matches, less what is hidden."""
    with reading(path, "a folder", OSError, ValueError):
        if path.is_dir():
            found = path.iterdir()
        else:
            # Folders that exist are taken literally, even with brackets in their names.
            root = next(parent for parent in path.parents if parent.is_dir())
            found = root.glob(str(path.relative_to(root)))
        return [file for file in found if not file.name.startswith(".")]


def pictures(files: list[Path]) -> list[Path]:
    """Return those of `files` that are named as images are."""
    return [file for file in files if file.suffix.lower() in SUFFIXES and not file.is_dir()]
