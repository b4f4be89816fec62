"""Stored numbers that stand for others: a scale, an offset and a value for no data."""

import base64
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kinestack.io.arrays import ArrayReader
from kinestack.io.reader import Array, Reader, batches

_NO_DATA = ("_FillValue", "missing_value", "nodata")
LIMITS = ("valid_range", "valid_min", "valid_max")
_ANY = (-np.inf, np.inf)


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the narrowest type that holds NaN besides the values of `dtype`."""
    return dtype if dtype.kind in "fc" else np.promote_types(dtype, np.float32)


class _Calibrated(Reader):
    def __init__(
        self,
        stored: Reader,
        scale: float,
        offset: float,
        missing: Sequence[float] = (),
        valid: tuple[float, float] = _ANY,
    ) -> None:
        self._stored, self._scale, self._offset, self._missing = stored, scale, offset, missing
        self._valid = valid
        self.inherit(stored)
        self.dtype = float_type(stored.dtype)
        self.black_level = stored.black_level and scale * stored.black_level + offset
        if (scale, offset) != (1, 0):
            self.scaling = stored.dtype, scale, offset
            self.notes += (f"As the file asks, values are {scale:g} × stored {offset:+g}.",)
        self.notes += tuple(f"Pixels of the no-data value {v:g} are read as NaN." for v in missing)
        if valid != _ANY:
            self.notes += (f"Stored values beyond {valid[0]:g} to {valid[1]:g} are read as NaN.",)

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        for some, part in batches(frames, out, self.chunk_frames):
            stored = np.empty(part.shape, self._stored.dtype)
            self._stored.read(some, rows, columns, stored)
            part[...] = stored
            with np.errstate(over="ignore"):
                if (self._scale, self._offset) != (1, 0):
                    part *= self._scale
                    part += self._offset
                for value in self._missing:
                    part[stored == value] = np.nan
                if self._valid != _ANY:
                    part[(stored < self._valid[0]) | (stored > self._valid[1])] = np.nan

    def close(self) -> None:
        self._stored.close()


def scaled(reader: Reader, scale: float, offset: float) -> Reader:
    """Return a reader of scale × stored + offset."""
    return reader if (scale, offset) == (1, 0) else _Calibrated(reader, scale, offset)


class Reinterpreted(Reader):
    """Whole numbers whose bits are meant with the other signedness.

    They are `shifted` if they are stored half their range higher, as by ImageJ.
    """

    def __init__(self, stored: Reader, dtype: np.dtype[Any], shifted: bool = False) -> None:
        self.inherit(stored)
        self._stored, self.dtype, self._shifted = stored, dtype, shifted

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        self._stored.read(frames, rows, columns, out.view(self._stored.dtype))
        if self._shifted:
            out ^= np.iinfo(self.dtype).min

    def close(self) -> None:
        self._stored.close()


def by_attributes(reader: Reader, attributes: Mapping[str, Any], is_netcdf: bool) -> Reader:
    """Apply the attributes that netCDF, xarray and GDAL write on their arrays."""
    missing = [value for name in _NO_DATA for value in _numbers(attributes, name)]
    lows, highs = _numbers(attributes, "valid_min"), _numbers(attributes, "valid_max")
    if len(ends := _numbers(attributes, "valid_range")) == 2:
        lows, highs = ends[:1], ends[1:]
    stated = [np.asarray(attributes[name]).dtype.kind for name in LIMITS if name in attributes]
    if "_Unsigned" in attributes and reader.dtype.kind in "iu":
        kind = "u" if text(attributes["_Unsigned"]).lower() == "true" else "i"
        reader = Reinterpreted(reader, np.dtype(f"{kind}{reader.dtype.itemsize}"))
        for values in (missing, lows, highs) if "f" not in stated else (missing,):
            values[:] = [float(np.int64(value).astype(reader.dtype)) for value in values]
    scale = (*_numbers(attributes, "scale_factor"), 1.0)[0]
    offset = (*_numbers(attributes, "add_offset"), 0.0)[0]
    valid = (*lows, -np.inf)[0], (*highs, np.inf)[0]
    if "f" in stated and reader.dtype.kind in "iu":
        # CF wants the limits in the stored type, but many files give them in true values.
        low, high = sorted((end - offset) / (scale or 1) for end in valid)
        valid = low - 0.5, high + 0.5
    if reader.dtype.kind in "iu":
        whole = np.iinfo(reader.dtype)
        valid = _ANY if valid[0] <= whole.min and valid[1] >= whole.max else valid
    valid = valid if valid[0] < valid[1] and reader.dtype.kind != "c" else _ANY
    if missing or valid != _ANY:
        return _Calibrated(reader, scale, offset, sorted(set(missing)), valid)
    # Elsewhere a lone "scale_factor" may as well be the size of a pixel.
    is_packed = is_netcdf or "add_offset" in attributes or "_Unsigned" in attributes
    return scaled(reader, scale, offset) if is_packed else reader


def true_values(picture: Array, attributes: Mapping[str, Any], is_netcdf: bool) -> Array:
    """Return one picture with its attributes applied."""
    reader = by_attributes(ArrayReader(picture[None], "THW", None, "it"), attributes, is_netcdf)
    out = np.empty(reader.shape, reader.dtype)
    frame, rows, columns = (slice(0, size, 1) for size in reader.shape)
    reader.read(frame, rows, columns, out)
    return out.reshape(picture.shape)


def text(value: Any) -> str:
    """Return an attribute as text, whether it is bytes or an array of one string."""
    first = next(iter(np.ravel(value).tolist()), "")
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first)


def _numbers(attributes: Mapping[str, Any], name: str) -> list[float]:
    value = attributes[name] if name in attributes else ()  # noqa: SIM401 (h5py's get is slow)
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):
        value = struct.unpack("<d", base64.b64decode(value))  # As xarray puts floats into JSON.
    try:
        numbers = np.ravel(value).astype(float)
    except (TypeError, ValueError):
        return []
    return [float(number) for number in numbers if not np.isnan(number)]
