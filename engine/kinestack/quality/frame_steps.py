"""What the covariance of the frames shows about the steps between them, at no further pass."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack.quality import registration

_REACH = 10
"""Steps are judged against so many on either side, since a sample's activity may change."""
_DUPLICATE = 0.25
_FROZEN = 1e-3
_EXACT = 1e-3
"""Of a frozen step's variance: no camera's noise is that faint."""
_ABRUPT = 3
_UNEVEN = 0.1
_PAIRS = 3
_PATCH = 96
_LEAST_SHAKE = 0.15
_LEAST_CORRELATION = 0.4


class Statistics(Protocol):
    """What the checks need to know of the frames, as `pca.PrincipalComponents` has it."""

    @property
    def frame_means(self) -> NDArray[np.float64]: ...
    @property
    def eigenvalues(self) -> NDArray[np.float64]: ...
    @property
    def step_variances(self) -> NDArray[np.float64]: ...
    @property
    def changing_variance(self) -> float: ...
    @property
    def pixel_count(self) -> int: ...


def nearby(values: NDArray[Any], share: float) -> NDArray[np.float64]:
    """For each value, the one that exceeds this share of its neighbours."""
    size = min(len(values), 2 * _REACH + 1)
    starts = (np.arange(len(values)) - _REACH).clip(0, len(values) - size)
    windows = np.sort(values[starts[:, None] + np.arange(size)], axis=1)
    return np.asarray(windows[:, round(share * (size - 1))], float)


def chance(pixels: int, area: float = 1) -> float:
    """How far, relatively, a variance over so many pixels can stray by chance."""
    return float(8 * np.sqrt(2 * area / pixels))


def duplicates(model: Statistics, area: float, shaken: bool = False) -> NDArray[np.intp]:
    """The frames that hardly differ from the one before, where `area` pixels change as one.

    In a `shaken` recording, a step that is merely free of shake is small too.
    """
    steps = model.step_variances
    usual = nearby(steps, 0.8)
    # A frozen stretch longer than the neighbourhood has to be judged by the whole recording.
    least = _FROZEN * np.sort(usual)[len(usual) * 3 // 4]
    # The steps of speckle have heavy tails, so their variances stray further than normal ones.
    share = min(_FROZEN if shaken else _DUPLICATE, np.exp(-chance(model.pixel_count, 2 * area)))
    small = steps <= np.maximum(share * usual, least)
    if not small.any():
        return np.empty(0, np.intp)
    # A sample that calms down or pulses has small steps too, but a camera stalls abruptly.
    around = np.concatenate([[np.inf], steps, [np.inf]])
    alone = _ABRUPT * steps <= np.minimum(around[:-2], around[2:])
    found = small & (alone | (steps <= _EXACT * least))
    for start, stop in np.flatnonzero(np.diff(small, prepend=False, append=False)).reshape(-1, 2):
        found[start:stop] |= _ABRUPT * steps[start:stop].max() <= min(around[[start, stop + 1]])
    return np.flatnonzero(found) + 1


def shake(
    source: Source, pixels: ValidPixels, model: Statistics, repeated: NDArray[np.intp], area: float
) -> float:
    """The largest jump of the whole scene between two frames, in pixels; zero if none is seen.

    Speckle alone changes by about as much at each step. Only if the steps are uneven, or leave
    nothing of the picture, are the largest ones searched for a shift.
    """
    kept = np.delete(np.arange(len(model.step_variances)), repeated - 1)
    steps, (_, height, width) = model.step_variances[kept], source.shape
    if min(height, width) < 2 * registration.SMALLEST_SIDE or not len(steps):
        return 0.0
    excess = steps / np.maximum(nearby(steps, 0.5), 1e-9 * steps.max())
    even = excess.max() < 1 + max(_UNEVEN, chance(pixels.count, area))
    if even and steps.mean() < model.eigenvalues.mean():
        return 0.0
    chosen = kept[np.argsort(-excess)[:_PAIRS]]
    middle = height // 2, width // 2
    if pixels.places is not None:
        middle = tuple(
            np.median(np.divmod(pixels.places[:: pixels.count // 99 + 1], width), axis=1)
        )
    rows, columns = (
        slice(start := max(0, min(int(centre) - _PATCH // 2, size - _PATCH)), start + _PATCH)
        for centre, size in zip(middle, (height, width), strict=True)
    )
    # A few small patches are registered sooner on the host than their launches would be queued.
    patches = np.stack([chosen, chosen + 1])
    patches = backend.to_host(source.frames(patches.ravel(), rows)[:, :, columns]).astype(float)
    if pixels.mask is not None:
        patches[:, ~pixels.mask[rows, columns]] = np.nan
    patches = (patches / np.sqrt(model.eigenvalues[0])).astype(np.float32)
    values = patches[: len(chosen), np.isfinite(patches[0])]
    if not values.size:
        return 0.0
    found = registration.shifts_between(backend.choose("cpu"), *np.split(patches, 2))
    jumps = np.hypot(found[:, 0], found[:, 1])
    # Speckle that boils moves the peak too: by less, the more grains there are.
    power = np.square(values - values.mean(axis=1, keepdims=True), dtype=float)
    # A few bright specks count for as few pixels as they are.
    counted = 3 * power.sum(axis=1) ** 2 / np.maximum((power**2).sum(axis=1), 1e-300)
    grains = (counted.clip(max=values.shape[1]) / area / 4).clip(min=1)
    doubt = 6 * np.sqrt(area / grains * (found[:, 2].clip(0.01, 0.999) ** -2 - 1))
    seen = (found[:, 2] > np.maximum(_LEAST_CORRELATION, 6 / np.sqrt(grains))) & (jumps > doubt)
    return float(jumps.max(where=seen & (jumps >= _LEAST_SHAKE), initial=0))
