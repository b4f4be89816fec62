"""Picking the reader for a path."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

from numpy.typing import DTypeLike

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.catalogue import (
    DICOM,
    FOLDER,
    RAW,
    TIFF,
    are_pictures,
    format_of,
    members,
    parts_of,
)
from kinestack.io.catalogue import format_name as format_name
from kinestack.io.formats import folder, images, joined, numbering, photron, raw
from kinestack.io.options import Options
from kinestack.io.reader import Reader, listing, reading
from kinestack.io.stack import Stack

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def open(
    path: Paths,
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
    times: Literal["even"] | None = None,
) -> Stack:
    """Open a recording as a stack of T frames of H×W pixels, which are read on demand.

    Parameters
    ----------
    path : path-like, or a list of them
        An HDF5, NeXus, MATLAB, npy, npz, TIFF, NIfTI, DICOM, Photron, CINE, SER, video or raw
        file; a Zarr store; a folder or glob of numbered images, raw frames or DICOM slices; or a
        glob or list of the files of one recording, which are joined. A list keeps its order.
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
        for struct fields), the number or name of a TIFF or DICOM series, or the index of a
        microscope's plane or position.
    axes : str, optional
        The stored order of an array, such as "HWT" or "TCHW".
    shape, dtype, offset
        For raw binary: the stored shape, or (H, W) for as many frames as there are; the type,
        such as "uint16" or ">u2"; and the bytes before the first pixel.
    times : "even", optional
        Take the frames as evenly spaced, whatever the timestamps or the files' numbers say.

    Returns
    -------
    Stack
        Of shape (T, H, W), with one value for each pixel. Close it, or use it in a `with` block.

    Raises
    ------
    InputError
        If the source is missing, damaged or ambiguous, or a selection is empty or out of range.

    Examples
    --------
    >>> import tempfile, numpy as np, kinestack as ks
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/run.npy", np.zeros((10, 32, 48), np.uint8))
    ...     with ks.open(f"{folder}/run.npy", fps=200, frames=slice(0, 10, 2)) as stack:
    ...         print(stack.shape, stack.fps, stack[0].dtype)
    (5, 32, 48) 100.0 uint8

    References
    ----------
    - ITU-R Recommendation BT.601, which defines luma, the weighted sum of red, green and blue.
    - The manual's page "Files", which says what is read of each format.
    """
    options = Options.checked(fps, frames, roi, channel, dataset, axes, shape, dtype, offset, times)
    return open_with(path, options)


def open_with(path: Paths, options: Options) -> Stack:
    """`open` with options that are checked already."""
    location: Path | None
    if isinstance(path, str | os.PathLike):
        source, location = os.fspath(path), locate(path)
        reader, again = _open_one(location, options), partial(open_with, location)
    else:
        files = _listed(path)
        source = f"{files[0]} and {len(files) - 1} more" if files[1:] else str(files[0])
        location = None if files[1:] else files[0]
        reader, again = _open_several(files, None, options), partial(open_with, files)
    try:
        return Stack(reader, source, options, location, again)
    except InputError:
        reader.close()
        raise


def locate(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute one, which survives a change of directory."""
    source = os.fspath(path)
    if not source or re.match(r"[a-zA-Z][\w+.-]+://", source):
        raise InputError(f"{source!r} is not a local path; give a file or folder on this computer")
    return expanded(source).absolute()


def _open_one(path: Path, options: Options) -> Reader:
    with reading(path, "a file", OSError):
        kind = format_of(path, options)
        if kind is FOLDER:
            return _open_several(members(path, options), path, options)
        if kind.module == "photron" and (exported := photron.exported(path)):
            return _open_one(exported, options)
    kind.require_applicable(options, path)
    return cast(Reader, kind.code().open_reader(path, options))


def _open_several(files: list[Path], source: Path | None, options: Options) -> Reader:
    """Open the files of the folder or glob `source`, or those of a list, as one recording."""
    where = source or files[0].parent
    by_glob = source is None or not source.is_dir()
    if not files:
        others = sorted(file.name for file in folder.entries(where))
        held = f" (only {listing(others, 4)})" if others else ""
        raw_remedy = ", with shape= and dtype= if they are raw" * any(
            n.lower().endswith(RAW.suffixes) for n in others
        )
        raise InputError(
            f"{where} {'matches' if by_glob else 'holds'} no BMP, PNG, JPEG, PGM, TIFF or DICOM "
            f"images{held}; give the folder that holds the frames{raw_remedy}, or one stack file"
        )

    listed = None if source else numbering.as_listed(files, where)

    def frames() -> numbering.Order:
        return listed or numbering.in_order(files, where, by_glob)

    with reading(where, "a folder", OSError):
        if are_pictures(files):
            FOLDER.require_applicable(options, where)
            return folder.open_frames(frames(), options)
        kind = format_of(files[0], options)
        kind.require_applicable(options, where)
        if kind is RAW and len(files) > 1 and raw.is_picture(files[0], options):
            return folder.open_frames(frames(), options, partial(raw.read_picture, options))
    if kind is DICOM:
        return cast(Reader, kind.code().open_files(files, where, options))
    if kind is TIFF and set(files) <= set(kind.code().members(files[0])):
        return _open_one(files[0], options)
    if source:
        files = numbering.parts_in_order(files, where)
    if kind is TIFF and not by_glob and set(files) != set(parts_of(files[0], files)):
        raise InputError(
            f"{files[0]} holds several images, and so may be a recording of its own; open it by "
            f"itself, or join the parts of one recording with a glob such as {where / '*.tif'}"
        )
    if kind is TIFF and kind.code().is_scanimage(files[0]):
        # Its files may end within a volume.
        return cast(Reader, kind.code().open_reader(files[0], options, files[1:]))
    return joined.join(files, _open_part, options) if files[1:] else _open_one(files[0], options)


def _open_part(path: Path, options: Options) -> Reader:
    is_frame = format_name(path) == "tiff" and images.is_picture(path)
    return folder.picture_reader(path, options) if is_frame else _open_one(path, options)


def _listed(paths: Any) -> list[Path]:
    items = list(paths) if isinstance(paths, Iterable) else []
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(
            f"a {type(paths).__name__} is not a path or a list of paths; give one, or pass "
            "an array straight to the analysis"
        )
    return list(map(locate, items))
