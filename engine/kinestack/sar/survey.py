"""What a sample of the scene says about its speckle: the looks, and how far it is correlated.

All comes from r = (I₁ − I₂)/(I₁ + I₂) for pixels some way apart. It is bounded, so bright targets
do not sway it, and for independent speckle ⟨r²⟩ = 1/(2L + 1). Speckle is band-limited, so its ⟨r²⟩
rises with the distance up to a knee and then stays level. Edges and texture go on rising. Their
slope is fitted just beyond the knee, in the flattest blocks, and taken off.
"""

import functools
import math
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.results import Record
from kinestack.sar import scales
from kinestack.sar.scene import Scene, Window, intensities, layers_present

_BLOCK = 64
_SAMPLES = 2**16
_LEAST_PIXELS = 2**14
_LEAST_PAIRS = 100
_MOST_LOOKS = 1000.0
_AXES = (0, 1)
_SIDES = (16, 32, _BLOCK)
_PATCH = 12
_LEAST_BLOCKS = 8
_CLIPPINGS = 4
_DEVIATIONS = 2
_KNEE = 0.25
"""The knee is the first lag at which ⟨r²⟩ rises by less than this share of its steepest rise."""
_VARIED = 0.6
"""In speckle, more than this share of pairs differ."""
_EDGES = 0.1
"""In an image without speckle, only edges differ: less than this share of adjacent pairs."""
_FAINT = 0.02
_LEAST_FLOOR = 1e-12
_ZERO = np.finfo(float).tiny


@dataclass(frozen=True, eq=False, repr=False)
class Speckle(Record, kind="sar.speckle"):
    """The statistics of the speckle that the regions were judged against.

    Attributes
    ----------
    looks : float
        The number of looks, which is the order of one pixel's gamma or Wishart distribution.
    correlation : float
        The autocorrelation of the intensity, summed over all lags: 1 for independent pixels. A
        large region has this many times fewer independent samples than pixels.
    adjacent : (float, float)
        The estimated correlation with the next pixel, down and across.
    redundancy : float
        The correlation summed over the layers: 1 if their speckle is independent, and their number
        if they share it.
    """

    looks: float
    correlation: float = 1.0
    adjacent: tuple[float, float] = (0.0, 0.0)
    redundancy: float = 1.0


class _Fit(NamedTuple):
    """The speckle along one axis."""

    sill: float
    """⟨r²⟩ of independent pixels."""
    correlations: NDArray[np.float64]
    """At lags from 1."""
    has_knee: bool


def sample(scene: Scene) -> NDArray[np.float32]:
    """(layers·p, blocks, side, side) intensities from all over the scene, NaN where missing.

    It sets the scene's level and floor too.
    """
    height, width = (min(_BLOCK, size) for size in scene.shape)
    down, across = -(-scene.shape[0] // height), -(-scene.shape[1] // width)
    area = height * width
    # A large scene can afford a sample that is more surely typical of it.
    wanted = max(_SAMPLES, min(8 * _SAMPLES, down * across * area // 64))
    wanted = max(_LEAST_PIXELS, wanted // scene.layers)

    def window(place: int) -> Window:
        top = min(place // across * height, scene.shape[0] - height)
        left = min(place % across * width, scene.shape[1] - width)
        return Window(slice(top, top + height), slice(left, left + width))

    blocks, found = [], 0
    windows = map(window, np.random.default_rng(0).permutation(down * across).tolist())
    # Each turn takes the blocks that would do if no pixel of them were missing.
    while found < wanted and (some := list(islice(windows, -((found - wanted) // area)))):
        for values, valid in scene.read_on_host(some):
            if valid.any():
                present = layers_present(values) if scene.layers > 1 else valid[..., None]
                blocks.append(intensities(np, np.where(present[..., None, None], values, np.nan)))
                found += int(valid.sum())
    powers = np.moveaxis(
        np.array(blocks).reshape(-1, height, width, scene.layers * scene.channels), 3, 0
    )
    positive = powers[powers > _ZERO]
    if not positive.size:
        raise InputError(
            f"{scene.name} has no pixel to segment: each is zero, NaN or nodata; check the input"
        )
    if scene.scale == "db":
        scales.refuse_linear(scene, _cut(powers, _PATCH))
    scene.level = float(np.median(positive[:: positive.size // 1024 + 1]))
    # A zero stands for less than the smallest value that could be stored.
    rounded = positive.min() if (powers <= _ZERO).any() else 0.0
    if np.dtype(scene.data.dtype).kind in "ui" and scene.scale != "db":
        rounded = 1.0
    scene.floor = max(float(rounded) / scene.level / 4, _LEAST_FLOOR)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(powers / scene.level, np.float32)


def survey(scene: Scene, looks: float | None, correlation: float | None) -> Speckle:
    """Estimate what is not given."""
    powers = np.maximum(sample(scene), np.float32(scene.floor))
    if looks is None and scene.scale in ("complex", "scattering"):
        looks = 1.0
    fits, blocks = _fit_flat_blocks(powers)
    if looks is None:
        if not fits:
            raise InputError(
                "the image has too few usable pixels to estimate its speckle; take a larger part, "
                "or for segment and merge give looks= (--looks)"
            )
        looks = _looks(float(np.mean([fit.sill for fit in fits.values()])))
        scales.refuse_decibels(scene, _cut(powers, _PATCH), looks)
    down, across = (float(fits[axis].correlations[0]) if axis in fits else 0.0 for axis in _AXES)
    if correlation is not None:
        return Speckle(float(looks), float(correlation), (down, across))
    redundancy = _redundancy(blocks[:: scene.channels])
    return Speckle(float(looks), _summed(fits), (down, across), redundancy)


def _fit_flat_blocks(powers: NDArray[np.float32]) -> tuple[dict[int, _Fit], NDArray[np.float32]]:
    """Return the fit along each axis that has enough pairs, and the blocks that it comes from.

    Small blocks fit between the edges of small fields, so larger ones are taken only where the
    speckle is correlated too widely for them.
    """
    tried = []
    for side in _SIDES:
        blocks = _cut(powers, side)
        fits, chosen = _Variograms(blocks, side).fit_flattest()
        tried.append((fits, blocks[:, chosen]))
        if fits and all(fit.has_knee for fit in fits.values()):
            return tried[-1]
    return next((each for each in tried if each[0]), tried[0])


def _cut(powers: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """Return the blocks cut into squares of about this side, or into strips of their area."""
    layers, count, height, width = powers.shape
    down = max(1, height * min(width, side) // side**2)
    across = max(1, width * min(height, side) // side**2)
    height, width = height // down, width // across
    cut = powers[:, :, : down * height, : across * width]
    cut = cut.reshape(layers, count, down, height, across, width).swapaxes(3, 4)
    return cut.reshape(layers, -1, height, width)


class _Variograms:
    """Σr² and the number of pairs, as (axes, lags, blocks), for lags up to half of `side`."""

    def __init__(self, blocks: NDArray[np.float32], side: int) -> None:
        self._side = side
        self._area = np.isfinite(blocks).any(axis=0).sum(axis=(1, 2))
        # With the blocks last, each operation runs along one long row.
        self._pixels = np.ascontiguousarray(blocks.transpose(0, 2, 3, 1))
        self.totals, self.pairs = np.zeros((2, 2, side // 2, blocks.shape[1]))
        is_whole = not np.isnan(blocks).any()
        for axis, lag in product(_AXES, range(1, side // 2 + 1)):
            ratios = _ratios(self._pixels, lag, axis + 1).reshape(-1, blocks.shape[1])
            self.pairs[axis, lag - 1] = len(ratios) if is_whole else np.isfinite(ratios).sum(axis=0)
            ratios = ratios if is_whole else np.where(np.isnan(ratios), np.float32(0), ratios)
            self.totals[axis, lag - 1] = np.einsum("ij,ij->j", ratios, ratios)

    def fit_flattest(self) -> tuple[dict[int, _Fit], NDArray[np.bool_]]:
        """Fit the blocks that are no rougher than the flattest ones could be by chance."""
        far = self._side // 4 - 1
        pairs = self.pairs[:, far:].sum(axis=(0, 1))
        roughness = self.totals[:, far:].sum(axis=(0, 1)) / pairs.clip(1)
        usable = self._varied(far + 1) > _VARIED
        usable &= pairs >= pairs[usable].max(initial=1) / 4
        if not usable.any() or np.median(self._varied(1)[usable]) < _EDGES:
            return dict.fromkeys(self._fit(pairs > 0), _Fit(0.0, np.zeros(1), False)), pairs > 0
        ranked = np.sort(roughness[usable])
        least = ranked[:_LEAST_BLOCKS][-1]
        chosen = usable & (roughness <= max(least, ranked[len(ranked) // 10]))
        fits = self._fit(chosen)
        for _ in range(_CLIPPINGS):
            spread = np.sqrt(max(2, _summed(fits)) / self._area[chosen].mean())
            limit = max(least, roughness[chosen].mean() * (1 + _DEVIATIONS * spread))
            chosen, before = usable & (roughness <= limit), chosen
            if np.array_equal(chosen, before):
                break
            fits = self._fit(chosen)
        return fits, chosen

    def _fit(self, chosen: NDArray[np.bool_]) -> dict[int, _Fit]:
        totals, pairs = self.totals @ chosen, self.pairs @ chosen
        axes = [axis for axis in _AXES if pairs[axis].min() >= _LEAST_PAIRS]
        return {axis: _fit_variogram(totals[axis] / pairs[axis], pairs[axis]) for axis in axes}

    def _varied(self, lag: int) -> NDArray[np.float64]:
        """Return the share of each block's pairs that differ."""
        differing = sum(
            (np.abs(_ratios(self._pixels, lag, axis + 1)) > 0).sum(axis=(0, 1, 2)) for axis in _AXES
        )
        return np.asarray(differing / self.pairs[:, lag - 1].sum(axis=0).clip(1))


def _ratios(powers: NDArray[np.float32], lag: int, axis: int) -> NDArray[np.float32]:
    lead = (slice(None),) * axis
    near, far = powers[(*lead, slice(None, -lag))], powers[(*lead, slice(lag, None))]
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray((near - far) / (near + far))


def _fit_variogram(means: NDArray[np.float64], pairs: NDArray[np.float64]) -> _Fit:
    """Tell the speckle's part of ⟨r²⟩, at lags from 1, from that of edges and texture."""
    lags, rises = np.arange(1, len(means) + 1), np.diff(means, prepend=0)
    level = (rises < _KNEE * np.maximum.accumulate(rises))[: len(means) // 2 + 1]
    knee = int(level.argmax())
    beyond = slice(knee, max(2 * knee + 2, _SIDES[0] // 2))
    centred = lags[beyond] - lags[beyond].mean()
    slope = max(0.0, centred @ means[beyond] / (centred @ centred))
    means = np.maximum(means - slope * lags, 0)
    sill = float(means[beyond].mean())
    if not knee or _looks(sill) == _MOST_LOOKS:
        return _Fit(sill, np.zeros(1), bool(knee))
    found = np.interp(means[:knee] / sill, *_kibble(round(min(_looks(sill), 50), 1)))
    is_real = found > np.maximum(_FAINT, 3 / np.sqrt(pairs[:knee]))
    return _Fit(sill, found * np.cumprod(is_real), True)


@functools.cache
def _kibble(looks: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the shares of the sill that ⟨r²⟩ has for Kibble's pair of gammas, and their ρ."""
    from scipy import special

    trials = np.linspace(0.99, 0, 34)
    return (1 - trials) * special.hyp2f1(1, 1.5, looks + 1.5, trials), trials


def _summed(fits: dict[int, _Fit]) -> float:
    return float(math.prod(1 + 2 * fit.correlations.sum() for fit in fits.values()))


def _looks(sill: float) -> float:
    return float(np.clip((1 / max(sill, 1e-9) - 1) / 2, 0.1, _MOST_LOOKS))


def _redundancy(powers: NDArray[np.float32]) -> float:
    """Satterthwaite's factor for a sum of squares over correlated layers."""
    if len(powers) == 1:
        return 1.0
    ratios = np.nan_to_num(_ratios(powers, 1, 3)).reshape(len(powers), -1)
    if ratios.shape[1] < _LEAST_PAIRS * len(powers):
        return 1.0
    units = ratios / np.linalg.norm(ratios, axis=1, keepdims=True).clip(1e-30)
    return max(1.0, float(np.square(units @ units.T).sum() / len(powers)))
