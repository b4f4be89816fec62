"""Camera shake, which makes the steps between the frames of speckle uneven."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack.quality import registration

_REACH = 10
"""Steps are judged against so many on either side, since a sample's activity may change."""
_UNEVEN = 0.1
_PAIRS = 3
_TYPICAL_PAIRS = 5
_PATCH = 96
_LEAST_SHAKE = 0.15
_LEAST_CORRELATION = 0.4


class Statistics(Protocol):
    """What the checks need to know of the frames, as `pca.PrincipalComponents` has it."""

    @property
    def frame_means(self) -> NDArray[np.float64]: ...
    @property
    def all_eigenvalues(self) -> NDArray[np.float64]: ...
    @property
    def step_variances(self) -> NDArray[np.float64]: ...
    @property
    def changing_variance(self) -> float: ...
    @property
    def pixel_count(self) -> int: ...


class _Jumps(NamedTuple):
    """The shifts of the whole scene between pairs of frames."""

    sizes: NDArray[Any]
    are_clear: NDArray[np.bool_]
    shares: NDArray[Any]
    """Of the step between the two."""


def nearby(values: NDArray[Any], share: float) -> NDArray[np.float64]:
    """For each value, the one that exceeds this share of its neighbours."""
    size = min(len(values), 2 * _REACH + 1)
    starts = (np.arange(len(values)) - _REACH).clip(0, len(values) - size)
    windows = np.sort(values[starts[:, None] + np.arange(size)], axis=1)
    return np.asarray(windows[:, round(share * (size - 1))], float)


def chance(pixels: int, area: float = 1) -> float:
    """How far, relatively, a variance over so many pixels can stray by chance."""
    return float(8 * np.sqrt(2 * area / pixels))


def shake(source: Source, pixels: ValidPixels, model: Statistics, area: float) -> float:
    """The largest jump of the whole scene between two frames, in pixels; zero if none is seen.

    Speckle alone changes by about as much at each step. Only if the steps are uneven, or leave
    nothing of the picture, are the largest ones searched for a shift.
    """
    steps = model.step_variances
    if not (steps > 0).any():
        return 0.0
    excess = steps / np.maximum(nearby(steps, 0.5), 1e-9 * steps.max())
    even = excess.max() < 1 + max(_UNEVEN, chance(pixels.count, area))
    if even and steps.mean() < model.all_eigenvalues.mean():
        return 0.0
    chosen = np.argsort(-excess)[:_PAIRS]
    jumps = _jumps(source, pixels, chosen, chosen + 1, area)
    return float(jumps.sizes.max(where=jumps.are_clear, initial=0))


def may_shake(steps: NDArray[Any]) -> bool:
    """Return whether the variances of the steps are as uneven as shake would make them."""
    if len(steps) < 2 * _TYPICAL_PAIRS:
        return False
    changes = np.abs(np.diff(steps)) / (steps[1:] + steps[:-1])
    return bool(np.sort(changes)[len(changes) // 2] > _UNEVEN)


def shaken_share(
    source: Source, pixels: ValidPixels, frames: NDArray[np.intp], steps: NDArray[Any], area: float
) -> tuple[float, float]:
    """Return the share of a typical step that is a shift of the whole scene, and that shift.

    The `steps` lie between the `frames`.
    """
    excess = steps / nearby(steps, 0.5)
    ranks = np.linspace(0.55, 0.8, _TYPICAL_PAIRS) * len(steps)
    chosen = np.argsort(excess)[ranks.astype(int)]
    jumps = _jumps(source, pixels, frames[chosen], frames[chosen + 1], area)
    return float(np.median(jumps.shares)), float(np.median(jumps.sizes))


def _jumps(
    source: Source,
    pixels: ValidPixels,
    earlier: NDArray[np.intp],
    later: NDArray[np.intp],
    area: float,
) -> _Jumps:
    _, height, width = source.shape
    if min(height, width) < 2 * registration.SMALLEST_SIDE:
        return _Jumps(np.zeros(1), np.zeros(1, bool), np.zeros(1))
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
    patches = np.stack([earlier, later])
    patches = backend.to_host(source.frames(patches.ravel(), rows)[:, :, columns]).astype(float)
    if pixels.mask is not None:
        patches[:, ~pixels.mask[rows, columns]] = np.nan
    known = np.isfinite(patches)
    if not known[0].any():
        return _Jumps(np.zeros(1), np.zeros(1, bool), np.zeros(1))
    patches = (patches / (np.abs(patches[known]).max() or 1)).astype(np.float32)
    values = np.where(known, patches, patches[known].mean())[: len(earlier), known[0]]
    found = registration.shifts_between(backend.choose("cpu"), *np.split(patches, 2))
    jumps = np.hypot(found[:, 0], found[:, 1])
    # Speckle that boils moves the peak too: by less, the more grains there are.
    power = np.square(values - values.mean(axis=1, keepdims=True), dtype=float)
    # A few bright specks count for as few pixels as they are.
    counted = 3 * power.sum(axis=1) ** 2 / np.maximum((power**2).sum(axis=1), 1e-300)
    grains = (counted.clip(max=values.shape[1]) / area / 4).clip(min=1)
    doubt = 6 * np.sqrt(area / grains * (found[:, 2].clip(0.01, 0.999) ** -2 - 1))
    is_matched = found[:, 2] > np.maximum(_LEAST_CORRELATION, 6 / np.sqrt(grains))
    seen = is_matched & (jumps > np.maximum(doubt, _LEAST_SHAKE))
    in_place = registration.correlations(backend.choose("cpu"), *np.split(patches, 2))
    # Any shift explains a little of a step, and more of it the fewer the grains are.
    shares = 1 - (1 - found[:, 2]) / np.maximum(1 - in_place, 1e-6) - 3 / grains
    return _Jumps(jumps, seen, np.where(is_matched, shares, 0))
