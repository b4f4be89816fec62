"""What the screening of a recording found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.results.record import Record

UNSCREENED = "screen=False (--no-screen) takes the recording as it is"
"""How a refusal of the screening ends."""


@dataclass(frozen=True, eq=False, repr=False)
class Flaws(Record, kind="quality.Flaws"):
    """The flaws that an analysis left out or repaired. Frames count from 0 in the given stack.

    Attributes
    ----------
    given : int
        How many frames that stack has.
    frames : (n,) int
        The frames that were used, in order.
    blank, torn, repeated : (n,) int
        The frames that were not, by their flaw.
    stuck, stamped : (n, 2) int
        The row and the column of each bad pixel.
    lost : float
        The share of the samples that were NaN or infinite, and were filled in.
    gains : (n,) float64 or None
        Each used frame's brightness over its trend, by which it was divided to remove flicker.
    mosaic : bool
        Whether a colour sensor's mosaic was smoothed away.
    notes : tuple of str
        One line for each flaw, on what was done about it.
    """

    given: int
    frames: NDArray[np.intp]
    blank: NDArray[np.intp]
    torn: NDArray[np.intp]
    repeated: NDArray[np.intp]
    stuck: NDArray[np.intp]
    stamped: NDArray[np.intp]
    lost: float
    gains: NDArray[Any] | None
    mosaic: bool
    notes: tuple[str, ...]
