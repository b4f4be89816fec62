"""Selections from ImageJ and Fiji: a ``.roi`` file, or the ROI Manager's ``RoiSet.zip``.

As in ImageJ, a pixel belongs to a selection if its centre lies inside the outline.
"""

import itertools
import math
import struct
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.io.reader import reading, require_file

SUFFIXES = ".roi", ".zip"

_MOST_ROIS = 4096
_MOST_BYTES = 2**24
"""For one selection. The outline of a whole thresholded frame takes a few megabytes."""
_ARC = np.exp(0.5j * np.pi * np.linspace(0, 1, 257))
_CURVE = np.linspace(0, 1, 33)[1:, None]
_POINTS_OF = {0: 1, 1: 1, 2: 2, 3: 3, 4: 0}
"""The points that follow each step of a composite path: move, line, two curves, and close."""
_ERRORS = OSError, ValueError, TypeError, LookupError, RuntimeError, EOFError
_FORMAT_ERRORS = struct.error, zlib.error, zipfile.BadZipFile


class Patch(NamedTuple):
    """The pixels that are `inside`, within the rectangle `place` of a frame."""

    place: tuple[slice, slice]
    inside: NDArray[np.bool_]


def read_rois(path: Path, rows: range, columns: range) -> dict[str, Patch]:
    """Return the selections by name, within these `rows` and `columns` of their image."""
    from roifile import ImagejRoi

    require_file(path)
    with reading(path, "ImageJ's selections", *_ERRORS, *_FORMAT_ERRORS):
        patches = {}
        for name, data in _members(path).items():
            patch = _patch(ImagejRoi.frombytes(data), name, rows, columns)
            if not patch.inside.any():
                raise InputError(
                    f"the selection {name} in {path} holds no pixel of the rows {rows[0]} to "
                    f"{rows[-1]} and the columns {columns[0]} to {columns[-1]}; draw it on a whole "
                    "frame of this recording, within any --roi"
                )
            patches[name] = patch
    return patches


def _members(path: Path) -> dict[str, bytes]:
    """Return each selection's bytes, by the name that the ROI Manager would show."""
    if path.suffix.lower() != ".zip":
        _require_size(path, path.stat().st_size)
        return {path.stem: path.read_bytes()}
    with zipfile.ZipFile(path) as archive:
        places = {PurePosixPath(entry.filename): entry for entry in archive.infolist()}
        # macOS adds a hidden twin of each file to an archive.
        found = {
            p: e for p, e in places.items() if p.suffix.lower() == ".roi" and p.name[:2] != "._"
        }
        if not 0 < len(found) <= _MOST_ROIS:
            raise InputError(
                f"{path} holds {len(found)} .roi files; save 1 to {_MOST_ROIS} selections from "
                "Fiji's ROI Manager (More, Save)"
            )
        _require_size(path, sum(entry.file_size for entry in found.values()) // 16)
        is_plain = len({place.stem for place in found}) == len(found)
        return {
            place.stem if is_plain else str(place.with_suffix("")): archive.read(entry)
            for place, entry in found.items()
        }


def _require_size(path: Path, size: int) -> None:
    if size > _MOST_BYTES:
        raise InputError(f"{path} is too large for ImageJ's selections; give a label picture")


def _patch(roi: Any, name: str, rows: range, columns: range) -> Patch:
    kind = roi.roitype.name
    if roi.subtype.name in ("TEXT", "IMAGE", "ARROW") or kind in ("ANGLE", "NOROI", "UNKNOWN"):
        raise InputError(f"the selection {name} is an annotation and no region; delete it")
    if roi.composite:
        return _filled(_composite(roi.multi_coordinates), rows, columns)
    if kind in ("RECT", "OVAL"):
        return _filled([_rounded_box(roi)], rows, columns)
    points = np.asarray(roi.coordinates(), float)
    is_closed = kind in ("POLYGON", "FREEHAND", "TRACED")
    if roi.options & type(roi.options).SPLINE_FIT and len(points) > 2:
        points = _spline(points, is_closed)
    if is_closed:
        return _filled([points], rows, columns)
    # The coordinates of lines and points are those of pixels, not of their corners.
    ends = (points, points) if kind == "POINT" else (points[:-1], points[1:])
    width = 1 if kind == "POINT" else max(1, roi.float_stroke_width or roi.stroke_width)
    return _filled(_strokes(ends[0] + 0.5, ends[1] + 0.5, width), rows, columns, union=True)


def _rounded_box(roi: Any) -> NDArray[np.float64]:
    """Return the outline of a rectangle or of an oval, which is one that is all corners."""
    box = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
    left, top, width, height = (
        (roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.subpixelrect else box
    )
    half = np.array([width, height]) / 2
    radii = np.minimum(
        half, math.inf if roi.roitype.name == "OVAL" else roi.rounded_rect_arc_size / 2
    )
    corners = []
    for turn, signs in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
        arc = _ARC * 1j**turn
        corners.append((half - radii) * signs + radii * np.column_stack([arc.real, arc.imag]))
    return np.asarray(np.vstack(corners) + half + (left, top))


def _composite(path: NDArray[Any]) -> list[NDArray[np.float64]]:
    """Return the outlines of a Java path. roifile's own method refuses those with curves."""
    outlines: list[list[Any]] = []
    values, at = path.astype(float), 0
    while at < len(values):
        step = int(values[at])
        points = values[at + 1 : at + 1 + 2 * _POINTS_OF[step]].reshape(_POINTS_OF[step], 2)
        at += 1 + points.size
        if step == 0:
            outlines.append([])
        if len(points) > 1:
            # De Casteljau's construction of a Bézier curve.
            controls = [outlines[-1][-1], *points]
            while len(controls) > 1:
                controls = [a + _CURVE * (b - a) for a, b in itertools.pairwise(controls)]
            points = controls[0]
        outlines[-1].extend(points)
    return [np.array(outline) for outline in outlines]


def _spline(points: NDArray[Any], is_closed: bool) -> NDArray[np.float64]:
    """Return the curve that Fit Spline draws through the points."""
    from scipy.interpolate import CubicSpline

    nodes = np.vstack([points, points[:1]]) if is_closed else points
    steps = np.sqrt(np.linalg.norm(np.diff(nodes, axis=0), axis=1)).clip(1e-3)
    places = np.append(0, steps.cumsum())
    curve = CubicSpline(places, nodes, bc_type="periodic" if is_closed else "natural")
    return np.asarray(curve(np.linspace(0, places[-1], 32 * len(nodes))))


def _strokes(starts: NDArray[Any], ends: NDArray[Any], width: float) -> list[NDArray[np.float64]]:
    """Return a rectangle for each segment of a line, all with one sense of rotation."""
    first, last = starts @ [1, 1j], ends @ [1, 1j]
    along = np.exp(1j * np.angle(last - first)) / 2
    across = 1j * along * width
    first, last = first - along, last + along
    corners = np.stack([first - across, last - across, last + across, first + across], axis=1)
    return list(np.stack([corners.real, corners.imag], axis=2))


def _filled(
    outlines: list[NDArray[Any]], rows: range, columns: range, union: bool = False
) -> Patch:
    """Fill closed outlines of (x, y) points by the even-odd rule, or else their `union`."""
    starts = np.vstack(outlines)
    ends = np.vstack([np.roll(outline, -1, axis=0) for outline in outlines])

    def pixel_after(places: NDArray[Any], axis: range) -> NDArray[np.intp]:
        """Return the first pixel whose centre lies beyond each place."""
        index = np.floor((places.round(6) - 0.5 - axis.start) / axis.step) + 1
        return np.asarray(index.clip(0, len(axis)), np.intp)

    if not np.isfinite(starts).all():
        raise ValueError("its outline has no finite coordinates")
    first, last = pixel_after(starts[:, 1], rows), pixel_after(ends[:, 1], rows)
    top, bottom = int(first.min()), int(first.max())
    left, right = (int(end) for end in pixel_after(np.sort(starts[:, 0])[[0, -1]], columns))
    # Each edge crosses some rows of centres, and turns inside to outside from there on.
    spans = np.abs(last - first)
    edge = np.repeat(np.arange(len(spans)), spans)
    row = np.arange(len(edge)) + (np.minimum(first, last) - (spans.cumsum() - spans))[edge]
    start, way = starts[edge], (ends - starts)[edge]
    x = start[:, 0] + (rows.start + rows.step * row + 0.5 - start[:, 1]) * way[:, 0] / way[:, 1]
    turns = np.zeros((bottom - top, right - left + 1), np.int16)
    column = pixel_after(x, columns).clip(left, right)
    np.add.at(turns, (row - top, column - left), np.sign(way[:, 1]).astype(np.int16))
    winding = turns.cumsum(axis=1, dtype=np.int16)[:, :-1]
    return Patch(np.s_[top:bottom, left:right], winding != 0 if union else winding % 2 == 1)
