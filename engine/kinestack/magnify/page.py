"""The page of a magnification: a slice through time before and after, and where it acted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.magnify.footage import extremes
from kinestack.magnify.record import Magnification
from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section
from kinestack.report.panels import strip
from kinestack.verbs import Summary

MAPS = ("change",)

_LONGEST_SLICE = 128
_MARK = (255, 160, 0)


def measure(record: Magnification) -> Summary:
    low, high = record.band
    facts = {
        "method": record.parameters["method"],
        "band": f"{low:.4g} to {high:.4g} Hz, at {record.fps:g} fps ({record.fps_source})",
        "gain": f"{record.gain:g}",
        "largest change": f"{record.largest_change:.3g} grey levels",
    }
    values = {
        name: getattr(record, name) for name in ("fps", "fps_source", "gain", "largest_change")
    }
    values |= {"method": facts["method"], "low": low, "high": high}
    if "file" in record.exhibits:
        facts["magnified frames"] = values["file"] = record.exhibits["file"]
    return Summary(facts, values, record.notes, title="Motion magnification")


def draw(record: Magnification) -> list[Section]:
    part = _busiest(record)
    sections = [
        Section("A slice through time", [_slice(record, part)]),
        Section("Where the picture changed", [_change(record, part)]),
    ]
    if record.path is not None:
        sections.append(Section("The followed region", [_path(record.path, record.fps)]))
    return sections


def _busiest(record: Magnification) -> range:
    """The stretch of the line that changed most, short enough for single pixels to show."""
    squares = (record.after.astype(float) - record.before) ** 2
    along = squares.reshape(*squares.shape[:2], -1).sum(axis=(0, 2))
    length = min(_LONGEST_SLICE, len(along))
    start = int(np.convolve(along, np.hanning(length + 2)[1:-1], "valid").argmax())
    return range(start, start + length)


def _as_bytes(values: NDArray[Any], like: NDArray[Any], colour: bool) -> NDArray[np.uint8]:
    low, high = extremes(like)
    levels = np.rint(255 * ((values - np.float64(low)) / (high - low or 1)).clip(0, 1))
    return np.asarray(levels if colour else levels[..., None].repeat(3, -1), np.uint8)


def _slice(record: Magnification, part: range) -> Figure:
    kind, index = record.line
    before, after = (s[:, part.start : part.stop] for s in (record.before, record.after))
    edges = 0, len(before) / record.fps, part.stop - 0.5, part.start - 0.5
    with plots.plot(1, 1, height=3.0) as drawn:
        for axes, title, values in zip(
            drawn.axes, ("original", "magnified"), (before, after), strict=True
        ):
            picture = _as_bytes(values, before.swapaxes(0, 1), before.ndim == 3).swapaxes(0, 1)
            axes.imshow(picture, extent=edges, aspect="auto", interpolation="nearest")
            axes.set(title=title, xlabel="time (s)", ylabel="column" if kind == "row" else "row")
    caption = f"Part of {kind} {index} in the first {len(before)} frames. What vibrates is a wave."
    return Figure("slice", drawn.image, caption)


def _change(record: Magnification, part: range) -> Figure:
    picture = _as_bytes(record.frame, record.frame, record.frame.ndim == 3)
    (kind, index), half = record.line, max(picture.shape) // 512
    lines = picture if kind == "row" else picture.swapaxes(0, 1)
    lines[max(0, index - half) : index + half + 1, part.start : part.stop] = _MARK
    # The change is known in cells of 2×2 pixels.
    change = record.change.repeat(2, 0).repeat(2, 1)[: picture.shape[0], : picture.shape[1]]
    panels = [
        Panel("first frame", picture, bar=False),
        Panel("change (grey levels)", change, (0, record.largest_change or 1), key="change"),
    ]
    caption = "The slice's place, and the root mean square of what was added to each pixel."
    return Figure("change", strip(panels, "magma", side=768), caption)


def _path(path: NDArray[Any], fps: float) -> Figure:
    with plots.plot(1, height=2.0) as drawn:
        (axes,) = drawn.axes
        for course, name, colour in zip(
            path.T, ("right", "down"), (plots.BLUE, plots.ORANGE), strict=True
        ):
            axes.plot(np.arange(len(path)) / fps, course, color=colour, label=name)
        axes.set(xlabel="time (s)", ylabel="travel (px)")
        axes.legend()
    return Figure("path", drawn.image, "The smooth path of its centre, which is not magnified.")
