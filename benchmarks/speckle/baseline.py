"""The main job as a competent user would script it, on NumPy or on CuPy.

It is given the class limits, so it is spared the eigenvalue errors and the time scales.
"""

from importlib import import_module

import numpy as np


def scikit_learn_pca(stack):
    """Eigenvectors in columns, and the (pixels, frames) matrix that they were fitted to."""
    from sklearn.decomposition import PCA

    samples = stack.reshape(len(stack), -1).astype(np.float32).T
    model = PCA(svd_solver="covariance_eigh").fit(samples)
    return model.components_.T, samples


def cupy_pca(stack):
    """What `covariance_eigh` does, on the GPU."""
    import cupy

    frames = stack.reshape(len(stack), -1).astype(np.float32)
    return cupy.linalg.eigh(covariance(frames, cupy))[1][:, ::-1], frames.T


def covariance(stack, xp=np):
    frames = stack.reshape(len(stack), -1).astype(np.float32, copy=False)
    count, means = frames.shape[1], frames.mean(axis=1)
    return (frames @ frames.T - count * xp.outer(means, means)) / (count - 1)


def centred(stack):
    frames = stack.reshape(len(stack), -1).astype(np.float32)
    frames -= frames.mean(axis=1, keepdims=True)
    return frames


def reconstruct(stack, basis):
    return (basis @ (basis.T @ centred(stack))).reshape(stack.shape)


def activity_maps(xp, ndimage, x, original, frame_means):
    count = len(x)
    change = xp.abs(x[1:] - x[:-1])
    both = original["pair sums"]
    std = x.std(axis=0)
    lit = x if frame_means is None else x + frame_means
    mean = lit.mean(axis=0)
    ranks = xp.arange(1 - count, count, 2, dtype=np.float32)
    frame = x[count // 2]
    variance = ndimage.uniform_filter(frame * frame, 5) - ndimage.uniform_filter(frame, 5) ** 2
    return {
        "mean": mean,
        "std": std,
        "snr": mean / (std if frame_means is None else lit.std(axis=0)),
        "contrast": std / original["mean"],
        "range": x.max(axis=0) - x.min(axis=0),
        "avd": change.mean(axis=0),
        "fujii": (change / both).sum(axis=0),
        "gd": xp.tensordot(ranks, xp.sort(x, axis=0), 1),
        "wgd": change.sum(axis=0)
        + sum(xp.abs(x[lag:] - x[:-lag]).sum(axis=0) for lag in range(2, 6)),
        "lasca": xp.sqrt(xp.maximum(variance, 0)) / original["window mean"],
    }


def _original(frames, xp):
    """The filters' module, and what the maps of every sequence are relative to."""
    ndimage = import_module("scipy.ndimage" if xp is np else "cupyx.scipy.ndimage")
    both = frames[1:] + frames[:-1]
    both[both == 0] = np.inf
    return ndimage, {
        "pair sums": both,
        "mean": frames.mean(axis=0),
        "window mean": ndimage.uniform_filter(frames[len(frames) // 2], 5),
    }


def describe(stack, xp=np):
    frames = stack.astype(np.float32, copy=False)
    ndimage, original = _original(frames, xp)
    return activity_maps(xp, ndimage, frames, original, None)


def analyze(stack, limits, xp=np):
    """Maps by sequence and descriptor."""
    vectors, samples = (scikit_learn_pca if xp is np else cupy_pca)(stack)
    frames = samples.T.reshape(stack.shape)
    ndimage, original = _original(frames, xp)
    maps = {"original": activity_maps(xp, ndimage, frames, original, None)}
    means = frames.mean(axis=(1, 2), keepdims=True)
    centred = (frames - means).reshape(len(stack), -1)
    for name, basis in zip(("P1", "P2", "P3"), xp.split(vectors, list(limits), 1), strict=True):
        if 2 * basis.shape[1] < len(basis):
            sequence = basis @ (basis.T @ centred)
        else:
            sequence = (basis @ basis.T) @ centred
        maps[name] = activity_maps(xp, ndimage, sequence.reshape(stack.shape), original, means)
    return maps
