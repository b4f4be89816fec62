"""Picking the reader for a path."""

import os
import re
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from numpy.typing import DTypeLike

from kinestack.errors import InputError
from kinestack.files import expanded, is_zarr
from kinestack.io.formats import images
from kinestack.io.options import Options
from kinestack.io.reader import Reader, reading, require_file, single_image
from kinestack.io.stack import Stack


class _Format(NamedTuple):
    module: str
    """Has ``open_reader(path, options)``, and is imported only when it is needed."""
    suffixes: tuple[str, ...]
    takes: tuple[str, ...] = ()
    """Which of `_PARTICULAR` mean something for it."""


_PARTICULAR = ("dataset", "axes", "shape", "dtype", "offset")
_FOLDER = _Format("folder", ())
_RAW = _Format("raw", (".raw", ".bin", ".dat"), ("axes", "shape", "dtype", "offset"))
_ZARR = _Format("zarr", (".zarr",), ("dataset", "axes"))
_FORMATS = (
    _Format("hdf5", (".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".nx5", ".nc"), ("dataset", "axes")),
    _Format("matlab", (".mat",), ("dataset", "axes")),
    _Format("photron", (".cih", ".cihx", ".mraw")),
    _Format("cine", (".cine",)),
    _Format("npy", (".npy",), ("axes",)),
    _Format("npz", (".npz",), ("dataset", "axes")),
    _Format("nifti", (".nii", ".nii.gz"), ("axes",)),
    _Format("tiff", (".tif", ".tiff", ".btf", ".tf8"), ("dataset", "axes")),
    _Format("video", (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".gif")),
    _ZARR,
    _RAW,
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
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    offset: int | None = None,
) -> Stack:
    """Open a recording as a lazy stack of shape (T, H, W).

    Parameters
    ----------
    path : path-like
        An HDF5, NeXus, MATLAB, npy, npz, TIFF, NIfTI, Photron, CINE, video or raw file, a Zarr
        store, or a folder or glob of numbered images.
    fps : float, optional
        Frames per second of the recording, in place of the file's own rate.
    frames : slice, optional
        The frames to use. A step divides the stack's rate.
    roi : (slice, slice), optional
        The rows and columns to use.
    channel : int or str, optional
        An index from 0, or "red", "green", "blue" or "luma". Colour is luma by default.
    dataset : str, optional
        The path of an array in an HDF5, Zarr or npz file, the name of a MATLAB variable (with dots
        for struct fields), or the number or name of a TIFF series.
    axes : str, optional
        The stored order of an array, such as "HWT" or "TCHW".
    shape, dtype, offset : optional
        For raw binary: the stored shape, or (H, W) for as many frames as there are; the type,
        such as "uint16" or ">u2"; and the bytes before the first pixel.

    Returns
    -------
    Stack

    Raises
    ------
    InputError
        If the source is missing, damaged or ambiguous, or a selection is empty or out of range.
    """
    options = Options.checked(fps, frames, roi, channel, dataset, axes, shape, dtype, offset)
    return open_with(path, options)


def open_with(path: str | os.PathLike[str], options: Options) -> Stack:
    """`open` with options that are checked already."""
    source, location = os.fspath(path), locate(path)
    with reading(location, "a file", OSError):
        kind = _format_of(location, options)
    for name in _PARTICULAR:
        if name not in kind.takes and getattr(options, name) not in (None, "THW"):
            raise InputError(f"{name} does not apply to {source}; leave it out")
    reader: Reader = import_module(f"kinestack.io.formats.{kind.module}").open_reader(
        location, options
    )
    try:
        return Stack(reader, source, options, location, partial(open_with, location))
    except InputError:
        reader.close()
        raise


def locate(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute one, which survives a change of directory."""
    source = os.fspath(path)
    if not source or re.match(r"[a-zA-Z][\w+.-]+://", source):
        raise InputError(f"{source!r} is not a local path; give a file or folder on this computer")
    return expanded(source).absolute()


def format_name(path: Path) -> str | None:
    """Return the module that reads `path`, by its name alone; None if there is none."""
    kind = _named_format(path)
    return None if kind is None else kind.module


def _named_format(path: Path) -> _Format | None:
    if path.is_dir():
        return _ZARR if is_zarr(path) or path.suffix.lower() == ".zarr" else _FOLDER
    if not path.exists() and re.search(r"[*?[]", str(path)):
        return _FOLDER
    return next((kind for kind in _FORMATS if path.name.lower().endswith(kind.suffixes)), None)


def _format_of(path: Path, options: Options) -> _Format:
    kind = _named_format(path)
    if kind is _FOLDER or (kind is _ZARR and path.is_dir()):
        return kind
    require_file(path)
    if kind is not None:
        return kind
    if path.suffix.lower() in images.SUFFIXES:
        raise single_image(path)
    if options.shape is not None:
        return _RAW
    known = " ".join(suffix for kind in _FORMATS for suffix in kind.suffixes)
    raise InputError(
        f"{path} is not of a known format; give a folder of images or one of {known}, or "
        "describe raw binary with shape= and dtype= (--raw-shape and --raw-type)"
    )
