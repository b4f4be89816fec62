"""A scikit-image pipeline, tuned on seeds 0 to 2: SLIC, region merging and a watershed."""

import heapq
import math

import numpy as np
from scipy import ndimage
from skimage import filters, segmentation


def segment(image, looks=3, size=100, compactness=0.1, blur=1.0, threshold=22.0, edge=3.0, rim=3):
    """Labels and cartoon. The merging is by likelihood ratio, on a heap."""
    logarithm = np.log(image)
    labels = segmentation.slic(
        logarithm, image.size // size, compactness, sigma=blur, channel_axis=None, start_label=0
    )
    labels = _merge(image, labels, looks, threshold) + 1
    window = 2 * rim + 1
    inner = ndimage.minimum_filter(labels, window) == ndimage.maximum_filter(labels, window)
    gradient = filters.sobel(filters.gaussian(logarithm, edge))
    labels = segmentation.watershed(gradient, labels * inner)
    counts = np.bincount(labels.ravel()).clip(1)
    return labels, (np.bincount(labels.ravel(), image.ravel()) / counts)[labels]


def _merge(image, labels, looks, threshold):
    count = np.bincount(labels.ravel()).tolist()
    total = np.bincount(labels.ravel(), image.ravel()).tolist()
    around = [set() for _ in count]
    for a, b in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        for key in np.unique(a[a != b] * len(count) + b[a != b]).tolist():
            around[key // len(count)].add(key % len(count))
            around[key % len(count)].add(key // len(count))

    def offer(a, b):
        parts = (
            (count[a] + count[b], total[a] + total[b]),
            *((count[k], total[k]) for k in (a, b)),
        )
        joined, first, second = (n * math.log(s / n) for n, s in parts)
        return looks * (joined - first - second), a, b, count[a], count[b]

    heap = [offer(a, b) for a, others in enumerate(around) for b in others if a < b]
    heapq.heapify(heap)
    parent = np.arange(len(count))
    while heap and heap[0][0] < threshold:
        _, a, b, *sizes = heapq.heappop(heap)
        if sizes == [count[a], count[b]]:
            parent[b], count[a], total[a], count[b] = a, sum(sizes), total[a] + total[b], 0
            around[a] = (around[a] | around[b]) - {a, b}
            for other in around[a]:
                around[other] = around[other] - {b} | {a}
                heapq.heappush(heap, offer(a, other))
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return parent[labels]
