"""The descriptors that a call asks for, with their options, checked against the stack."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from kinestack.errors import InputError
from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack_kernels import activity

DESCRIPTORS: tuple[str, ...] = activity.MAPS
"""The names of the descriptors that are computed by default."""
EXTRA_DESCRIPTORS: tuple[str, ...] = activity.EXTRA_MAPS
"""Those that are computed on request."""
UNIT_WEIGHTS = (1.0,) * 5

_WIDEST_WINDOW = 99
_GREATEST_WEIGHT = 1e12
_HIGHEST_POWER = 8


@dataclass(frozen=True)
class Request:
    descriptors: tuple[str, ...]
    wgd_weights: tuple[float, ...]
    lasca_frame: int
    lasca_window: int
    ptd_power: float
    mhi_threshold: float

    @classmethod
    def checked(
        cls,
        source: Source,
        names: str | Iterable[str],
        weights: Sequence[float],
        frame: int | None,
        window: int,
        power: float = 3,
        threshold: float = 5,
    ) -> Self:
        frames = source.frame_count
        listed: Any = names if np.iterable(names) and not isinstance(names, str) else [names]
        chosen = tuple(dict.fromkeys(listed))
        known = DESCRIPTORS + EXTRA_DESCRIPTORS
        chosen = known if chosen == ("all",) else chosen
        if unknown := [name for name in chosen if name not in known]:
            raise InputError(f"no descriptor is called {unknown[0]!r}; use {', '.join(known)}")
        if frames < 2 and (temporal := [name for name in chosen if name not in ("mean", "lasca")]):
            raise InputError(f"too few frames: {temporal[0]} needs at least 2, and the stack has 1")
        lags = np.asarray(weights)
        is_list = lags.ndim == 1 and lags.size and lags.dtype.kind in "buif"
        if not is_list or not (np.abs(lags.astype(float)) < _GREATEST_WEIGHT).all():
            raise InputError(f"wgd_weights is {weights!r}; give a moderate number for each lag")
        frame = frames // 2 if frame is None else frame
        if not _whole(frame) or not -frames <= frame < frames:
            raise InputError(f"lasca_frame is {frame!r}, but the frames are 0 to {frames - 1}")
        if not _whole(window) or window % 2 == 0 or not 3 <= window <= _WIDEST_WINDOW:
            raise InputError(f"lasca_window is {window!r}; use an odd size, 3 to {_WIDEST_WINDOW}")
        if not isinstance(power, Real) or not 0 < float(power) <= _HIGHEST_POWER:
            raise InputError(f"ptd_power is {power!r}; give one above 0, up to {_HIGHEST_POWER}")
        if not isinstance(threshold, Real) or not 0 <= float(threshold) < np.inf:
            raise InputError(f"mhi_threshold is {threshold!r}; give grey levels, from 0")
        listed = tuple(lags.astype(float).tolist())
        return cls(chosen, listed, int(frame) % frames, int(window), float(power), float(threshold))

    @property
    def recorded(self) -> dict[str, Any]:
        """For a result's parameters. Options of extra descriptors are there only if those are."""
        unused = [name for name in EXTRA_DESCRIPTORS if name not in self.descriptors]
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if name.partition("_")[0] not in unused
        }

    def check_values(self, pixels: ValidPixels) -> None:
        if "fujii" in self.descriptors and pixels.lowest < 0:
            raise InputError(
                f"fujii needs intensities, but the stack has negative values (down to "
                f"{pixels.lowest:.4g}); add the offset back, or leave fujii out of the descriptors"
            )


def _whole(number: Any) -> bool:
    return isinstance(number, Integral)
