"""What the names, coordinates and attributes of an array mean, in a file or out of one.

HDF5, netCDF, Zarr and xarray all come through here, so that they agree.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import unlabelled_order
from kinestack.io.calibration import by_attributes, text
from kinestack.io.options import Options
from kinestack.io.reader import Reader, single_image
from kinestack.io.time_axis import TimeAxis
from kinestack.io.timing import SECONDS, Rate, Stamps, from_attributes, positive

_TIMES = "kinestack_times"
TIME_NAMES = ("time", "t", "times", "timestamp", "timestamps", "valid_time", "date", "datetime")
_LETTERS = {
    **dict.fromkeys([*TIME_NAMES, "frame", "frames", "nframes"], "T"),
    **dict.fromkeys(["y", "lat", "latitude", "row", "rows", "height", "northing", "rlat"], "H"),
    **dict.fromkeys(["x", "lon", "longitude", "col", "cols", "column", "columns", "width"], "W"),
    **dict.fromkeys(["ny", "yc", "south_north"], "H"),
    **dict.fromkeys(["nx", "xc", "west_east", "easting", "rlon"], "W"),
    **dict.fromkeys(["c", "channel", "channels"], "C"),
    **dict.fromkeys(["rgb", "rgba", "colour", "color"], "S"),
}


class Coordinate(NamedTuple):
    """The values along one axis, which are read only if it is that of time."""

    values: Any
    attributes: Mapping[str, Any]

    @property
    def unit(self) -> float | None:
        """The seconds in its unit, which may be written as in "hours since 2020-01-01"."""
        words = text(self.attributes.get("units", self.attributes.get("unit", ""))).lower().split()
        return SECONDS.get(words[0]) if words else None

    @property
    def is_time(self) -> bool:
        """Whether its type or its unit is one of time."""
        kind = self.values.dtype.kind
        is_date = kind == "O" and len(self.values) > 0 and hasattr(self.values[0], "timetuple")
        return kind in "mM" or is_date or self.unit is not None


@dataclass(frozen=True)
class Labels:
    """All that is said about an array besides its values."""

    kind: str
    """The format's name, as users know it."""
    attributes: Mapping[str, Any]
    names: Sequence[str | None] = ()
    coordinate: Callable[[int], Coordinate | None] = lambda axis: None
    inherited: Sequence[Mapping[str, Any]] = ()
    """The attributes of the groups around it, from the inside out."""

    def order(
        self, array: Any, options: Options, source: str, trusts_shape: bool = False
    ) -> tuple[str, list[str]]:
        """Return the order of the axes as `ArrayReader` takes it, and notes on the choice.

        With `trusts_shape`, three axes without names are (T, H, W), whatever their sizes.
        """
        shape = tuple(array.shape)
        is_named = options.axes is None and len(self.names) == len(shape) >= 3
        letters = [self._letter(axis) for axis in range(len(shape))] if is_named else []
        if not set(letters) & set("THW"):
            if trusts_shape and len(shape) == 3 and options.axes is None:
                return "THW", []
            return unlabelled_order(array, options, source)
        if (order := _completed(letters, shape)) is not None:
            return order, []
        if "T" not in letters and "S" in letters:
            raise single_image(source)
        raise InputError(
            f"{source} has the axes {tuple(self.names)}, of the sizes {shape}, which do not make "
            'a stack; name their order as in axes="TCHW", and choose along C with channel='
        )

    def applied(self, reader: Reader, order: str, source: str) -> Reader:
        """Give `reader` its rate, times and black level, and return one of the true values."""
        rate, notes = from_attributes(self.kind, self.attributes, *self.inherited)
        reader.rate = rate or reader.rate
        reader.notes += tuple(notes)
        if (coordinate := self.coordinate(order.index("T"))) is not None:
            self._time(reader, coordinate, order.index("T"), source)
        reader = by_attributes(reader, self.attributes, is_netcdf=any(self.names))
        recall(reader, self.attributes)
        return reader

    def _letter(self, axis: int) -> str:
        name = str(self.names[axis])
        if letter := _LETTERS.get(name.lower()):
            return letter
        if (coordinate := self.coordinate(axis)) is not None:
            stated = "T" if coordinate.is_time else text(coordinate.attributes.get("axis", ""))
            if stated in ("T", "Y", "X"):
                return _LETTERS[stated.lower()]
        # One word may tell, as in "acq_time" or "frameHeight", where the place outranks the time.
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
        letters = {_LETTERS.get(word.lower()) for word in words}
        return next((letter for letter in "HWT" if letter in letters), "?")

    def _time(self, reader: Reader, coordinate: Coordinate, axis: int, source: str) -> None:
        if not (coordinate.is_time or (self.names and self._letter(axis) == "T")):
            return
        values, unit = np.asarray(coordinate.values[: reader.shape[0]]), coordinate.unit
        if values.dtype.kind == "O" and hasattr(values[0], "timetuple"):
            values, unit = np.array([(date - values[0]).total_seconds() for date in values]), 1.0
        elif values.dtype.kind in "mM":
            values, unit = (values - values[0]) / np.timedelta64(1, "s"), 1.0
        if values.dtype.kind not in "uif" or len(values) < 2:
            return
        # Whole nanoseconds since 1970 need more digits than a float has.
        elapsed = values.astype(np.int64 if values.dtype.kind in "ui" else np.float64)
        elapsed = elapsed - elapsed[0]
        if (np.diff(elapsed) < 0).any() and np.unique(elapsed).size == len(elapsed):
            raise InputError(
                f"the frames of {source} are not in the order of their times; sort them, as with "
                "xarray's sortby"
            )
        if unit is None:
            reader.frame_numbers = elapsed
            return
        unit *= positive(coordinate.attributes.get("scale_factor")) or 1
        step = 1.0 if values.dtype.kind in "ui" else float(np.spacing(np.abs(values).max()))
        reader.stamps = Stamps(elapsed * unit, f"{self.kind} time coordinate", step * unit)


def recorded(axis: TimeAxis, black_level: float) -> dict[str, Any]:
    """Return the attributes in which a written stack keeps its rate, times and black level."""
    stated = {"fps": axis.fps, "black_level": black_level}
    attributes: dict[str, Any] = {name: float(value) for name, value in stated.items() if value}
    if axis.may_be_playback:
        attributes["fps_source"] = "video"
    if not axis.is_even:
        attributes[_TIMES] = axis.times.tolist()
    return attributes


def recall(reader: Reader, attributes: Mapping[str, Any]) -> None:
    """Take the frames' times and the black level from the attributes that `recorded` gives."""
    if "black_level" in attributes:
        reader.black_level = positive(attributes["black_level"]) or 0.0
    if reader.rate and "fps_source" in attributes and text(attributes["fps_source"]) == "video":
        reader.rate = Rate(reader.rate.fps, "video that it was copied from")
    if _TIMES in attributes:
        stated = attributes[_TIMES]
        # ImageJ's header holds only text.
        times = np.asarray(json.loads(stated) if isinstance(stated, str) else stated, float)
        reader.stamps = Stamps(times, "frame times", is_exact=True)


def _completed(letters: list[str], shape: tuple[int, ...]) -> str | None:
    """Give the roles that no name claims to the unknown axes, if that leaves no doubt."""
    spare = len(shape) - 3
    for axis, size in enumerate(shape):
        # Time stays an axis of length one only if no other axis can stand in for it.
        if size == 1 and spare and letters[axis] not in "HWT":
            letters[axis], spare = "1", spare - 1
    if spare and "T" in letters and shape[letters.index("T")] == 1 and "?" in letters:
        letters[letters.index("T")] = "1"
    if "T" not in letters and "?" not in letters and "C" in letters:
        letters[letters.index("C")] = "T"
    if "T" in letters and "W" in letters and letters[-1] in "C?" and shape[-1] == 3 < len(shape):
        letters[-1] = "S"  # As for an array without names.
    roles = [role for role in "THW" if role not in letters]
    if not roles and letters.count("?") == 1:
        roles = ["C"]
    if letters.count("?") != len(roles):
        return None
    order = "".join(roles.pop(0) if letter == "?" else letter for letter in letters)
    return order if sorted(order.replace("1", "")) in map(sorted, ("THW", "THWC", "THWS")) else None
