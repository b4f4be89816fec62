"""How near a segmentation is to the truth."""

import numpy as np
from scipy import ndimage


def adapted_rand(truth, labels):
    """The F score of the pairs of pixels that share a region: 1 − scikit-image's error."""

    def pairs(keys):
        counts = np.unique(keys, return_counts=True)[1].astype(float)
        return (counts * (counts - 1)).sum()

    both = truth.astype(np.int64) * (int(labels.max()) + 2) + labels
    return 2 * pairs(both) / (pairs(truth) + pairs(labels))


def boundaries(labels):
    """The pixels whose right or lower neighbour is in another region."""
    edge = np.zeros(labels.shape, bool)
    edge[:-1] |= labels[:-1] != labels[1:]
    edge[:, :-1] |= labels[:, :-1] != labels[:, 1:]
    return edge


def boundary_f(truth, labels, reach=2):
    """The F score of the boundary pixels that have one of the other map within `reach`."""
    a, b = boundaries(truth), boundaries(labels)
    recall, precision = (
        (ndimage.distance_transform_edt(~y)[x] <= reach).mean() for x, y in ((a, b), (b, a))
    )
    return 2 * recall * precision / (recall + precision)


def cartoon_error(backscatter, cartoon):
    """The root mean square error in dB."""
    return float(np.sqrt(np.mean((10 * np.log10(cartoon / backscatter)) ** 2)))


def scores(scene, labels, cartoon):
    return (
        adapted_rand(scene.labels, labels),
        boundary_f(scene.labels, labels),
        cartoon_error(scene.backscatter, cartoon),
    )


def lee_filter(power, looks, side=5):
    """Lee's filter: each pixel is drawn to its window's mean by the share that speckle explains."""
    mean = ndimage.uniform_filter(power.astype(float), side)
    variance = ndimage.uniform_filter(power.astype(float) ** 2, side) - mean**2
    signal = (variance - mean**2 / looks) / (1 + 1 / looks)
    return mean + (signal / variance).clip(0, 1) * (power - mean)


def best_overlap(power, water):
    """The largest intersection over union with the water that any threshold gives."""
    order = np.argsort(power, axis=None)
    found = np.cumsum(water.ravel()[order])
    overlaps = found / (np.arange(1, len(found) + 1) + found[-1] - found)
    return overlaps[:-1][np.diff(power.ravel()[order]) > 0].max()
