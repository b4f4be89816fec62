"""The mean of each map over each region, with an interval that allows for the size of the grains.

Neighbouring pixels share a grain, or a window, so they are far from independent. A region is cut
into blocks that are wider than that, and the error comes from the products of each block's
residual with its own and with those of its eight neighbours.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution import Context
from kinestack.quality.grain import AREA
from kinestack.results import Record
from kinestack.speckle.bands import bands
from kinestack.speckle.descriptors import meanings
from kinestack.speckle.options import DECORRELATION
from kinestack.speckle.regions import Regions, add

CONFIDENCE = 0.95
UNITS = meanings.UNITS | {"flow": "no unit", "correlation_time": "s", "still_share": "no unit"}

_GEOMETRIC = ("flow",)
"""The flow index is the reciprocal of a noisy K², so a few pixels would rule its plain mean."""
_MOST_BLOCKS = 48
"""Along each side of a region. More would hardly make the error surer."""
_MIDDLE = 0.15
"""The least share of a thin region that stands for it. Less might be only its widest place."""
_LEAST_FREEDOM = 1.5
"""With fewer degrees of freedom, a region is too small to have an interval."""

Maps = Mapping[str, Mapping[str, Array]]


class Level(NamedTuple):
    """One map's mean over one region, with its 95% interval.

    Attributes
    ----------
    region, sequence, measure : str
        The names of the region, of the sequence, such as ``"P3"``, and of the map.
    value, low, high : float or None
        The mean and the ends of its interval; None where they are not known.
    unit : str
        The unit of those three.
    """

    region: str
    sequence: str
    measure: str
    value: float | None
    low: float | None
    high: float | None
    unit: str


@dataclass(frozen=True, eq=False, repr=False)
class Levels(Record, kind="speckle.Levels"):
    """The means of maps over regions. Iterating gives a `Level` for each region and map.

    Attributes
    ----------
    names : tuple of str
        Those of the regions.
    means : dict of dict of (regions,) float64
        ``means[sequence][descriptor]``, on the host; NaN where a region has no finite pixel.
        That of ``flow`` is a geometric mean.
    margins : dict of dict of (regions,) float64
        The half widths of their 95% intervals; NaN where a region is too small to have one.
    """

    names: tuple[str, ...]
    means: dict[str, dict[str, NDArray[np.float64]]]
    margins: dict[str, dict[str, NDArray[np.float64]]]

    def __iter__(self) -> Iterator[Level]:
        for index, region in enumerate(self.names):
            for sequence, means in self.means.items():
                for name, values in means.items():
                    mean, margin = float(values[index]), float(self.margins[sequence][name][index])
                    ends = mean, mean - margin, mean + margin
                    value, low, high = (None if math.isnan(end) else end for end in ends)
                    yield Level(region, sequence, name, value, low, high, UNITS[name])

    def __repr__(self) -> str:
        count = sum(map(len, self.means.values()))
        return f"Levels({count} maps in the regions {', '.join(self.names)})"


class Footprint(NamedTuple):
    """What ties the pixels of maps together: the `grain`, and the sides of some maps' `windows`."""

    grain: float
    windows: Mapping[str, int]

    @classmethod
    def of(cls, result: Any) -> "Footprint":
        """Return that of an `Analysis` or a `Perfusion`."""
        if not hasattr(result, "pca"):
            window = result.parameters["window"]
            return cls(result.grain or 1.0, dict.fromkeys(result.maps, window))
        grain = (result.checks and result.checks.grain) or math.sqrt(result.correlation_area / AREA)
        grain = max(1.0, grain)
        windows = {"lasca": result.parameters.get("lasca_window", 5)}
        return cls(grain, windows | {DECORRELATION: max(13, math.ceil(7 * grain))})

    def width(self, name: str) -> int:
        """Return the distance in pixels over which the values of a map are tied."""
        return math.ceil(1.5 * self.grain) + self.windows.get(name, 1) - 1


def regional_levels(
    context: Context, maps: Maps, regions: Regions, footprint: Footprint, *, inner: bool = False
) -> Levels:
    """Return the levels of `maps`, which are by sequence and name.

    With `inner`, pixels near another region are left out, since their values are partly that
    region's. A region that is too thin for this is measured along its middle, with no interval.
    """
    keys = [(sequence, name) for sequence in maps for name in maps[sequence]]
    found = np.full((2, len(keys), len(regions.names)), np.nan)
    places = _places(regions)
    for width in sorted({footprint.width(name) for _, name in keys}):
        rows = [row for row, (_, name) in enumerate(keys) if footprint.width(name) == width]
        images = [maps[keys[row][0]][keys[row][1]] for row in rows]
        logs = np.array([keys[row][1] in _GEOMETRIC for row in rows])
        pure = width // 2 + 1
        near = _near_edges(regions.cells, pure) if inner else None
        for index, place in places.items():
            inside = np.append(regions.members[index], False)[regions.cells[place]]
            used = inside if near is None else inside > near[place]
            means, margins = _measured(context, images, logs, place, used, width)
            if inner and (lacking := np.flatnonzero(np.isnan(margins))).size:
                some, middle = [images[k] for k in lacking], _middle(regions, place, inside, pure)
                means[lacking] = _measured(context, some, logs[lacking], place, middle, width)[0]
            found[:, rows, index] = means, margins
    parts: list[dict[str, dict[str, NDArray[np.float64]]]] = [
        {name: {} for name in maps} for _ in found
    ]
    for row, (sequence, name) in enumerate(keys):
        for part, values in zip(parts, found, strict=True):
            part[sequence][name] = values[row]
    return Levels(regions.names, *parts)


def _places(regions: Regions) -> dict[int, tuple[slice, slice]]:
    """Return the rows and columns that hold each region that has a pixel."""
    from scipy import ndimage

    boxes = ndimage.find_objects(regions.cells + 1, regions.members.shape[1])
    places = {}
    for index, members in enumerate(regions.members):
        if own := [boxes[cell] for cell in np.flatnonzero(members) if boxes[cell]]:
            rows, columns = (
                slice(min(span.start for span in spans), max(span.stop for span in spans))
                for spans in zip(*own, strict=True)
            )
            places[index] = rows, columns
    return places


def _middle(
    regions: Regions, place: tuple[slice, slice], inside: NDArray[np.bool_], most: int
) -> NDArray[np.bool_]:
    """Return a fair share of the pixels `inside` that lie furthest from edges, up to `most`."""
    distance = most
    while distance:
        core = inside > _near_edges(regions.cells, distance)[place]
        if np.count_nonzero(core) >= _MIDDLE * np.count_nonzero(inside):
            return np.asarray(core)
        distance = 3 * distance // 4
    return inside


def _near_edges(cells: NDArray[np.int32], distance: int) -> NDArray[np.bool_]:
    """Return the pixels that lie within `distance` of a place where two cells meet."""
    near = np.zeros(cells.shape, bool)
    for image, marks in ((cells, near), (cells.T, near.T)):
        meets = (image[1:] != image[:-1]) & (image[1:] >= 0) & (image[:-1] >= 0)
        marks[1:] |= meets
        marks[:-1] |= meets
    for marks in (near, near.T):
        reached = 0
        while step := min(reached + 1, distance - 1 - reached):
            marks[step:] |= marks[:-step].copy()
            marks[:-step] |= marks[step:].copy()
            reached += step
    return near


def _measured(
    context: Context,
    images: list[Array],
    logs: NDArray[np.bool_],
    place: tuple[slice, slice],
    inside: NDArray[np.bool_],
    width: int,
) -> NDArray[np.float64]:
    """Return the means and the margins of `images` over the pixels of `place` that are `inside`.

    The images that `logs` marks get a geometric mean, and the wider side of its interval.
    """
    xp, put = context.xp, context.device.put
    side = max(math.ceil(0.7 * width), math.ceil(math.sqrt(inside.size) / _MOST_BLOCKS), 2)
    down, across = (np.arange(size, dtype=np.int32) // side for size in inside.shape)
    grid = int(down[-1]) + 1, int(across[-1]) + 1
    sums = xp.zeros((len(images), math.prod(grid), 2))
    for band in bands(context, (len(down), len(across)), 8, 0):
        blocks = down[band.rows, None] * np.int32(grid[1]) + across
        blocks = put(np.where(inside[band.rows], blocks, np.int32(-1)))
        rows = slice(place[0].start + band.rows.start, place[0].start + band.rows.stop)
        for index, image in enumerate(images):
            values = xp.ascontiguousarray(put(image[rows, place[1]]))
            if logs[index]:
                values = xp.log(xp.where(values > 0, values, values.dtype.type(np.nan)))
            add(context.device, values[None], blocks, sums[index : index + 1])
            host.release(image)
    totals, counts = np.moveaxis(backend.to_host(sums), 2, 0).reshape(2, -1, *grid)
    means, margins = found = _from_blocks(totals, counts)
    means[logs] = np.exp(means[logs])
    margins[logs] = means[logs] * np.expm1(margins[logs])
    return found


def _from_blocks(totals: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.float64]:
    """Return the means and the margins, given each map's sums and counts in a grid of blocks."""
    from scipy import ndimage, special

    def with_neighbours(values: NDArray[Any]) -> NDArray[Any]:
        around = 9 * ndimage.uniform_filter(values, (1, 3, 3), mode="constant")
        return np.asarray((values * around).sum(axis=(1, 2)))

    with np.errstate(invalid="ignore", divide="ignore"):
        count = counts.sum(axis=(1, 2))
        means = totals.sum(axis=(1, 2)) / count
        residuals = totals - means[:, None, None] * counts
        # Neighbours are never really opposed, so products that say so are chance.
        variance = np.maximum(with_neighbours(residuals), (residuals**2).sum(axis=(1, 2)))
        # The mean was taken from the same blocks, which hides this share of the variance.
        hidden = with_neighbours(counts) / count**2
        freedom = 1 / hidden - 1
        factor = special.stdtrit(freedom + 1, (1 + CONFIDENCE) / 2)
        margins = factor * np.sqrt(variance / (1 - hidden)) / count
    return np.stack([means, np.where(freedom >= _LEAST_FREEDOM, margins, np.nan)])
