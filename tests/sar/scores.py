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
