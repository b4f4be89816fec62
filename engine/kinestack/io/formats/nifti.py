"""NIfTI-1 and NIfTI-2 volumes and time series. nibabel reads the header."""

import zlib
from pathlib import Path
from typing import Any

import nibabel

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, given_order, require_frames
from kinestack.io.blocks import RawArray
from kinestack.io.calibration import scaled
from kinestack.io.formats import inflating
from kinestack.io.options import Options
from kinestack.io.reader import PinnedFile, Reader, reading, single_image
from kinestack.io.timing import Rate, positive

_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_LONGEST_HEADER = 540


def open_reader(path: Path, options: Options) -> Reader:
    """Open an (i, j, k) volume as frames k of rows j, or a one-slice series as frames t."""
    errors = (OSError, ValueError, KeyError, zlib.error, nibabel.spatialimages.HeaderDataError)
    packed = path.suffix.lower() == ".gz"
    with reading(path, "NIfTI", *errors), path.open("rb") as file:
        header = header_of(path)
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        order = order_of(shape, options.axes, path)
        scale, offset = header.get_slope_inter()
        unit = header.get_xyzt_units()[1]
        store = inflating.inflate(file, 0, inflating.GZIP) if packed else PinnedFile(path)
    start = header.get_data_offset() or header.single_vox_offset
    array = RawArray(store, start, shape, dtype, fortran=True)
    require_frames(array, order, path)
    reader = ArrayReader(array, order, options.channel, path, array.map)
    if order.index("T") == 3 and (step := positive(header["pixdim"][4])) and unit in _SECONDS:
        reader.rate = Rate(1 / (step * _SECONDS[unit]), "NIfTI pixdim")
    return reader if scale is None else scaled(reader, scale, offset)


def header_of(path: Path) -> Any:
    """Return nibabel's header of a file."""
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEADER)
        if path.suffix.lower() == ".gz":
            start = inflating.peek(file, 0, inflating.GZIP, _LONGEST_HEADER)
    kinds: list[Any] = [nibabel.Nifti2Header, nibabel.Nifti1Header]
    for kind in kinds:
        if kind.may_contain_header(start):
            # nibabel's own checks would print to the terminal.
            return kind(start[: kind.sizeof_hdr], check=False)
    raise ValueError("it has no NIfTI header")


def order_of(shape: tuple[int, ...], axes: str | None, path: Path) -> str:
    """Return the letter of each stored axis."""
    if len(shape) < 3:
        raise single_image(path)
    if axes is not None:
        return given_order(axes, shape, path)
    further = "".join("T" if size > 1 else "1" for size in shape[2:])
    if further.count("T") > 1:
        raise InputError(
            f"{path} holds a series of volumes, of the shape {shape}; choose one slice through "
            'time with axes="WHCT", or one volume with axes="WHTC", and its index with channel='
        )
    return "WH" + (further if "T" in further else "T" + further[1:])
