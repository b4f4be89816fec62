"""Light that changes unevenly, as a blinking lamp or the edge of a flickering one does.

A phase does not depend on how brightly a cell is lit, but it shifts where the light changes more
on one side than on the other. Motion only carries brightness from cell to cell, by an amount that
the picture's slopes limit. Cells whose brightness changes by more than that lose their weight.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.vibration.cells import CELL, pooled
from kinestack.vibration.phases import Phases, Survey

_FEWEST_FRAMES = 16
_ABOVE_NOISE = 8
_ABOVE_MOTION = 16
"""Ratios of variances. A still background can make a cell's motion read four times too small."""
_REACH = 1.0
"""How far a band's filters feel a change, in wavelengths."""
_LEAST_KEPT = 0.02


def steadily_lit(
    phases: Phases, survey: Survey, sample: tuple[NDArray[Any], NDArray[Any]]
) -> tuple[Phases, tuple[str, ...]]:
    """Return the phases without the cells that changing light disturbs, and any note on them.

    `sample` is `Phases.cell_pulls` of the survey's frames.
    """
    if len(survey.frames) < _FEWEST_FRAMES:
        return phases, ()
    disturbed = _disturbed(phases.first_frame, survey.brightness, *sample)
    if not disturbed.any():
        return phases, ()
    weights = phases.weights * ~phases.grid.covering(disturbed, _REACH)
    information = (phases.gradients**2).sum(axis=0)
    kept = (weights * information).sum() / (phases.weights * information).sum()
    if not _LEAST_KEPT < kept < 1:
        return phases, ()
    note = (
        f"The light flickers or blinks unevenly on {max(1 - kept, 0.01):.0%} of the texture, "
        "which is left out."
    )
    return phases.weighted(weights), (note,)


def _disturbed(
    frame: NDArray[Any], brightness: NDArray[Any], matrices: NDArray[Any], pulls: NDArray[Any]
) -> NDArray[np.bool_]:
    from scipy import ndimage

    mean = brightness.mean(axis=0)
    changes = _less_common_gain(brightness - mean, mean).astype(np.float32)
    level = np.maximum(mean - min(mean.min(), 0), 0.05 * np.ptp(mean) + 1e-30)
    # A gain that neighbours share does no harm.
    changes -= _around(changes) * (level / _around(level)).astype(np.float32)
    variance = (changes**2).mean(axis=0)
    # Shot noise and a codec's errors vary over the picture, so the better cells set the scale.
    noise = np.quantile(variance[variance > 0], 0.3) if variance.any() else 0
    suspects = variance > _ABOVE_NOISE * noise
    if not suspects.any():
        return np.asarray(suspects)

    trace = np.trace(matrices)
    texture = trace + 0.01 * trace.mean()
    swings = (pulls - pulls.mean(axis=0)) / texture.astype(np.float32)
    motion = ndimage.maximum_filter(2 * (swings**2).mean(axis=0).sum(axis=0), 3)
    picture = frame - mean.mean()
    # Slopes that cancel within a cell still carry some light across its sides.
    slopes = sum(
        (pooled(slope, CELL) / CELL**2) ** 2 + pooled(slope**2, CELL) / CELL**2 / 32
        for slope in np.gradient(picture)
    )
    carried = motion * ndimage.maximum_filter(slopes, 3)
    return np.asarray(variance > _ABOVE_NOISE * noise + _ABOVE_MOTION * carried)


def _less_common_gain(changes: NDArray[Any], mean: NDArray[Any]) -> NDArray[Any]:
    """Return the changes less the gain and the offset that fit the whole of each frame."""
    basis = np.linalg.qr(np.stack([np.ones(mean.size), (mean - mean.mean()).ravel()], axis=1))[0]
    flat = changes.reshape(len(changes), -1)
    return np.asarray(flat - flat @ basis @ basis.T).reshape(changes.shape)


def _around(images: NDArray[Any]) -> NDArray[Any]:
    from scipy import ndimage

    return np.asarray(ndimage.uniform_filter(images, 3, axes=(-2, -1), mode="nearest"))
