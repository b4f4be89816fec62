"""Keeping masked pixels out of the flow, at every level of the pyramid."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.flow.planes import Planes, Size, gaussian, interior


class Masks:
    """A mask at each size of a pyramid.

    Attributes
    ----------
    weights
        A plane for each size, which falls from 1 to 0 as masked pixels begin to show in it.
    """

    def __init__(self, planes: Planes, mask: NDArray[np.bool_], sizes: Sequence[Size]) -> None:
        self.planes, self.sizes, self.used = planes, sizes, planes.work.constant(mask)
        self.place = divmod(int(mask.argmax()), mask.shape[1])
        self.shares = [planes.new(f"mask {k}", 1, 1, size) for k, size in enumerate(sizes)]
        self.weights = [planes.new(f"unmasked {k}", 1, 1, size) for k, size in enumerate(sizes)]
        interior(self.shares[0])[...] = self.used
        for k, (share, weight) in enumerate(zip(self.shares, self.weights, strict=True)):
            if k:
                planes.shrink(self.shares[k - 1], share)
            inner = interior(planes.filter(share, gaussian(0.8, 2), weight))
            inner[...] = (4 * inner - 3).clip(0, 1)

    def without_values(self, frames: Array) -> Array:
        """Return the frames with a used pixel's value in the masked ones, which may be NaN."""
        return self.planes.xp.where(self.used, frames, frames[:, *self.place, None, None])

    def fill_in(self, images: Array, k: int = 0) -> None:
        """Continue the images smoothly into the mask, whose edge would otherwise stand still.

        Each level takes what it lacks from the next coarser one (Gortler et al., 1996).
        """
        planes, inner, share = self.planes, interior(images), interior(self.shares[k])
        if k == 0:
            inner *= share
        if k + 1 == len(self.sizes):
            filling = inner.sum(axis=(2, 3), keepdims=True) / share.sum()
        else:
            coarser = planes.new(f"filled {k}", len(images), 1, self.sizes[k + 1])
            self.fill_in(planes.shrink(images, coarser), k + 1)
            filling = interior(planes.interpolate(coarser, planes.like("warped", images)))
        inner += (1 - share) * filling
