"""Picking the reader for a path."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kinestack.errors import InputError
from kinestack.io import images
from kinestack.io.arrays import ArrayReader
from kinestack.io.options import Options
from kinestack.io.reader import Reader, reading, require_file, single_image
from kinestack.io.stack import Stack


class _Format(NamedTuple):
    module: str
    """Has ``open_reader(path, options)``, and is imported only when it is needed."""
    suffixes: tuple[str, ...]
    takes: tuple[str, ...] = ()
    """Which of the options `dataset` and `axes` mean something for it."""


_FOLDER = _Format("folder", ())
_FORMATS = (
    _Format("hdf5", (".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".nx5"), ("dataset", "axes")),
    _Format("matlab", (".mat",), ("dataset", "axes")),
    _Format("photron", (".cih", ".cihx", ".mraw")),
    _Format("npy", (".npy",), ("axes",)),
    _Format("tiff", (".tif", ".tiff", ".btf", ".tf8"), ("dataset", "axes")),
    _Format("video", (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".gif")),
)


def open(
    path: str | os.PathLike[str],
    *,
    fps: float | None = None,
    frames: slice | None = None,
    roi: tuple[slice, slice] | None = None,
    channel: int | str | None = None,
    dataset: str | None = None,
    axes: str | None = None,
) -> Stack:
    """Open a recording as a lazy stack of shape (T, H, W).

    Parameters
    ----------
    path : path-like
        An HDF5, NeXus, MATLAB, npy, TIFF, Photron or video file, or a folder or glob of
        numbered images.
    fps : float, optional
        Frames per second of the recording, in place of the file's own rate.
    frames : slice, optional
        The frames to use. A step divides the stack's rate.
    roi : (slice, slice), optional
        The rows and columns to use.
    channel : int or str, optional
        An index from 0, or "red", "green", "blue" or "luma". Colour is luma by default.
    dataset : str, optional
        The path of a dataset in an HDF5 file, the name of a MATLAB variable (with dots for
        struct fields), or the number or name of a TIFF series.
    axes : str, optional
        The stored order of an HDF5, MATLAB, npy or TIFF array, such as "HWT" or "TCHW".

    Returns
    -------
    Stack

    Raises
    ------
    InputError
        If the source is missing, damaged or ambiguous, or a selection is empty or out of range.
    """
    options = Options.checked(fps, frames, roi, channel, dataset, axes)
    source = os.fspath(path)
    if not source or re.match(r"[a-zA-Z][\w+.-]+://", source):
        raise InputError(f"{source!r} is not a local path; give a file or folder on this computer")
    # Absolute, so that later reads survive a change of directory.
    location = Path(source).expanduser().absolute()
    with reading(location, "a file", OSError):
        kind = _format_of(location)
    for name in ("dataset", "axes"):
        if name not in kind.takes and getattr(options, name) not in (None, "THW"):
            raise InputError(f"{name} does not apply to {source}; leave it out")
    reader: Reader = import_module(f"kinestack.io.{kind.module}").open_reader(location, options)
    try:
        return Stack(reader, source, options)
    except InputError:
        reader.close()
        raise


def wrap(array: Any) -> Stack:
    """Present a lazy array as a stack, without reading it.

    Parameters
    ----------
    array : array-like, shape (T, H, W)
        An h5py dataset, a Zarr array, or anything with `shape`, `dtype` and NumPy slicing.

    Returns
    -------
    Stack
        Without a frame rate. Closing it leaves `array` open.
    """
    if isinstance(array, Stack):
        return array
    source = f"{type(array).__module__.partition('.')[0]}.{type(array).__name__}"
    if not all(hasattr(array, name) for name in ("shape", "dtype", "__getitem__")):
        raise InputError(f"a {source} is not an array; give one with shape, dtype and slicing")
    if len(array.shape) != 3:
        raise InputError(f"the array has the shape {array.shape}; give a stack of shape (T, H, W)")
    if getattr(array, "is_virtual", False):
        from kinestack.io.hdf5 import require_sources

        require_sources(array)
    mapping = array.view if isinstance(array, np.memmap) else None
    return Stack(ArrayReader(array, "THW", None, source, mapping), source, Options())


def _format_of(path: Path) -> _Format:
    if path.is_dir() or (not path.exists() and re.search(r"[*?[]", str(path))):
        return _FOLDER
    require_file(path)
    suffix = path.suffix.lower()
    for kind in _FORMATS:
        if suffix in kind.suffixes:
            return kind
    if suffix in images.SUFFIXES:
        raise single_image(path)
    known = " ".join(suffix for kind in _FORMATS for suffix in kind.suffixes)
    raise InputError(f"{path} is not of a known format; give a folder of images or one of {known}")
