"""The type in which a file keeps a volume's values, with the scaling that gives the true ones."""

from typing import Any, NamedTuple

import numpy as np

from kinestack.io.stack import Stack


class Storage(NamedTuple):
    """A true value is `scale` × a number of the type `dtype` + `offset`."""

    dtype: np.dtype[Any]
    scale: float = 1.0
    offset: float = 0.0

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def resolution(self) -> float:
        """The distance between neighbouring true values; 0 for floats."""
        return 0.0 if self.dtype.kind == "f" else abs(self.scale)

    def stored(self, xp: Any, values: Any) -> Any:
        """Turn true values, in place, into the nearest numbers that the type has."""
        if self.is_scaled:
            values -= self.offset
            values /= self.scale
        dtype = self.dtype
        if dtype.kind == "f":
            if dtype.itemsize < values.itemsize:
                most = float(np.finfo(dtype).max)
                values[...] = values.clip(-most, most).astype(dtype)
            return values
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        top = values.dtype.type(high)
        top = np.nextafter(top, values.dtype.type(0)) if int(top) > high else top
        return xp.rint(values, out=values).clip(float(low), float(top), out=values)

    def rounded(self, xp: Any, values: Any) -> Any:
        """Round true values, in place, to the nearest that can be stored."""
        values = self.stored(xp, values)
        if self.is_scaled:
            values *= self.scale
            values += self.offset
        return values


def storage_of(stack: Stack | None, dtype: np.dtype[Any]) -> Storage:
    """Return how a volume whose values are read as `dtype` is stored."""
    if stack is None or stack.scaling is None:
        return Storage(dtype)
    return Storage(*stack.scaling)
