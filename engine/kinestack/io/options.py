"""The options of `open`, checked once for all formats."""

import operator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from kinestack.errors import InputError
from kinestack.io.channels import parse_channel
from kinestack.io.timing import given_fps

EVERYTHING = slice(None)


@dataclass(frozen=True)
class Options:
    """What the user asked of a source; None where nothing was said."""

    fps: float | None = None
    frames: slice | None = None
    roi: tuple[slice, slice] | None = None
    channel: int | str | None = None
    dataset: str | None = None
    axes: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    offset: int | None = None
    times: str | None = None

    keeps_frames: ClassVar[bool] = True
    """Whether frames that opening has to decode are kept for the reads to come."""

    @classmethod
    def checked(
        cls,
        fps: Any,
        frames: Any,
        roi: Any,
        channel: Any,
        dataset: Any,
        axes: Any,
        shape: Any = None,
        dtype: Any = None,
        offset: Any = None,
        times: Any = None,
    ) -> Self:
        """Check what can be checked without the file, and normalise it."""
        if not (times is None or (isinstance(times, str) and times == "even")):
            raise InputError('times must be "even"; give the seconds of each frame to io.wrap')
        return cls(
            given_fps(fps),
            None if frames is None else _slice(frames, "frames"),
            checked_region(roi, "roi"),
            parse_channel(channel),
            None if dataset is None else str(dataset),
            None if axes is None else _axes(axes),
            None if shape is None else _shape(shape),
            None if dtype is None else _dtype(dtype),
            None if offset is None else _offset(offset),
            times,
        )

    def frame_range(self, count: int) -> range:
        """Return the selected frames of `count`."""
        return _within(self.frames or EVERYTHING, count, "frames")

    def window(self, height: int, width: int) -> tuple[range, range]:
        """Return the selected rows and columns of a frame."""
        rows, columns = self.roi or (EVERYTHING, EVERYTHING)
        return _within(rows, height, "rows"), _within(columns, width, "columns")

    def as_json(self) -> dict[str, Any]:
        """Return the options that were given, with slices as text such as ``"0:100:2"``."""
        given = {
            **vars(self),
            "frames": self.frames and _text(self.frames),
            "roi": self.roi and [_text(part) for part in self.roi],
            "shape": self.shape and list(self.shape),
        }
        return {name: value for name, value in given.items() if value is not None}


def as_slice(indices: range) -> slice:
    """Return the slice of an ascending range, with a stop just past its last index."""
    return slice(indices.start, indices[-1] + 1, indices.step)


def checked_region(region: Any, name: str) -> tuple[slice, slice] | None:
    """Return the option `name` as rows and columns, if it is given."""
    if region is None:
        return None
    if not (isinstance(region, tuple | list) and len(region) == 2):
        raise InputError(f"{name} is {region!r}; give two slices, such as np.s_[10:90, 20:80]")
    return _slice(region[0], f"{name} rows"), _slice(region[1], f"{name} columns")


def _slice(part: Any, name: str) -> slice:
    try:
        fields = (part.start, part.stop, part.step)
        start, stop, step = (None if field is None else operator.index(field) for field in fields)
    except (AttributeError, TypeError):
        raise InputError(
            f"{name} is {part!r}; give a slice of whole numbers, such as slice(0, 100)"
        ) from None
    if step is not None and step < 1:
        raise InputError(f"{name} has the step {step}; give a step of 1 or more")
    if start is not None and stop is not None and 0 <= stop <= start:
        raise InputError(f"{name} {start}:{stop} select nothing; give a start below the stop")
    return slice(start, stop, step)


def _axes(axes: Any) -> str:
    order = str(axes).upper().replace("Y", "H").replace("X", "W")
    if sorted(order) not in (sorted("THW"), sorted("THWC")):
        raise InputError(
            f"axes is {axes!r}; name the stored order with T, H, W and, for channels, C, "
            'each once, such as "HWT"'
        )
    return order


def _shape(shape: Any) -> tuple[int, ...]:
    sizes = np.asarray(shape)
    whole = sizes.dtype.kind in "iu" and sizes.shape in ((2,), (3,), (4,))
    if not whole or sizes[sizes < 1].tolist() not in ([], [-1] * (len(sizes) > 2)):
        raise InputError(
            f"shape is {shape!r}; give (T, H, W), or (H, W) for as many frames as the file holds"
        )
    return tuple(sizes.tolist())


def _dtype(dtype: Any) -> str:
    try:
        if (checked := np.dtype(dtype)).kind in "buifc":
            return str(checked.str)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"dtype is {dtype!r}; give one such as uint16, or >u2 for big-endian")


def _offset(offset: Any) -> int:
    if not isinstance(offset, int | np.integer) or offset < 0:
        raise InputError(f"offset is {offset!r}; give the number of bytes before the first pixel")
    return int(offset)


def _within(part: slice, size: int, name: str) -> range:
    # NumPy would clip a slice that overshoots, and so hide a wrong file or swapped axes.
    if any(end is not None and abs(end) > size for end in (part.start, part.stop)):
        raise InputError(
            f"{name} {_text(part)} are out of range, as there are {size}; select within 0:{size}"
        )
    indices = range(size)[part]
    if not indices:
        raise InputError(
            f"{name} {_text(part)} select none of the {size}; give a start below the stop"
        )
    return indices


def _text(part: slice) -> str:
    fields = [part.start, part.stop] + ([] if part.step is None else [part.step])
    return ":".join("" if field is None else str(field) for field in fields)
