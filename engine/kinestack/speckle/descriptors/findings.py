"""What the reports say of decorrelation and of noise, in words."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.io.reader import listing
from kinestack.report import Panel, cell
from kinestack.report.panels import common_limits
from kinestack.speckle.descriptors.meanings import UNITS
from kinestack.speckle.noise import MOSTLY_NOISE, Noise
from kinestack.speckle.options import DECORRELATION

NOT_RESOLVED = "Decorrelation is not resolved: no speckle stands out from the camera's noise."

_BLOCKS = 8
_LEAST_BLOCK = 20
"""In pixels. Blocks that are wider than decorrelation's window are nearly independent."""
_METHODS = {
    "time": "found in time",
    "space": "found in space",
    "coded": "assumed, as lossy coding hides it",
    "gain": "from the given gain",
    "bound": "not resolved; --gain would resolve it",
}


class Mean(NamedTuple):
    """A map's mean, and the half width of its 99% interval, from blocks of pixels."""

    value: float
    margin: float

    @property
    def is_significant(self) -> bool:
        return abs(self.value) > self.margin


def block_mean(image: NDArray[Any], without: NDArray[np.bool_] | None = None) -> Mean | None:
    """Return the mean of the finite pixels that are not marked, or None if there is none.

    One block gives no interval, and so the margin is zero.
    """
    from scipy.special import stdtrit

    height, width = (max(_LEAST_BLOCK, size // _BLOCKS) for size in image.shape)
    blocks = []
    for top in range(0, image.shape[0], height):
        for left in range(0, image.shape[1], width):
            part = np.s_[top : top + height, left : left + width]
            known = np.isfinite(image[part]) & (without is None or ~without[part])
            if count := np.count_nonzero(known):
                blocks.append((count, image[part].sum(where=known, dtype=float) / count))
    if not blocks:
        return None
    counts, means = np.array(blocks).T
    weights, freedom = counts / counts.sum(), len(blocks) - 1
    mean = float(weights @ means)
    if not freedom:
        return Mean(mean, 0.0)
    error = math.sqrt(np.square(weights * (means - mean)).sum() * len(blocks) / freedom)
    return Mean(mean, float(stdtrit(freedom, 0.995)) * error)


def rate(value: float) -> str:
    """Return a decorrelation with the digits that it can bear. Only chance leaves 0 to 1."""
    return np.format_float_positional(
        round(min(max(0.0, value), 1), 6), 2, fractional=False, trim="-"
    )


def from_zero(name: str, limits: tuple[float, float] | None) -> tuple[float, float] | None:
    """Return the ends of a colour bar. That of decorrelation shows no chance values below zero."""
    if limits is None or name != DECORRELATION or limits[1] <= 0:
        return limits
    return max(0, limits[0]), limits[1]


def with_scale(panel: Panel) -> Panel:
    """Return a descriptor's panel with its unit and the ends of its colour bar."""
    name = str(panel.key).rpartition(".")[2]
    return replace(panel, limits=from_zero(name, common_limits([panel])), unit=UNITS[name])


def share_of_noise(share: float, noise: Noise | None) -> str:
    """Return a share in words that a reader of a figure cannot miss."""
    if noise is not None and noise.is_bound:
        return f"up to {share:.0%} noise"
    return f"MOSTLY NOISE ({share:.0%})" if share > MOSTLY_NOISE else f"{share:.0%} noise"


def bar_label(name: str, share: float | None, noise: Noise | None) -> str:
    """Return a descriptor's unit and its share of noise, for a colour bar or an axis."""
    return UNITS[name] if share is None else f"{UNITS[name]}; {share_of_noise(share, noise)}"


def noisy_descriptors(shares: Iterable[tuple[str, float]], noise: Noise | None) -> str:
    """Return a sentence that names the descriptors that are mostly noise; empty if none is."""
    names = list(dict.fromkeys(name for name, share in shares if share > MOSTLY_NOISE))
    if not names:
        return ""
    verb = "may be" if noise is not None and noise.is_bound else "are" if names[1:] else "is"
    kind = f"descriptor{'s' * (len(names) > 1)}"
    return f" The {kind} {listing(names, len(names))} {verb} mostly camera noise."


def noise_facts(noise: Noise | None) -> dict[str, str]:
    if noise is None:
        return {}
    sd = math.sqrt(noise.variance(noise.level))
    return {
        "camera noise": f"{'at most ' * noise.is_bound}{sd:.3g} grey levels rms at a level of "
        f"{cell(noise.level)} ({_METHODS[noise.method]})"
    }
