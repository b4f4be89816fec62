"""One number that a verb measures of a recording, for batches and studies."""

import math
from typing import NamedTuple

WHOLE_FRAME, UNFILTERED = "all", "original"


class Measurement(NamedTuple):
    """A number that can be set beside the same one of another recording."""

    measure: str
    value: float | None
    """None if it is not resolved."""
    unit: str = ""
    region: str = WHOLE_FRAME
    sequence: str = UNFILTERED
    is_noise: bool = False
    """Whether the value says more about the camera's noise than about the sample."""

    @property
    def name(self) -> str:
        """The measure with its sequence and region, as in "P3 gd in vessel"."""
        sequence = f"{self.sequence} " * (self.sequence != UNFILTERED)
        place = f" in {'region ' * self.region.isdecimal()}{self.region}"
        return sequence + self.measure + place * (self.region != WHOLE_FRAME)

    def plain(self) -> "Measurement":
        """Return the measurement in Python's own types, with None for NaN."""
        is_known = self.value is not None and math.isfinite(self.value)
        value = float(self.value) if self.value is not None and is_known else None
        unit = "" if self.unit == "no unit" else self.unit
        return self._replace(value=value, unit=unit, is_noise=bool(self.is_noise))
