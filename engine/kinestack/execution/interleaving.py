"""Colour frames as a stack of three axes, which a `Source` can read."""

from typing import Any

import numpy as np

from kinestack import backend


def interleaved(frames: Any) -> Any:
    """Adopted (T, H, W, 3) frames as (T, H, 3·W). None on the host is read or copied whole."""
    home = backend.home_of(frames)
    if home.shares_host_memory and not getattr(getattr(frames, "flags", 0), "c_contiguous", False):
        return _Lazy(frames)
    with home.active():
        return frames.reshape(*frames.shape[:2], -1)


class _Lazy:
    def __init__(self, array: Any) -> None:
        self._array, self.dtype = array, array.dtype
        self.shape = (*array.shape[:2], 3 * array.shape[2])

    def __getitem__(self, key: tuple[slice, slice, slice]) -> Any:
        block = backend.to_host(self._array[key[0], key[1]])
        return np.reshape(block, (*block.shape[:2], -1))[..., key[2]]
