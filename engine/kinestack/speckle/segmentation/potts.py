"""Labels that follow the pixels' factors, under a Potts prior that keeps outlines short.

The posterior is approximated by its mean field. Neighbours count over a window just wide enough to
tell the closest two centres apart, so strong contrast keeps thin vessels, and weak contrast is
smoothed more.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution import Context
from kinestack.speckle.bands import bands
from kinestack.speckle.pooling import box_sums

_SEPARATION = 5.5
"""Over the window, the closest two centres lie this many standard errors apart."""
_WINDOWS = 3, 41
_OWN_SHARE = 0.3
"""A pixel's own evidence is averaged over this share of the window's side."""
_EVIDENCE, _COUPLING = 6.0, 8.0
_MOST_EVIDENCE = 1.5
_SWEEPS = 5
_DOUBT = 0.05
"""A pixel may belong to any region that has this probability."""


class Model(NamedTuple):
    """A score is ``slopes[i] @ factors + offsets[i]``, and counts for the region `owners[i]`."""

    slopes: NDArray[np.float32]
    offsets: NDArray[np.float32]
    owners: NDArray[np.intp]
    window: int

    @classmethod
    def of(
        cls, centres: NDArray[Any], owners: NDArray[Any], noise: float, blur: float, done: int
    ) -> "Model":
        """Take `centres` of factors whose mean over n×n pixels scatters by `noise` / n.

        No detail is finer than the edges' `blur`, which is in pixels. Maps that are averaged
        over `done` pixels already need that much less.
        """
        distances = np.linalg.norm(centres[:, None] - centres, axis=2)
        least = max(distances[owners[:, None] != owners].min(), 1e-3)
        window = _odd(np.clip(max(noise * _SEPARATION / least, blur) - done, *_WINDOWS))
        slopes, offsets = centres / least**2, -(centres**2).sum(axis=1) / 2 / least**2
        return cls(slopes.astype(np.float32), offsets.astype(np.float32), owners, window)


def _odd(side: float) -> int:
    return 2 * round((max(side, 1) - 1) / 2) + 1


def labelled(
    context: Context, factors: Array, model: Model, labels: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Fill `labels` from (factors, H, W), which are NaN where a pixel is left out.

    Return the (regions, 2) numbers of pixels that surely, and that possibly, belong to each region.
    """
    xp, put = context.xp, context.device.put
    count, regions = len(model.owners), int(model.owners.max()) + 1
    sides = model.window, _odd(0.6 * model.window)
    slopes, offsets = put(model.slopes), put(model.offsets[:, None, None])
    joining = put((np.arange(regions)[:, None] == model.owners).astype(np.float32))
    bounds = np.zeros((regions, 2), np.int64)

    def mean(images: Array, *sides: int) -> Array:
        for side in (side for side in sides if side > 1):
            images = box_sums(context, images, side)
            images *= np.float32(1 / side**2)
        return images

    halo = (_SWEEPS + 1) * sum(side // 2 for side in sides)
    for band in bands(context, labels.shape, 6 * count + 2 * len(factors) + 4, halo):
        values = xp.ascontiguousarray(put(factors[:, band.read]))
        used = xp.isfinite(values[0])
        scores = (slopes @ values.reshape(len(values), -1)).reshape(count, *used.shape) + offsets
        # One wild pixel must not outweigh its neighbours.
        scores = xp.maximum(scores - scores.max(axis=0), np.float32(-_MOST_EVIDENCE))
        scores = xp.where(used, scores, np.float32(0))
        evidence = mean(scores, _odd(_OWN_SHARE * model.window)) * np.float32(_EVIDENCE)
        shares = _softmax(xp, mean(scores, *sides) * np.float32(_COUPLING))
        del scores, values
        for _ in range(_SWEEPS):
            shares *= used
            shares = mean(shares, *sides)
            shares *= np.float32(_COUPLING)
            shares += evidence
            shares = _softmax(xp, shares)
        used = used[band.inner]
        shares = (joining @ shares[:, band.inner].reshape(count, -1)).reshape(regions, *used.shape)
        shares *= used
        best, highest = xp.full(used.shape, -1, np.int32), xp.zeros(used.shape, np.float32)
        for index in range(regions):
            best[shares[index] > highest] = index
            highest = xp.maximum(highest, shares[index])
        labels[band.rows] = backend.to_host(best)
        sizes = [(shares > least).sum(axis=(1, 2)) for least in (1 - _DOUBT, _DOUBT)]
        bounds += backend.to_host(xp.stack(sizes, axis=1))
        host.release(factors)
        context.report("outlines", band.rows.stop, len(labels))
    return bounds


def _softmax(xp: Any, scores: Array) -> Array:
    """Turn scores into probabilities, in place."""
    scores -= scores.max(axis=0)
    # Tiny probabilities would be subnormal numbers, which are slow.
    xp.exp(xp.maximum(scores, np.float32(-30), out=scores), out=scores)
    scores /= scores.sum(axis=0)
    return scores
