"""Stored numbers that stand for others: a scale, an offset and a value for no data."""

import base64
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from kinestack.io.reader import Array, Reader, batches

_NO_DATA = ("_FillValue", "missing_value", "nodata")


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the narrowest type that holds NaN besides the values of `dtype`."""
    return dtype if dtype.kind in "fc" else np.promote_types(dtype, np.float32)


class _Calibrated(Reader):
    def __init__(self, stored: Reader, scale: float, offset: float, missing: list[float]) -> None:
        self._stored, self._scale, self._offset, self._missing = stored, scale, offset, missing
        self.inherit(stored)
        self.dtype = float_type(stored.dtype)
        self.black_level = stored.black_level and scale * stored.black_level + offset
        if (scale, offset) != (1, 0):
            self.notes += (f"As the file asks, values are {scale:g} × stored {offset:+g}.",)
        self.notes += tuple(f"Pixels of the no-data value {v:g} are read as NaN." for v in missing)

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

    def close(self) -> None:
        self._stored.close()


def scaled(reader: Reader, scale: float, offset: float) -> Reader:
    """Return a reader of scale × stored + offset."""
    return reader if (scale, offset) == (1, 0) else _Calibrated(reader, scale, offset, [])


class _Reinterpreted(Reader):
    """Whole numbers whose bits are meant with the other signedness."""

    def __init__(self, stored: Reader, dtype: np.dtype[Any]) -> None:
        self.inherit(stored)
        self._stored, self.dtype = stored, dtype

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        self._stored.read(frames, rows, columns, out.view(self._stored.dtype))

    def close(self) -> None:
        self._stored.close()


def by_attributes(reader: Reader, attributes: Mapping[str, Any], is_netcdf: bool) -> Reader:
    """Apply the attributes that netCDF, xarray and GDAL write on their arrays."""
    missing = sorted({value for name in _NO_DATA for value in _numbers(attributes, name)})
    if "_Unsigned" in attributes and reader.dtype.kind in "iu":
        kind = "u" if text(attributes["_Unsigned"]).lower() == "true" else "i"
        reader = _Reinterpreted(reader, np.dtype(f"{kind}{reader.dtype.itemsize}"))
        missing = sorted({float(np.int64(value).astype(reader.dtype)) for value in missing})
    scale = (*_numbers(attributes, "scale_factor"), 1.0)[0]
    offset = (*_numbers(attributes, "add_offset"), 0.0)[0]
    # Elsewhere a lone "scale_factor" may as well be the size of a pixel.
    if not (missing or is_netcdf or "add_offset" in attributes or "_Unsigned" in attributes):
        return reader
    return _Calibrated(reader, scale, offset, missing) if missing else scaled(reader, scale, offset)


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
