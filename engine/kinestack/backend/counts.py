"""Finds a camera's counts in a wider type, so that fewer bytes cross the bus."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import host

_TYPES = (np.uint8, np.uint16, np.int16)
_RUN = 2**17
"""So many values are still in the cache when they are compared with their copies."""


class Narrowing:
    """Narrows batch after batch of a stack. A type that has failed is not tried again."""

    def __init__(self, given: np.dtype[Any], *, is_wanted: bool) -> None:
        kinds = map(np.dtype, _TYPES if is_wanted and given.kind != "u" else ())
        self.types = [kind for kind in kinds if kind.itemsize < given.itemsize]
        """Those that have not failed. While any is left, all batches have been counts."""

    def pack(self, values: NDArray[Any], buffer: NDArray[Any]) -> NDArray[Any]:
        """Put `values` into `buffer`, where they may lie already, and return what they fill."""
        if values is not buffer and not values.flags.c_contiguous:
            values = host.copy(values, buffer)
        while self.types:
            front = buffer.reshape(-1).view(self.types[0])[: buffer.size].reshape(buffer.shape)
            counts = np.empty_like(front) if values is buffer else front
            if all(host.in_parts(_copied_exactly, values.reshape(-1), counts.reshape(-1))):
                return front if counts is front else host.copy(counts, front)
            del self.types[0]
        return buffer if values is buffer else host.copy(values, buffer)


def _copied_exactly(values: NDArray[Any], counts: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), _RUN):
            wide, narrow = values[start : start + _RUN], counts[start : start + _RUN]
            narrow[...] = wide
            if not (narrow == wide).all():
                return False
    return True
