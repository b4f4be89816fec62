"""The one way in for whatever holds frames: paths, arrays, handles and other libraries' readers."""

import copy
import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.errors import InputError
from kinestack.io import clocks, time_axis
from kinestack.io.arrays import ArrayReader, choose_array
from kinestack.io.blocks import behind
from kinestack.io.calibration import LIMITS, float_type, true_values
from kinestack.io.conventions import Coordinate, Labels
from kinestack.io.formats import folder, images
from kinestack.io.opening import locate, open_with
from kinestack.io.options import Options, as_slice
from kinestack.io.reader import Reader
from kinestack.io.sequences import FrameSequence, spooled
from kinestack.io.stack import Stack
from kinestack.io.time_axis import TimeAxis
from kinestack.io.timing import Rate, positive

_PICKLING_LIBRARIES = ("numpy", "dask", "xarray", "zarr")
_NETCDF_LOCK = threading.Lock()
"""That library is not safe from several threads, even on different files."""


def wrap(
    array: Any,
    *,
    fps: float | None = None,
    times: Any = None,
    frames: slice | None = None,
    roi: tuple[slice, slice] | None = None,
    channel: int | str | None = None,
    axes: str | None = None,
) -> Stack:
    """Present anything that holds frames as a stack. Every analysis does this to its input.

    Parameters
    ----------
    array : array-like
        An xarray, h5py, Zarr or netCDF4 array, which is read as its file would be, with its axes'
        names, missing values and times; anything else with `shape`, `dtype` and NumPy slicing; a
        sequence of frames, such as a reader of pims; or an iterator over frames, which is copied
        to scratch space. A `Stack` takes only `fps` and `times`.
    times : (T,) array or "even", optional
        When each frame was taken, in seconds, before `frames` selects some. "even" sets aside the
        times that the source states.
    fps, frames, roi, channel, axes
        As in `kinestack.open`.

    Returns
    -------
    Stack
        Of shape (T, H, W), with NaN for masked values. Closing the stack leaves `array` open.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> stack = ks.io.wrap(np.zeros((32, 48, 10), np.uint8), axes="HWT", fps=50)
    >>> stack.shape, stack.times[:3]
    ((10, 32, 48), array([0.  , 0.02, 0.04]))

    References
    ----------
    - Eaton et al., NetCDF Climate and Forecast (CF) Metadata Conventions, for the meaning of
      axes, units of time, scale factors and missing values.
    """
    options = Options.checked(fps, frames, roi, channel, None, axes)
    if not isinstance(array, Stack):
        return wrap_with(array, options, times)
    if options != Options(fps=options.fps):
        raise InputError("the stack is open already; select frames, roi and channel when opening")
    if fps is None and times is None:
        return array
    retimed = copy.copy(array)
    retimed.time_axis = _retimed(array.time_axis, times).at_rate(fps)
    return retimed


def wrap_with(data: Any, options: Options, times: Any = None) -> Stack:
    """`wrap` with options that are checked already."""
    library = type(data).__module__.partition(".")[0]
    source = f"{library}.{type(data).__name__}"
    if isinstance(data, Mapping):
        arrays = {str(name): item for name, item in data.items() if hasattr(item, "dtype")}
        return wrap_with(arrays[choose_array(arrays, None, source)], options, times)
    path = None
    if library == "h5py":
        from kinestack.io.formats import hdf5

        reader, path = hdf5.handle_reader(data, options)
    else:
        reader = _reader(data, library, options, source)
    reopen = partial(wrap_with, data) if path is None else partial(_reopened, path, data.name)
    stack = Stack(reader, source, options, None, reopen)
    stack.travels_by_value = path is None and library not in _PICKLING_LIBRARIES
    # Asking xarray for its data would load a lazy array.
    held = getattr(getattr(data, "variable", None), "_data", data)
    stack.wrapped = held if isinstance(held, np.ndarray) else None
    if times is not None:
        whole = _retimed(time_axis.fit(reader)[0], times).at_rate(options.fps)
        stack.time_axis = whole[as_slice(options.frame_range(len(whole)))]
    return stack


def is_path(data: Any) -> bool:
    """Return whether `data` is for `open`: a path, or a list of the files of one recording."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def open_pictures(path: str | os.PathLike[str], options: Options) -> Stack:
    """Open a recording or, as a stack of one frame, a single picture."""
    if not images.is_picture(path, options.dataset):
        return open_with(path, options)
    file = locate(path)
    if file.suffix.lower() in images.SUFFIXES:
        reader = folder.picture_reader(file, options)
    else:
        picture = images.read_image(file, dataset=options.dataset)
        reader = ArrayReader(picture[None], "THW", options.channel, file)
    return Stack(reader, os.fspath(path), options, file, partial(open_pictures, file))


def as_frames(picture: Any) -> Any:
    """Return a 2-D array of any library as a stack of one frame, with all that it says."""
    if hasattr(picture, "expand_dims"):
        return picture.expand_dims("frame")
    values = picture.compute() if hasattr(picture, "compute") else np.asanyarray(picture[:])
    attributes = getattr(picture, "attrs", None)
    return (true_values(values, attributes, False) if attributes else values)[None]


def _reader(data: Any, library: str, options: Options, source: str) -> Reader:
    if library == "zarr":
        from kinestack.io.formats import zarr

        return zarr.handle_reader(data, options)
    labels, rate = Labels(library, {}), _stated_rate(data)
    if hasattr(data, "coords") and hasattr(data, "dims"):
        labels, array = _xarray_labels(data), data.variable
    elif hasattr(data, "ncattrs") and hasattr(data, "group"):
        labels, array = _netcdf_labels(data), data
    elif _slices_like_numpy(array := backend.adopt(data)):
        array = data if np.ma.isMaskedArray(data) else array
    elif hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, str):
        array = FrameSequence(data)
    elif isinstance(data, Iterable) and not isinstance(data, str):
        array = spooled(data)
    else:
        raise InputError(
            f"a {source} is not an array; give a stack of three axes (T, H, W), its frames one by "
            "one, or for kinestack.open a path"
        )
    order, notes = labels.order(array, options, source, trusts_shape=True)
    mapping, files = array.view if isinstance(array, np.memmap) else None, []
    if (block := behind(array)) is not None:
        files, array = [array.filename], block
    reader = ArrayReader(array, order, options.channel, source, mapping)
    if (masked := _masked_type(array)) is not None:
        reader.dtype = float_type(masked)
    if library == "netCDF4":
        reader.lock = _NETCDF_LOCK
    reader.files = files
    reader.rate = rate
    reader.notes += tuple(notes)
    return labels.applied(reader, order, source)


def _slices_like_numpy(data: Any) -> bool:
    """Readers of frames, such as those of pims, have a shape too, but take only a frame's index."""
    if hasattr(data, "frame_shape") or not all(
        hasattr(data, name) for name in ("shape", "dtype", "__getitem__")
    ):
        return False
    if hasattr(data, "chunks") or hasattr(data, "read_direct") or not hasattr(data, "__len__"):
        return True
    corner = tuple(min(1, size) for size in data.shape)
    try:
        return bool(np.shape(data[tuple(map(slice, corner))]) == corner)
    except (TypeError, IndexError, ValueError, KeyError):
        return False


def _stated_rate(data: Any) -> Rate | None:
    """Return the rate of a reader of pims or imageio. Either may have read it from a video."""
    try:
        fps = data.get_meta_data().get("fps") if hasattr(data, "get_meta_data") else data.frame_rate
    except (AttributeError, NotImplementedError, TypeError):
        return None
    return Rate(rate, "video or camera header") if (rate := positive(fps)) else None


def _xarray_labels(data: Any) -> Labels:
    def coordinate(axis: int) -> Coordinate | None:
        along = [c for c in data.coords.values() if c.dims == (data.dims[axis],)]
        found = [Coordinate(c.values, c.attrs) for c in along]
        own = [each for each, c in zip(found, along, strict=True) if c.name == data.dims[axis]]
        # Frames may be indexed by their number, with their times beside that.
        return next(iter([each for each in own + found if each.is_time] + own), None)

    # Once xarray has unpacked the values, limits in the stored type no longer describe them.
    is_unpacked = {"scale_factor", "add_offset", "_Unsigned"} & set(getattr(data, "encoding", ()))
    attributes = {k: v for k, v in data.attrs.items() if not (is_unpacked and k in LIMITS)}
    return Labels("xarray", attributes, [str(name) for name in data.dims], coordinate)


def _netcdf_labels(variable: Any) -> Labels:
    """netCDF4 masks and scales by itself, unless it was told not to."""
    group = variable.group()

    def coordinate(axis: int) -> Coordinate | None:
        found = group.variables.get(variable.dimensions[axis])
        return None if found is None else Coordinate(found, {"units": getattr(found, "units", "")})

    applied = {"_FillValue", "missing_value", *LIMITS} if variable.mask else set()
    applied |= {"scale_factor", "add_offset", "_Unsigned"} if variable.scale else set()
    attributes = {key: variable.getncattr(key) for key in set(variable.ncattrs()) - applied}
    return Labels("netCDF", attributes, variable.dimensions, coordinate, [vars(group)])


def _masked_type(array: Any) -> np.dtype[Any] | None:
    """Return the type of the values if some may be masked."""
    # Dask keeps an empty array of the class of its chunks, and netCDF4 unpacks as it reads.
    sample = array[(slice(0, 1),) * array.ndim] if hasattr(array, "ncattrs") else array
    sample = getattr(array, "_meta", sample)
    is_masked = np.ma.isMaskedArray(sample) or getattr(array, "is_masked", False)
    return np.dtype(sample.dtype) if is_masked else None


def _retimed(axis: TimeAxis, times: Any) -> TimeAxis:
    """Return `axis` with the user's `times`."""
    if times is None:
        return axis
    if isinstance(times, str) and times == "even":
        return axis.evened()
    seconds = np.asarray(times)
    if (
        seconds.dtype.kind not in "uif"
        or seconds.ndim != 1
        or not clocks.is_usable(seconds, len(axis))
    ):
        raise InputError(
            f'times must be "even", or {len(axis)} rising numbers: the seconds of each frame'
        )
    ticks, period = clocks.fit(seconds, 0.0, None, may_be_late=False)
    return TimeAxis(
        ticks * axis.step, float(f"{axis.step / period:.10g}"), "given times", axis.step
    )


def _reopened(path: Path, dataset: str, options: Options) -> Stack:
    from kinestack.io.formats import hdf5

    reader = hdf5.open_reader(path, replace(options, dataset=dataset), trusts_shape=True)
    return Stack(reader, str(path), options)
