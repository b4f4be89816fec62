"""Light that changes unevenly, as a blinking lamp or the edge of a flickering one does.

A phase does not depend on how brightly a cell is lit, but it shifts where the light changes more
on one side than on the other. Motion only carries brightness from cell to cell, by an amount that
the picture's slopes limit, and what exceeds that is light. The cells that it dominates lose their
weight, and its course over time is taken out of the others.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.vibration.cells import CELL, pooled
from kinestack.vibration.phases import Phases, Survey
from kinestack.vibration.shapes import Cells
from kinestack.vibration.signals import Signals, hann

_FEWEST_FRAMES = 16
_ABOVE_NOISE = 8
_ABOVE_MOTION = 16
"""Ratios of variances. A still background can make a cell's motion read four times too small."""
_REACH = 1.0
"""How far a band's filters feel a change strongly, in wavelengths."""
_LEAST_KEPT = 0.02
_MOST_LAMPS = 3
_LEAST_SHARED = 0.03, 0.3
"""How much of the cells' motion must be their mean, in its main direction and across that."""
_FAR = 0.7
"""In pixels, as a root mean square."""
_MOSTLY_MOTION = 0.5


def steadily_lit(
    phases: Phases, survey: Survey, sample: tuple[NDArray[Any], NDArray[Any]]
) -> tuple[Phases, tuple[str, ...]]:
    """Return the phases without the effect of changing light, and a note if it had any.

    `sample` is `Phases.cell_pulls` of the survey's frames.
    """
    if len(survey.frames) < _FEWEST_FRAMES or min(survey.brightness.shape[1:]) < 2:
        return phases, ()
    light = _Light(phases.first_frame, survey, *sample)
    done = []
    if (disturbed := light.disturbed()).any():
        weights = phases.weights * ~phases.grid.covering(disturbed, _REACH)
        information = (phases.gradients**2).sum(axis=0)
        kept = (weights * information).sum() / (phases.weights * information).sum()
        if _LEAST_KEPT < kept < 1:
            phases = phases.weighted(weights)
            done.append(f"{max(1 - kept, 0.01):.0%} of the texture is left out")
    motions, lamps = light.lamps()
    if len(lamps) and (cleaned := _without(phases, survey, motions, lamps)):
        phases = cleaned
        done.append("its course is taken out of the motion")
    if not done:
        return phases, ()
    return phases, (f"Light flickers or blinks on a part of the scene, so {', and '.join(done)}.",)


class _Light:
    """The uneven changes of brightness in a sample of the frames, and the motion beside them."""

    def __init__(
        self, frame: NDArray[Any], survey: Survey, matrices: NDArray[Any], pulls: NDArray[Any]
    ) -> None:
        from scipy import ndimage

        brightness = backend.to_host(survey.brightness.frames(survey.frames))
        self.mean = brightness.mean(axis=0)
        grey = survey.unit * self.mean + survey.level
        level = np.maximum(grey - min(grey.min(), 0), 0.05 * np.ptp(grey) + 1e-300)
        changes = brightness - brightness[0]  # Exactly zero where nothing changes.
        self.changes = self._less_common_gain(changes - changes.mean(axis=0))
        # A gain that neighbours share does no harm.
        self.changes -= _around(self.changes) * (level / _around(level)).astype(np.float32)

        trace = np.trace(matrices)
        self.texture = trace.sum()
        self.pulls = pulls - pulls.mean(axis=0)
        self.motion = self.pulls * (1.4 / (trace + 0.01 * trace.mean())).astype(np.float32)
        picture = ((frame - survey.level) / survey.unit).astype(np.float32)
        # Slopes that cancel within a cell still carry some light across its sides.
        slopes = sum(
            (pooled(slope, CELL) / CELL**2) ** 2 + pooled(slope**2, CELL) / CELL**2 / 32
            for slope in np.gradient(picture)
        )
        self.slopes = ndimage.maximum_filter(slopes, 3)
        # What moves far carries any amount of light, also into plain cells and those left out.
        is_far = (self.motion**2).mean(axis=0).sum(axis=0) > _FAR**2
        is_most = trace[is_far].sum() > 0.5 * self.texture
        self.changes *= ~(ndimage.maximum_filter(is_far, 7) | is_most)

    def disturbed(self) -> NDArray[np.bool_]:
        """Return the cells whose brightness changes more than their motion allows."""
        variance = (self.changes**2).mean(axis=0)
        # Shot noise and a codec's errors vary over the picture, so the better cells set the scale.
        noise = np.quantile(variance[variance > 0], 0.3) if variance.any() else 0
        carried = self._carried((self.motion**2).mean(axis=0).sum(axis=0))
        return np.asarray(variance > _ABOVE_NOISE * noise + _ABOVE_MOTION * carried)

    def lamps(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the (n, 2) directions of true mean motion, and (m, cells) patterns of light."""
        totals = self.pulls.sum(axis=(2, 3))
        courses, _, directions = np.linalg.svd(totals, full_matrices=False)
        is_motion = np.array([self._excess(course) < 1 for course in courses.T])
        # A mean that a few cells or the noise have made would carry the lamp's own course.
        pulls, motions = (np.tensordot(courses.T, both, 1) for both in (self.pulls, self.motion))
        whole = (pulls * motions).sum(axis=(1, 2, 3))
        shared = (pulls.sum(axis=(2, 3)) ** 2).sum(axis=1) / self.texture
        is_motion &= shared > np.multiply(_LEAST_SHARED, whole)
        courses = courses[:, is_motion]
        changes = self.changes.reshape(len(courses), -1)
        changes = changes - courses @ (courses.T @ changes)
        powers, courses = np.linalg.eigh(changes @ changes.T)
        # The filters above leave a few cells far fewer than their number of free patterns.
        noise = powers[-min(10, len(powers), max(2, changes.shape[1] // 4))]
        found = [
            course @ changes
            for power, course in zip(powers[-_MOST_LAMPS:], courses.T[-_MOST_LAMPS:], strict=True)
            if power > 3 * noise + 1e-6 * powers[-1] and self._excess(course) > _ABOVE_MOTION / 4
        ]
        patterns = np.reshape(found, (len(found), *self.mean.shape))
        return directions[is_motion], self._less_common_gain(patterns)

    def _excess(self, course: NDArray[Any]) -> float:
        """Return the change of brightness with a course, over what the motion with it allows."""
        change = np.tensordot(course, self.changes, 1)
        carried = self._carried((np.tensordot(course, self.motion, 1) ** 2).sum(axis=0))
        return float((change**2).sum() / (carried.sum() + 1e-300))

    def _carried(self, squares: NDArray[Any]) -> NDArray[Any]:
        from scipy import ndimage

        return np.asarray(ndimage.maximum_filter(squares, 3) * self.slopes)

    def _less_common_gain(self, changes: NDArray[Any]) -> NDArray[Any]:
        """Return images less the gain and the offset that fit the whole of each."""
        basis = np.linalg.qr(np.stack([np.ones_like(self.mean).ravel(), self.mean.ravel()], 1))[0]
        flat = changes.reshape(len(changes), self.mean.size)
        return np.asarray(flat - flat @ basis @ basis.T).reshape(changes.shape)


def _without(
    phases: Phases, survey: Survey, motions: NDArray[Any], lamps: NDArray[Any]
) -> Phases | None:
    """Return the phases less what follows the courses of the `lamps`, unless that is a motion.

    It is one where a surface glints or darkens as it vibrates.
    """
    signals = phases.signals
    every = Signals(survey.brightness, np.ones(lamps[0].size, np.float32))
    courses, window = every.combined(lamps), hann(signals.frames)
    if len(motions):
        moved = signals.combined(np.tensordot(motions, phases.gradients * phases.weights, 1))
        courses -= (_duals(moved, window) @ courses.T).T @ moved
    loads = signals.projected(_duals(courses, window))
    cells = Cells(phases)
    is_light = [(cells.solve(load).share or 0) < _MOSTLY_MOTION for load in loads]
    if not any(is_light):
        return None
    return phases.less((courses - courses[:, :1])[is_light], loads[is_light])


def _duals(series: NDArray[Any], window: NDArray[Any]) -> NDArray[Any]:
    """Return the templates that give a signal's share of each series, by windowed least squares."""
    root, sizes = np.sqrt(window), series.std(axis=1, keepdims=True) + 1e-300
    units = (series - series.mean(axis=1, keepdims=True)) / sizes
    trends = np.vander(np.linspace(-1, 1, len(window)), 2).T
    duals = np.linalg.pinv(np.vstack([trends, units]).T * root[:, None], 1e-4)[2:] * root
    return np.asarray(duals / sizes)


def _around(images: NDArray[Any]) -> NDArray[Any]:
    from scipy import ndimage

    return np.asarray(ndimage.uniform_filter(images, 3, axes=(-2, -1), mode="nearest"))
