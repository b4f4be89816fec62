"""What a sample of the scene says about its speckle: the looks, and how far it is correlated.

All comes from r = (I₁ − I₂)/(I₁ + I₂) for pixels some way apart. It is bounded, so bright targets
do not sway it, and for independent speckle ⟨r²⟩ = 1/(2L + 1). Edges add a term that grows with the
distance; it is fitted where the speckle is no longer correlated, and taken off.
"""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.results import Record
from kinestack.sar.scene import Scene, Window, intensities

_BLOCK = 64
_SAMPLES = 2**16
_LEAST_PIXELS = 2**14
_LEAST_PAIRS = 100
_MOST_LOOKS = 1000.0
_ROUGH = 1.15
"""A block whose ⟨r²⟩ is this many times that of the smoothest fifth is more than speckle."""
_VARIED = 0.6
"""In speckle, more than this share of pairs differ."""
_EDGES = 0.1
"""In an image without speckle, only edges differ: less than this share of adjacent pairs."""
_FAINT = 0.02
_LEAST_FLOOR = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Speckle(Record, kind="sar.speckle"):
    """The speckle that the regions were judged against.

    Attributes
    ----------
    looks
        The order of one pixel's gamma or Wishart distribution.
    correlation
        The autocorrelation of the intensity, summed over all lags: 1 for independent pixels. A
        large region has this many times fewer independent samples than pixels.
    adjacent
        The estimated correlation with the next pixel, down and across.
    redundancy
        The same over layers: 1 if their speckle is independent, and their number if it is shared.
    """

    looks: float
    correlation: float = 1.0
    adjacent: tuple[float, float] = (0.0, 0.0)
    redundancy: float = 1.0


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
                blocks.append(np.where(valid[..., None], intensities(np, values), np.nan))
                found += int(valid.sum())
    powers = np.moveaxis(
        np.array(blocks).reshape(-1, height, width, scene.layers * scene.channels), 3, 0
    )
    positive = powers[powers > 0]
    if not positive.size:
        raise InputError(
            f"{scene.name} has no pixel to segment: each is zero, NaN or nodata in some layer; "
            "check the input, and leave out empty layers"
        )
    scene.level = float(np.median(positive[:: positive.size // 1024 + 1]))
    # A zero stands for less than the smallest value that could be stored.
    rounded = positive.min() if (powers == 0).any() else 0.0
    if np.dtype(scene.data.dtype).kind in "ui" and scene.scale != "db":
        rounded = 1.0
    scene.floor = max(float(rounded) / scene.level / 4, _LEAST_FLOOR)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(powers / scene.level, np.float32)


def survey(scene: Scene, looks: float | None, correlation: float | None) -> Speckle:
    """Estimate what is not given."""
    powers = _smooth_blocks(np.maximum(sample(scene), np.float32(scene.floor)))
    if looks is None and scene.scale in ("complex", "scattering"):
        looks = 1.0
    fits = [_variogram(powers, axis) for axis in (2, 3)]
    sills = [fit[0] for fit in fits if fit is not None]
    if looks is None:
        if not sills:
            raise InputError(
                "the image has too few usable pixels to estimate its speckle; take a larger part, "
                "or for segment and merge give looks= (--looks)"
            )
        looks = _looks(float(np.mean(sills)))
    down, across = (np.zeros(1) if fit is None else fit[1] for fit in fits)
    adjacent = float(down[0]), float(across[0])
    if correlation is not None:
        return Speckle(float(looks), float(correlation), adjacent)
    summed = float((1 + 2 * down.sum()) * (1 + 2 * across.sum()))
    return Speckle(float(looks), summed, adjacent, _redundancy(powers[:: scene.channels]))


def _smooth_blocks(powers: NDArray[np.float32]) -> NDArray[np.float32]:
    """The quarters of the blocks that hold neither texture nor many edges, nor a constant fill."""
    if min(powers.shape[2:]) == _BLOCK:
        powers = np.concatenate(np.split(np.concatenate(np.split(powers, 2, 2), 1), 2, 3), 1)
    down, across = (_ratios(powers, 4, axis).reshape(*powers.shape[:2], -1) for axis in (2, 3))
    squares = np.square(np.concatenate([down, across], axis=2))
    counts, varied = (np.count_nonzero(s, axis=(0, 2)) for s in (squares >= 0, squares > 0))
    roughness = np.fmax(squares, 0).sum(axis=(0, 2)) / counts.clip(1)
    speckled = varied > _VARIED * counts
    if not speckled.any():
        return powers
    smooth = np.quantile(roughness[speckled & (counts >= counts[speckled].max() / 4)], 0.2)
    return powers[:, speckled & (roughness <= _ROUGH * smooth)]


def _ratios(powers: NDArray[np.float32], lag: int, axis: int) -> NDArray[np.float32]:
    lead = (slice(None),) * axis
    near, far = powers[(*lead, slice(None, -lag))], powers[(*lead, slice(lag, None))]
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray((near - far) / (near + far))


def _squares(powers: NDArray[np.float32], lag: int, axis: int) -> tuple[float, Any]:
    """Σr², and the number of pairs."""
    squares = np.square(_ratios(powers, lag, axis))
    return float(np.fmax(squares, 0).sum()), np.count_nonzero(squares >= 0)


def _varied(powers: NDArray[np.float32], lag: int, axis: int) -> float:
    """The share of pairs that differ."""
    sizes = np.abs(_ratios(powers, lag, axis))
    return float(np.count_nonzero(sizes > 0) / np.count_nonzero(sizes >= 0))


def _variogram(powers: NDArray[np.float32], axis: int) -> tuple[float, NDArray[np.float64]] | None:
    """⟨r²⟩ of independent speckle, and the correlation at lags from 1; None if pairs are few."""
    from scipy import special

    fit = None
    for reach in (3, 7):
        lags = np.array([*range(1, reach + 2), 3 * (reach + 1) // 2, 2 * (reach + 1)])
        totals, counts = np.array([_squares(powers, int(lag), axis) for lag in lags]).T
        if counts.min() < _LEAST_PAIRS:
            break
        if _varied(powers, 1, axis) < _EDGES and _varied(powers, int(lags[-1]), axis) < _VARIED:
            return 0.0, np.zeros(1)
        means = totals / counts
        slope = max(0.0, np.polyfit(lags[reach:], means[reach:], 1)[0])
        means = np.maximum(means - slope * lags, 0)
        sill = float(means[reach:].mean())
        looks = _looks(sill)
        if looks == _MOST_LOOKS:
            fit = sill, np.zeros(1)
            continue
        # For Kibble's pair of gammas, ⟨r²⟩ falls by (1 − ρ)·₂F₁(1, 3/2; L + 3/2; ρ).
        trials = np.linspace(0.99, 0, 34)
        shares = (1 - trials) * special.hyp2f1(1, 1.5, min(looks, 50) + 1.5, trials)
        found = np.interp(means[:reach] / sill, shares, trials)
        fit = sill, found * np.cumprod(found > np.maximum(_FAINT, 3 / np.sqrt(counts[:reach])))
        # Speckle that is correlated beyond these lags rises like edges, and leaves next to no sill.
        if fit[1][-1] < 3 * _FAINT and sill > slope:
            break
    return fit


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
