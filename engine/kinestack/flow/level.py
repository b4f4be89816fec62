"""Pairs of frames at one size, and how a flow makes them agree."""

import functools
import math
from dataclasses import dataclass, replace

from kinestack.backend import Array
from kinestack.flow.cells import Cells, covering
from kinestack.flow.planes import SPLINE_TAPS, Planes, Size, gaussian, interior, size_of
from kinestack_kernels.flow import agreement, warping

_CELL_SIDE, _LEAST_CELL_SIDE = 16, 2
"""The side of the cells in which frames are compared: in the frame's pixels, and in a level's."""
_WINDOW, _FINE_WINDOW = 1.0, 0.45
"""The Gaussians over the cells. At the fine levels, one cell has pixels enough."""
_SHARE_OF_WHOLE = 0.01
"""A cell's sums include this share of the mean cell's, which decides where it has no evidence."""


def cells_of(size: Size, octave: float) -> Cells:
    """Return the cells in which the frames of a level are compared."""
    return covering(size, max(round(_CELL_SIDE / 2**octave), _LEAST_CELL_SIDE))


@dataclass(eq=False)
class Level:
    """Pairs of frames at one size."""

    planes: Planes
    first: Array
    second: Array
    gain: Array
    """One over each pair's contrast. Every threshold is in these units, and so has no scale.

    It is zero where either frame is blank, which leaves that pair at rest."""
    judging_gain: Array
    """The same for measures of confidence, to which one blank frame is a mismatch."""
    taps: int
    """How many a warp takes along each axis."""
    coefficients: Array | None = None
    """Those of the second frames' splines, if they are known already."""
    mask: Array | None = None
    """One plane for all pairs, which is 1 at the pixels to use and 0 at the others."""

    def __post_init__(self) -> None:
        self.measurements: dict[Cells, Array] = {}
        """What `fitting.measured` has found under the final flow."""
        self.spline: Array | None = None
        self._is_finished = False
        self.forget_light()

    def forget_light(self) -> None:
        """Undo `relight`, for a flow that starts anew."""
        self.lit = self.first
        """The first frames in the light of the second, as far as that is known."""
        self.first_match: Array = None
        """Each cell's correlation under the coarser level's flow, which was not fitted to it."""
        self.first_energy: Array = None
        """The first frames' squared gradients around each cell. Both are of the finest level."""
        self._relit = 0

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, pairs: slice) -> "Level":
        names = "first", "second", "gain", "judging_gain", "coefficients"
        arrays = {name: array for name in names if (array := getattr(self, name)) is not None}
        return replace(self, **{name: array[pairs] for name, array in arrays.items()})

    @functools.cached_property
    def size(self) -> Size:
        return size_of(self.first)

    @functools.cached_property
    def octave(self) -> float:
        """The level is 2^octave times smaller than the frame."""
        return math.log2(math.prod(self.planes.finest) / math.prod(self.size)) / 2

    @functools.cached_property
    def cells(self) -> Cells:
        return cells_of(self.size, self.octave)

    def new(self, name: str, count: int) -> Array:
        """Scratch planes for each pair."""
        return self.planes.like(name, self.first, count)

    def _spline(self) -> Array:
        """The second frames as splines. Cubic convolution would overstate slow motion by 10%."""
        spline = self.new("spline", 1)
        if self.coefficients is None:
            self.planes.filter(self.second, SPLINE_TAPS, spline)
        else:
            spline[...] = self.coefficients  # The warp's gathers are slow outside the cache.
        return self.planes.extend(spline, 2).reshape(len(self), -1)

    def warp(self, flow: Array) -> Array:
        """Draw the second frames back along the flow onto the first, and note what is `seen`."""
        self.warped, self.seen = self.new("warped", 1), self.new("seen", 1)
        # Under Python 3.11 a cached property would make all threads wait for this one.
        self.spline = self._spline() if self.spline is None else self.spline
        run, spline = self.planes.run, self.spline
        run(warping.warp, flow, self.second, spline, flow, self.warped, self.seen, self.taps)
        if self.mask is not None:
            run(warping.hide, flow, self.mask, flow, self.seen)
        return self.planes.extend(self.warped, 2)

    def finish(self, flow: Array) -> Array:
        """Return the warp along the final flow, which is made once, and with all taps."""
        if not self._is_finished:
            self.taps, self._is_finished = 4, True
            self.warp(flow)
        return self.warped

    def compare(self, flow: Array) -> Array:
        """Warp, and return the sums of `agreement` around each cell."""
        images = self.lit, self.warp(flow), self.seen, self.judging_gain
        sums = self.cells.sums(self.planes, agreement.sum_strips, agreement.SUMS, *images)
        window = gaussian(_WINDOW if self.octave > 1.5 else _FINE_WINDOW, 2)
        inner = interior(self.planes.filter(sums, window, sums))
        inner += _SHARE_OF_WHOLE * inner.mean(axis=(2, 3), keepdims=True)
        return sums

    def correlation(self, sums: Array, name: str) -> Array:
        """Return each cell's correlation of gradients, from the `sums` of `compare`."""
        out = self.planes.new(name, len(self), 1, self.cells.size)
        return self.planes.run(agreement.correlate, out, sums, out)

    def relight(self, flow: Array) -> None:
        """Warp, and give the first frames the local gain and offset of the second.

        The two are compared where they show the same things. So, unlike a high-pass filter, this
        changes nothing under steady light.
        """
        planes, sums = self.planes, self.compare(flow)
        if self.first_match is None and not self.octave:
            self.first_match = self.correlation(sums, "first match")
            self.first_energy = interior(sums)[:, agreement.FIRST_ENERGY].copy()
        light = planes.new("light", len(self), 2, self.cells.size)
        planes.run(agreement.fit_light, light, sums, self.gain, light)
        wide, table = planes.widen(light, self.size)
        self._relit += 1
        lit = self.new(f"lit {self._relit % 2}", 1)
        planes.run(agreement.relight, lit, self.lit, wide, *table, lit)
        self.lit = planes.extend(lit, 2)

    def remove_outliers(self, flow: Array) -> None:
        """Replace each component by the median around it, as Sun et al. (2010) advise."""
        flow[...] = self.planes.median(flow, self.new("other", 2))

    def linearise(self) -> Array:
        """Return Ix, Iy and It at the last warp."""
        slopes = self.new("slopes", 3)
        return self.planes.run(
            warping.differentiate, slopes, self.lit, self.warped, self.gain, slopes
        )
