"""The camera's own motion: that of a static region, or of the part of the scene that moves as one.

It is a shift, a turn and, if the background spans the picture, a stretch and a shear.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.vibration.cells import CELL, pooled
from kinestack.vibration.phases import Phases
from kinestack.vibration.signals import detrended, hann

AMBIGUOUS = (
    "The whole picture wanders as if the camera were held by hand, and no part tells the camera's "
    "motion from the object's. Name a part that stands still with static= (--static)."
)

FASTEST_TREMOR = 25
"""No hand shakes faster, in Hz."""
LEAST_TREMOR_DAMPING = 0.015

_MOST_BLOCKS = 400
_FEWEST_VIEWS = 12
_FEW_CYCLES = 4
_TRIMMED = 0.35
"""The least share of the texture that a background must have."""
_APART = 2.5
"""A block moves apart from the rest if it leaves so many times their variance unexplained."""
_SHARP, _LINE_BINS = 30, 8
"""A line stands so many times above the median of so many bins on either side."""
_PARALLAX = 0.1
"""The share by which a cell may move more or less than the background when the camera does."""


def fields(points: NDArray[Any]) -> NDArray[np.float64]:
    """(6, 2, n): how (2, n) points move right and down under each of the camera's motions."""
    x, y = points
    one, zero = np.ones_like(x), np.zeros_like(x)
    return np.array([(one, zero), (zero, one), (-y, x), (x, y), (x, -y), (y, x)])


def wanders(shifts: NDArray[Any]) -> bool:
    """Return whether (2, T) shifts are like a hand's: both ways, and about no one frequency."""
    shifts = shifts - shifts.mean(axis=1, keepdims=True)
    axes = np.linalg.eigh(shifts @ shifts.T)[1]
    broad = [_is_broad(shift) for shift in axes.T @ shifts]
    # Along one axis, chance can leave the lowest bins empty, or gather the sway into a few cycles.
    low, middle, high = _bins_at(axes[:, broad.index(min(broad))] @ shifts, 0.1, 0.5, 0.9)
    is_sway = all(broad) or (any(broad) and (middle <= _FEW_CYCLES or high > 2 * low))
    return _go_both_ways(shifts) and is_sway


def wanders_across_edges(phases: Phases) -> bool:
    """Return whether only parallel edges show, as of cables against the sky, and they wander."""
    values, axes = np.linalg.eigh(phases.normal_matrices().sum(axis=2))
    if values[0] > 0.1 * values[1]:
        return False
    (shift,) = phases.signals.combined(np.tensordot(axes[:, 1], phases.mean_motion(), 1)[None])
    return bool(shift.std() > 0.2) and _is_broad(shift - shift.mean())


def _is_broad(shift: NDArray[Any]) -> bool:
    low, middle = _bins_at(shift, 0.1, 0.5)
    return low <= max(middle // 2, 2)


def _bins_at(shift: NDArray[Any], *shares: float) -> list[int]:
    """Return the frequency bins up to which a shift has these shares of its power."""
    powers = np.cumsum(np.abs(np.fft.rfft(shift)) ** 2)
    return [int((powers < share * powers[-1]).sum()) for share in shares]


def _go_both_ways(shifts: NDArray[Any]) -> bool:
    least, most = np.linalg.eigvalsh(shifts @ shifts.T / shifts.shape[1])
    return bool(least > max(0.03**2, 0.15**2 * most))


class Path(NamedTuple):
    """The camera's motion over time."""

    courses: NDArray[np.float64]
    """(6, T): the size of each of the `fields`."""
    centre: NDArray[np.float64]
    """(2, 1): the column and the row about which they are taken."""

    def note(self, origin: str) -> str:
        reach = np.hypot(*self.courses[:2]).max()
        return f"The camera's motion of up to {reach:.2g} px was taken out, as seen in {origin}."

    def at(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """(T, n, 2): how far the camera alone moves (2, n) points."""
        return np.asarray(np.einsum("mt,min->tni", self.courses, fields(points - self.centre)))

    def less_own_lines(self, phases: Phases, background: NDArray[np.bool_]) -> "Path":
        """Return the path without the background's sharp lines that the rest does not share.

        Such a background is itself a part that vibrates, as is one tine of a fork.
        """
        from scipy import fft, ndimage

        loads = _loads(phases, self.centre).reshape(len(self.courses), -1)
        weighted = loads[:2] * (phases.weights * phases.grid.covering(~background)).ravel()
        expected = weighted @ loads.T @ self.courses
        relative, frames = phases.signals.combined(weighted) - expected, expected.shape[1]
        spectra = np.fft.rfft(
            detrended(np.vstack([expected, relative, self.courses])) * hann(frames)
        )
        shared, apart = (np.abs(spectra[:4]) ** 2).reshape(2, 2, -1).sum(axis=1)
        around = ndimage.median_filter(shared, 2 * _LINE_BINS + 1, mode="mirror")
        is_own = (shared > _SHARP * around) & (shared / 2 < apart) & (apart < 16 * shared)
        is_own[:_LINE_BINS] = False
        if not is_own.any():
            return self
        # The parts' relative motion has the lines' exact course, and nothing of the camera's.
        lines = np.ascontiguousarray(spectra[2:, is_own]).view(float)
        shares = lines[2:] @ np.linalg.pinv(lines[:2], 0.1)
        band = ndimage.maximum_filter(1.0 * is_own, 4 * _LINE_BINS + 1)
        band = ndimage.gaussian_filter(band, _LINE_BINS / 2).repeat(2)[:frames]
        return self._replace(courses=self.courses - shares @ fft.idct(fft.dct(relative) * band))

    def removed_from(self, phases: Phases) -> Phases:
        """Return the phases that a still camera would have given."""
        signals, courses = phases.signals, self.courses
        loads = _loads(phases, self.centre).reshape(len(courses), -1)
        # Nearer things move more, so each signal's share of the shifts is fitted, within limits.
        shifts = detrended(courses[:2])
        excess = signals.projected(shifts) - shifts @ courses.T @ loads
        limit = _PARALLAX * np.hypot(*phases.gradients).ravel()
        loads[:2] += (np.linalg.pinv(shifts @ shifts.T, 1e-3) @ excess).clip(-limit, limit)
        return phases.less(courses, loads)


def path_of(phases: Phases, background: NDArray[np.bool_], size: tuple[int, int]) -> Path:
    """Fit the camera's motion to the finest cells that show the `background`.

    `size` is that of the picture to which it will be applied.
    """
    grid = phases.grid
    weights = phases.weights * ~grid.covering(~background)
    information = (weights * (phases.gradients**2).sum(axis=0)).sum(axis=0)
    centre = np.average(grid.centres, axis=1, weights=information)[:, None]
    spread = np.sqrt(np.average((grid.centres - centre) ** 2, axis=1, weights=information))
    # A small background would magnify the errors of a stretch over the rest of the picture.
    spans = (spread > 0.15 * np.array(size[::-1])).all()
    scales = np.array([1, 1, 1, spans, spans, spans]) / [1, 1, *[np.hypot(*spread) + 1] * 4]
    loads = (_loads(phases, centre) * scales[:, None, None]).reshape(6, -1)
    # Two halves share no noise, so their agreement tells how much of a turn or a stretch is real.
    squares = (grid.centres // (2 * CELL)).sum(axis=0) % 2
    factors = []
    for part in (weights, weights * squares, weights * (1 - squares)):
        weighted = loads * part.ravel()
        factors.append(np.linalg.pinv(weighted @ loads.T, 3e-3, hermitian=True) @ weighted)
    courses, *halves = phases.signals.combined(np.concatenate(factors)).reshape(3, 6, -1)
    noise = np.var(halves[0] - halves[1], axis=1) / 4
    gains = (1 - 2 * noise / (courses.var(axis=1) + 1e-30)).clip(min=0)
    gains[:2] = 1
    return Path(courses * (gains * scales)[:, None], centre)


def _loads(phases: Phases, centre: NDArray[Any]) -> NDArray[np.float64]:
    """(6, K, cells): the phases that a unit of each of the camera's motions causes."""
    moved = fields(phases.grid.centres - centre)
    return np.asarray(np.einsum("mic,ikc->mkc", moved, phases.gradients))


def is_rigid(motion: Array) -> bool:
    """Return whether most of a mode's (h, w, 2) motion is one shift of all that has a texture."""
    motion = backend.to_host(motion)
    seen = motion[np.abs(motion).sum(axis=2) > 0]
    return bool(np.linalg.norm(seen.sum(axis=0)) ** 2 > 0.5 * len(seen) * np.vdot(seen, seen).real)


class Blocks:
    """The motion of blocks of cells in a sample of the frames.

    Each block gives one or two *views*: its motion along a direction that its texture shows. Those
    of faint texture are scaled down, so that all have about the same error.
    """

    def __init__(self, matrices: NDArray[Any], pulls: NDArray[Any]) -> None:
        self.size = matrices.shape[2:]
        self.factor = int(np.ceil(np.sqrt(matrices[0, 0].size / _MOST_BLOCKS)))
        matrices, pulls = pooled(matrices, self.factor), pooled(pulls, self.factor)
        self.shape = matrices.shape[2:]
        values, axes = np.linalg.eigh(matrices.reshape(2, 2, -1).transpose(2, 0, 1))
        typical = (values**2).sum() / values.sum().clip(min=1e-300)
        is_seen = values > np.maximum(0.003 * typical, 0.05 * values[:, 1:])
        self.blocks, which = np.nonzero(is_seen)
        values, axes = values[is_seen], axes[self.blocks, :, which]
        scales = np.sqrt((values / np.median(values)).clip(max=1))
        pulls = pulls.reshape(len(pulls), 2, -1)[..., self.blocks]
        views = np.einsum("tin,ni->nt", pulls, axes) * (scales / values)[:, None]
        self.views = views - views.mean(axis=1, keepdims=True)
        middles = CELL * self.factor * (np.array(np.unravel_index(self.blocks, self.shape)) + 0.5)
        beyond = CELL * np.array(self.size)[:, None] - middles
        self.margins = np.minimum(middles, beyond).min(axis=0) - CELL * (self.factor - 1) / 2
        """The pixels from the middle of each block's outermost cell to the region's edge."""
        self.places = middles[::-1] / (CELL * max(self.size))
        centred = self.places - self.places.mean(axis=1, keepdims=True)
        self.design = np.einsum("min,ni->nm", fields(centred), axes) * scales[:, None]

    def background(self) -> NDArray[np.bool_]:
        """Return an image of the finest cells that move as one."""
        is_background = np.ones(self.shape, bool)
        is_background.flat[self.blocks[~self._inliers]] = False
        rows, columns = np.indices(self.size) // self.factor
        return np.asarray(is_background[rows, columns])

    def share_a_motion(self) -> bool:
        """Return whether all of the scene takes part in the background's motion, if that has any.

        Where a part stands still or moves against the rest, that motion is the object's own.
        """
        if len(self.views) < _FEWEST_VIEWS:
            return False
        model, inliers = self._model(self._inliers), self._inliers
        rest = self.views - model
        noise = np.mean(rest[inliers] ** 2)
        if not np.mean(model[inliers] ** 2) > 2 * noise:
            return False
        own, left = (model**2).sum(axis=1), (rest**2).sum(axis=1)
        lacking = -(model * rest).sum(axis=1)
        differs = (np.abs(lacking) > 0.4 * own) & (lacking**2 > 0.5 * own * left) & ~inliers
        return bool(differs.mean() < 0.1)

    def may_wander(self) -> bool:
        """Return whether the background moves in both directions."""
        inliers = self._inliers
        return _go_both_ways(
            np.linalg.lstsq(self.design[inliers, :2], self.views[inliers], 0.05)[0]
        )

    def show_an_object(self, by_hand: bool) -> bool:
        """Return whether something moves against a background that is surely one.

        A background that is moved `by_hand` need neither span the picture nor be exactly rigid.
        """
        inliers = self._inliers
        model = self._model(inliers)
        # A lone object before a plain wall has no background, whatever its parts do.
        sides = np.array(self.size[::-1]) / max(self.size)
        area = len(np.unique(self.blocks[inliers])) / np.prod(self.shape)
        is_narrow = (self.places[:, inliers].std(axis=1) < 0.08 * sides).any()
        if is_narrow or area < (0.1 if by_hand else 0.35):
            return False
        if not by_hand:
            spans = self._spread(inliers) > 0.8 * self._spread(np.ones_like(inliers))
            # From afar a camera's turns look like shifts, whereas a bending object's do not.
            shifted = self._model(inliers, 2)
            misfit = np.sum((self.views - shifted)[inliers] ** 2) / np.sum(model[inliers] ** 2)
            if not (spans and inliers.mean() > 0.5 and misfit < 0.1):
                return False
        # What follows the shifts is parallax, or the shape of an object that fills the picture.
        _, sizes, courses = np.linalg.svd(model, full_matrices=False)
        courses = courses[:2][sizes[:2] > 0.1 * sizes[0]]
        if not by_hand:
            # So are their harmonics.
            powers = [
                courses,
                courses**2,
                courses**3,
                courses.prod(axis=0),
                np.ones(model.shape[1]),
            ]
            courses = np.linalg.qr(np.vstack(powers).T)[0].T
        rest = self.views - model
        rest -= rest @ courses.T @ courses
        # Near the edges, what comes into the picture or leaves it spoils the measurement.
        reach = np.abs(model).max()
        rest[self.margins < reach + CELL * (reach > 0.5)] = 0
        shapes, sizes, _ = np.linalg.svd(rest, full_matrices=False)
        loads = shapes[:, 0] ** 2
        # An object's neighbouring parts move the same way.
        views = np.sign(shapes[:, 0]) * loads @ self.design[:, :2]
        is_whole = np.linalg.norm(views) > 0.3 * loads @ np.linalg.norm(self.design[:, :2], axis=1)
        return bool(
            (by_hand or is_whole)
            and sizes[0] > 2.5 * sizes[min(6, len(sizes) - 1)]
            and loads.sum() ** 2 > 3 * (loads**2).sum()
            and (by_hand or loads[inliers].sum() < 0.3 * inliers.mean())
        )

    @functools.cached_property
    def _inliers(self) -> NDArray[np.bool_]:
        """The views of the widest part that moves as one, by least trimmed squares."""
        everything = np.ones(len(self.views), bool)
        if len(self.views) < _FEWEST_VIEWS:
            return everything
        errors = self._errors(everything)
        if errors.max() <= _APART * np.quantile(errors, _TRIMMED / 2):
            return everything
        x, y = self.places - np.median(self.places, axis=1, keepdims=True)
        starts = errors, x, -x, y, -y, -np.abs(x), -np.abs(y)
        rigid, affine = ([self._core(start, motions) for start in starts] for motions in (3, 6))
        # A stretch could pass through two parts that move apart, so it must fit clearly better.
        least = [min(level for level, _ in cores) for cores in (rigid, affine)]
        cores, noise = (affine, least[1]) if least[0] > 1.5 * least[1] else (rigid, least[0])
        parts = [order <= _APART * level for level, order in cores if level <= 1.5 * noise]
        return np.asarray(max(parts, key=lambda part: self._spread(part) * part.sum() ** 0.25))

    def _core(self, order: NDArray[Any], motions: int) -> tuple[float, NDArray[Any]]:
        """Refit the views that come first in `order`; return their usual error, and all errors."""
        for _ in range(3):
            core = order <= np.quantile(order, _TRIMMED)
            order = self._errors(core, motions)
        return float(np.median(order[core])), order

    def _spread(self, chosen: NDArray[np.bool_]) -> float:
        return float(np.sqrt(self.places[:, chosen].var(axis=1).sum()))

    def _model(self, chosen: NDArray[np.bool_], motions: int = 6) -> NDArray[np.float64]:
        design = self.design[chosen, :motions]
        inverse = np.linalg.pinv(design.T @ design, 1e-4, hermitian=True)
        return np.asarray(self.design[:, :motions] @ (inverse @ (design.T @ self.views[chosen])))

    def _errors(self, chosen: NDArray[np.bool_], motions: int = 6) -> NDArray[np.float64]:
        return np.asarray(((self.views - self._model(chosen, motions)) ** 2).mean(axis=1))
