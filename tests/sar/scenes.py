"""Small scenes with one boundary, and plain references."""

import numpy as np
from scipy import ndimage


def disc(side=128):
    rows, columns = np.indices((side, side))
    return (np.hypot(rows - side / 2, columns - side / 2.2) < 0.3 * side).astype(int)


def clutter(truth, orders, looks, seed=0):
    """K-distributed intensity of mean one, whose order is orders[truth]."""
    rng, order = np.random.default_rng(seed), np.take(orders, truth)
    return rng.gamma(order, 1 / order) * rng.gamma(looks, 1 / looks, truth.shape)


def vectors(truth, coherence, looks=1, seed=0):
    """(looks, H, W, 3) of unit power; the outer two channels are coherent where `truth` is set."""
    parts = np.random.default_rng(seed).normal(0, 0.5**0.5, (looks, *truth.shape, 3, 2))
    drawn, share = parts.view(complex)[..., 0], coherence * truth
    drawn[..., 2] = 1j * share * drawn[..., 0] + np.sqrt(1 - share**2) * drawn[..., 2]
    return drawn


def matrices(drawn):
    return np.einsum("lhwi,lhwj->hwij", drawn, drawn.conj()) / len(drawn)


def squares(shape, side):
    rows, columns = np.indices(shape) // side
    return rows * (columns.max() + 1) + columns


def neighbours(labels):
    """Each pair of labels that touch, once."""
    pairs = set()
    for a, b in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        apart = (a != b) & (a >= 0) & (b >= 0)
        pairs |= set(zip(np.minimum(a, b)[apart].tolist(), np.maximum(a, b)[apart].tolist()))  # noqa: B905
    return np.array(sorted(pairs), int).reshape(-1, 2)


def all_connected(labels):
    """Whether the labels from 0 up are all there, each in one piece."""
    boxes = ndimage.find_objects(labels + 1)
    return all(box and ndimage.label(labels[box] == k)[1] == 1 for k, box in enumerate(boxes))
