"""Leaves out the pixels that hold a single wild sample, such as a cosmic ray.

Such a sample is a principal component of its own, which would move the automatic class limits.
It is looked for only where the covariance shows a frame that the others do not explain.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import MapStep, Source, Tile, map_tiles
from kinestack.io.reader import listing
from kinestack.pca import PrincipalComponents
from kinestack.pca.fitting import decompose
from kinestack.pca.pixels import ValidPixels
from kinestack.quality.frame_steps import chance, nearby
from kinestack_kernels import exposure

_FEWEST_FRAMES = 8
_LEAST_EXCESS = 0.03
_FRAMES_AT_A_TIME = 4
_LEAST_SHARE = 0.01
"""A sample counts if it holds this share of what is new in a usual frame."""
_LEAST_SCORE = 8
_LEAST_GAP = 3
"""In ranges of the pixel's other samples. A flaring grain of speckle often exceeds one."""
_FEWEST_LIVELY = 5
_MOST_PIXELS = 0.01
"""More than this share of a frame is an event in the scene."""


def exclude_outlier_pixels(
    source: Source, pixels: ValidPixels, model: PrincipalComponents
) -> tuple[ValidPixels, PrincipalComponents]:
    """Return the pixels that hold no outlier, and their principal components."""
    if source.frame_count < _FEWEST_FRAMES:
        return pixels, model
    suspects, usual = _unexplained(model)
    places: list[int] = []
    for start in range(0, len(suspects), _FRAMES_AT_A_TIME):
        frames = suspects[start : start + _FRAMES_AT_A_TIME]
        spikes = _spikes(source, pixels, model, frames, usual[frames])
        if not len(spikes):
            break
        images = backend.to_host(map_tiles(source, _Extremes(source), spikes))
        gap, rest = images.reshape(2, -1)[:, spikes]
        found = gap > _LEAST_GAP * rest
        if np.count_nonzero(~found) >= _FEWEST_LIVELY:
            # What many lively pixels do all the time is not wild in a calm one beside them.
            found &= gap > np.median(rest[~found])
        if not found.any():
            break
        places = sorted({*places, *spikes[found].tolist()})
    if not 0 < len(places) <= max(1, _MOST_PIXELS * pixels.count):
        return pixels, model

    mask = np.ones(pixels.shape, bool) if pixels.mask is None else pixels.mask.copy()
    mask.flat[places] = False
    named = listing([str(divmod(place, pixels.shape[1])) for place in places], 4)
    note = (
        "Pixels with a single wild sample, such as a cosmic ray, would move the class limits, and "
        f"were left out: (row, column) {named}."
    )
    pixels = replace(pixels, mask=mask, notes=(*pixels.notes, note))
    return pixels, decompose(source, pixels, model.parameters["mask"], model.component_count)


def _unexplained(model: PrincipalComponents) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The frames with more of their own than those nearby, worst first, and what is usual."""
    own, steps = model.own_variances, model.step_variances
    # A sample that dries changes less and less, so a frame must stand out against both sides.
    middles = np.sort(own[np.arange(len(own) - 2)[:, None] + np.arange(3)])[:, 1]
    usual = np.maximum(np.append(np.zeros(3), middles[:-1]), np.append(middles[1:], np.zeros(3)))
    usual[[2, -3]] = np.maximum(usual[[2, -3]], own[[1, -2]])
    excess = own / usual
    # The outer frames have too few neighbours for that, so their steps are held to the trend.
    for ends, inwards in (([0, 1], steps), ([-2, -1], steps[::-1])):
        near, far = (np.sort(inwards[k : k + 3])[1] + 1e-9 * steps.max() for k in (2, 4))
        excess[ends] = inwards[0] / (near * max(1, near / far) ** 1.5) if near > 0 else 0
    order = np.argsort(-excess)
    return order[excess[order] > 1 + max(_LEAST_EXCESS, chance(model.pixel_count))], usual


def _spikes(
    source: Source,
    pixels: ValidPixels,
    model: PrincipalComponents,
    frames: NDArray[np.intp],
    usual: NDArray[np.float64],
) -> NDArray[np.int32]:
    """The places at which one of `frames` is far from both of its neighbours."""
    context, (count, height, width) = source.context, source.shape
    # An outer frame takes its one neighbour twice.
    beside = count - 1 - np.abs(count - 1 - np.abs([frames - 1, frames, frames + 1]))
    ordinary = nearby(model.step_variances, 0.5)[frames.clip(max=count - 2)]
    least = np.sqrt(np.maximum(_LEAST_SHARE * pixels.count * usual, _LEAST_SCORE**2 * ordinary))
    limit = context.device.put(least.astype(pixels.real))
    band, found = max(1, context.budget // (4 * beside.size * width * source.dtype.itemsize)), []
    for top in range(0, height, band):
        values = source.frames(beside.ravel(), slice(top, top + band))
        far = context.device.empty(values.shape[1:], np.uint8)
        context.launch(exposure.mark_spikes, *far.shape, values, limit, far, pixels.real)
        found.append(top * width + np.flatnonzero(backend.to_host(far).view(bool)))
    places = np.concatenate(found).astype(np.int32)
    return places if pixels.mask is None else places[pixels.mask.ravel()[places]]


class _Extremes(MapStep):
    """How far a pixel's greatest or least sample lies from the others, and their range."""

    stage = "wild samples"
    outputs = 2
    dtype = np.dtype(np.float64)

    def __init__(self, source: Source) -> None:
        self.pixel_bytes = 32 * source.frame_count

    def __call__(self, tile: Tile) -> Array:
        ordered = tile.xp.sort(tile.values.astype(np.float64), axis=0)
        gap = tile.xp.maximum(ordered[-1] - ordered[-2], ordered[1] - ordered[0])
        return tile.xp.stack([gap, ordered[-2] - ordered[1]])
