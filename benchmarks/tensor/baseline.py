"""What a user would write in NumPy and SciPy, and the volumes that both sides are timed on."""

import numpy as np


def _leading(xp, block, mode, rank):
    fibres = xp.moveaxis(block, mode, 0).reshape(block.shape[mode], -1)
    return xp.linalg.eigh(fibres @ fibres.T)[1][:, ::-1][:, :rank]


def _project(xp, block, mode, factor):
    return xp.moveaxis(xp.tensordot(factor.T, block, (1, mode)), 0, mode)


def hosvd(volume, ranks, xp=np):
    """Each factor from the Gram matrix of an unfolding of the whole volume."""
    factors = [_leading(xp, volume, mode, rank) for mode, rank in enumerate(ranks)]
    for mode, factor in enumerate(factors):
        volume = _project(xp, volume, mode, factor)
    return volume, factors


def truncated_hosvd(volume, ranks, xp=np):
    """The same, with each mode cut before the next is found."""
    factors = []
    for mode, rank in enumerate(ranks):
        factors.append(_leading(xp, volume, mode, rank))
        volume = _project(xp, volume, mode, factors[-1])
    return volume, factors


def pyramid_reduce(volume):
    from scipy import ndimage

    for axis in range(3):
        smooth = ndimage.correlate1d(volume, [0.25, 0.5, 0.25], axis, mode="nearest")
        volume = smooth[(slice(None),) * axis + (slice(1, None, 2),)]
    return volume


def multilinear_pca(volumes, ranks):
    """The cores of a set in the eigenvectors of its scatter matrices."""
    centred = volumes.astype(np.float32) - volumes.mean(axis=0, dtype=np.float32)
    factors = [_leading(np, centred, mode, rank) for mode, rank in enumerate(ranks, 1)]
    for mode, factor in enumerate(factors, 1):
        centred = _project(np, centred, mode, factor)
    return centred


def smooth_volume(shape, noise, terms=96):
    """Terms of falling weight, and white noise of this size relative to them."""
    rng = np.random.default_rng(1)
    weights = np.arange(1, terms + 1) ** -1.5
    a, b, c = (rng.standard_normal((size, terms)).cumsum(axis=0) for size in shape)
    volume = np.empty(shape, np.float32)
    for frame, row in zip(volume, a * weights, strict=True):
        frame[...] = (b * row) @ c.T
    level = np.float32(noise * np.sqrt(np.mean(np.square(volume[::7], dtype=float))))
    for frame in volume:
        frame += level * rng.standard_normal(shape[1:], np.float32)
    return volume
