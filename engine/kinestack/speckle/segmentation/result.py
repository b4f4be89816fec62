"""The regions that `segment` has found."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.results import Result
from kinestack.speckle.region_levels import Levels
from kinestack.speckle.regions import Regions


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Result, kind="speckle.Segmentation"):
    """Regions of like activity. Give it as ``regions=`` to measure any recording in them.

    Attributes
    ----------
    labels : (H, W) int32
        Each pixel's region, from 0 for the least active; −1 if it is masked, saturated or glare.
    names : tuple of str
        ``"1"``, ``"2"`` and so on, or those of the painted labels. ``names[k]`` is that of label k.
    pixels : (regions,) int64
        The size of each region, on the host like the following.
    pixel_bounds : (regions, 2) int64
        The pixels that surely belong to it, and those that may.
    levels : Levels
        The mean of every map in each region, away from its edge, with a 95% interval.
    grain : float
        The width of a grain in pixels, which the intervals allow for.
    window : int
        The side in pixels over which neighbours settled the outlines; 0 if there is one region.
    notes : tuple of str
        What a reader should know about the recording and the regions.
    """

    labels: NDArray[Any]
    names: tuple[str, ...]
    pixels: NDArray[np.int64]
    pixel_bounds: NDArray[np.int64]
    levels: Levels
    grain: float
    window: int
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        shares = self.pixels / self.pixels.sum()
        parts = (f"{name} {share:.0%}" for name, share in zip(self.names, shares, strict=True))
        return f"Segmentation({self.count} region{'s' * (self.count > 1)}: {', '.join(parts)})"

    @property
    def count(self) -> int:
        """The number of regions."""
        return len(self.names)

    @property
    def area_unit(self) -> str:
        """``"mm²"`` if a pixel's size was given, and otherwise ``"pixels"``."""
        return "mm²" if "pixel_size_um" in self.parameters else "pixels"

    @property
    def areas(self) -> NDArray[np.floating[Any]]:
        """The (regions,) areas, in `area_unit`."""
        return self.pixels * self._pixel_area

    @property
    def area_bounds(self) -> NDArray[np.floating[Any]]:
        """The (regions, 2) least and greatest areas that the doubt about the outlines allows."""
        return self.pixel_bounds * self._pixel_area

    @property
    def _pixel_area(self) -> float:
        return float(math.prod(self.parameters.get("pixel_size_um", (1000, 1000))) / 1e6)

    @property
    def regions(self) -> Regions:
        """The regions as other results hold theirs."""
        cells = backend.to_host(self.labels)
        return Regions(self.names, self.pixels, cells, np.eye(self.count, dtype=bool))
