"""Islands that are too small to be told from a chance grain."""

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import host
from kinestack.execution import Context
from kinestack.speckle.bands import bands

_GRAINS, _PIXELS = 3, (12, 256)


def least_island(grain: float, window: int) -> int:
    """Return the pixels that a piece needs: a few grains, and the window of the smoothing."""
    return int(np.clip(max(_GRAINS * grain**2, window**2), *_PIXELS))


def absorb_islands(context: Context, labels: NDArray[np.int32], count: int, least: int) -> None:
    """Give each piece of a region with fewer than `least` pixels to a region that it touches.

    Thin vessels are long, and so stay. Pixels that are left out do not cut a piece in two.
    """
    from scipy import ndimage

    # A piece that reaches across the halo is large enough, wherever it ends.
    for label in range(count):
        for band in bands(context, (labels.shape[0], labels.shape[1]), 5, least):
            part = labels[band.read]
            own = part == label
            pieces, found = ndimage.label(own | (part < 0), np.ones((3, 3)))
            is_small = np.bincount(pieces.ravel(), minlength=found + 1) < least
            is_small[0] = False
            if not is_small.any():
                continue
            rows, columns = np.nonzero(is_small[pieces])
            owners, heirs = pieces[rows, columns], np.full(found + 1, label)
            for down, across in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                beside = (
                    (rows + down).clip(0, len(part) - 1),
                    (columns + across).clip(0, part.shape[1] - 1),
                )
                is_other = pieces[beside] == 0
                heirs[owners[is_other]] = part[beside][is_other]
            is_own = own[rows, columns]
            part[rows[is_own], columns[is_own]] = heirs[owners[is_own]]
            host.release(labels)
