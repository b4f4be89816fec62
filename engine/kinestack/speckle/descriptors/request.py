"""The descriptors that a call asks for, with their options, checked against the stack."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kinestack.errors import InputError
from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack.speckle.options import (
    ALL_DESCRIPTORS,
    DECORRELATION,
    EXTRA_DESCRIPTORS,
    NAMES,
    OF_DESCRIPTORS,
)
from kinestack.verbs import chosen


def checked_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Return the descriptors that `names` stands for, each once."""
    names = tuple(dict.fromkeys(NAMES.checked(names)))
    return ALL_DESCRIPTORS if "all" in names else names


@dataclass(frozen=True)
class Request:
    descriptors: tuple[str, ...]
    wgd_weights: tuple[float, ...]
    lasca_frame: int
    lasca_window: int
    ptd_power: float
    mhi_threshold: float
    gain: float | None

    @classmethod
    def checked(cls, source: Source, names: str | Iterable[str], given: Mapping[str, Any]) -> Self:
        """Take the descriptors' options from those that a function was `given`."""
        frames, options = source.recorded.frame_count, chosen(OF_DESCRIPTORS, given)
        names = checked_names(names)
        if frames < 2 and (temporal := [name for name in names if name not in ("mean", "lasca")]):
            raise InputError(f"too few frames: {temporal[0]} needs at least 2, and the stack has 1")
        frame = frames // 2 if options["lasca_frame"] is None else options["lasca_frame"]
        if not -frames <= frame < frames:
            raise InputError(f"lasca_frame is {frame!r}, but the frames are 0 to {frames - 1}")
        # The frame counts among the given ones. If it is bad, the nearest sound one stands in.
        options["lasca_frame"] = int(np.abs(source.frame_numbers - frame % frames).argmin())
        return cls(names, **options)

    @property
    def classic(self) -> tuple[str, ...]:
        """The descriptors that need no estimate of the noise."""
        return tuple(name for name in self.descriptors if name != DECORRELATION)

    @property
    def recorded(self) -> dict[str, Any]:
        """For a result's parameters. Options of extra descriptors are there only if those are."""
        unused = [name for name in EXTRA_DESCRIPTORS if name not in self.descriptors]
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if name.partition("_")[0] not in unused and value is not None
        }

    def check_values(self, pixels: ValidPixels) -> None:
        if "fujii" in self.descriptors and pixels.lowest < 0:
            raise InputError(
                f"fujii needs intensities, but the stack has negative values (down to "
                f"{pixels.lowest:.4g}); add the offset back, or leave fujii out of the descriptors"
            )
