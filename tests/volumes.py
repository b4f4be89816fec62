"""Volumes with a known answer, and plain float64 references for the tensor methods."""

import numpy as np


def times(volume, matrices):
    return np.einsum("abc,ia,jb,kc->ijk", np.asarray(volume, float), *matrices, optimize=True)


def orthonormal(rng, rows, columns):
    return np.linalg.qr(rng.standard_normal((rows, columns)))[0]


def decaying(shape, last, seed=0):
    """Orthogonal rank-one terms whose weights fall from 1 to `last`; and those weights."""
    rng, terms = np.random.default_rng(seed), min(shape)
    weights = np.geomspace(1, last, terms)
    a, b, c = (orthonormal(rng, size, terms) for size in shape)
    return np.einsum("ir,jr,kr->ijk", a * weights, b, c, optimize=True), weights


def noisy(shape, ranks, noise, seed=0):
    """A float32 volume of these multilinear ranks, with white noise relative to it."""
    rng = np.random.default_rng(seed)
    factors = [orthonormal(rng, *pair) for pair in zip(shape, ranks, strict=True)]
    clean = times(rng.standard_normal(ranks), factors)
    return (clean / clean.std() + noise * rng.standard_normal(shape)).astype(np.float32)


def relative_error(volume, other):
    volume = np.asarray(volume, float)
    return np.linalg.norm(volume - np.asarray(other, float)) / np.linalg.norm(volume)


def classes(counts, shape=(8, 9, 10), noise=0.3, seed=0):
    """Volumes that lie near one 2×2×2 tensor subspace for each class, and their labels."""
    rng, volumes = np.random.default_rng(seed), []
    for count in counts:
        factors, typical = [orthonormal(rng, n, 2) for n in shape], rng.normal(size=(2, 2, 2))
        for _ in range(count):
            clean = times(typical + 0.3 * rng.normal(size=(2, 2, 2)), factors)
            volumes.append(clean / clean.std() + noise * rng.standard_normal(shape))
    return np.array(volumes, np.float32), np.repeat(np.arange(len(counts)), counts)
