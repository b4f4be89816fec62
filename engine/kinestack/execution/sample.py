"""A few pixels of a streamed stack, which are kept as its bands go by."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution.context import Context


class Sample:
    """The histories of the pixels at rising `places`, as (frames, pixels) on the device."""

    def __init__(
        self, context: Context, places: NDArray[np.int32], frames: int, dtype: np.dtype[Any]
    ) -> None:
        self._device, self._places = context.device, places
        self._missing = np.ones(len(places), bool)
        self.values = context.device.empty((frames, len(places)), dtype)
        context.budget -= self.values.nbytes

    def collect(self, band: Array, first: int) -> None:
        """Take the pixels that lie in a (frames, pixels) `band`, which starts at place `first`."""
        inside = slice(*np.searchsorted(self._places, [first, first + band.shape[1]]).tolist())
        if self._missing[inside].any():
            columns = self._device.put(self._places[inside] - first)
            self.values[:, inside] = band.take(columns, axis=1)
            self._missing[inside] = False

    def holds(self, places: NDArray[np.int32] | None) -> bool:
        """Whether it is of just these pixels, and has them all."""
        is_same = places is not None and np.array_equal(places, self._places)
        return is_same and not self._missing.any()
