"""What a user would write today: the peers' calls, and normal-flow features in NumPy."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

_BATCH = 4
"""NumPy is fastest while its temporaries stay in the cache."""


def dis(stack):
    import cv2

    method = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return [method.calc(stack[t], stack[t + 1], None) for t in range(len(stack) - 1)]


def dis_by_pairs(stack):
    """Each core takes its own share of the pairs, which can beat OpenCV's threads."""
    import cv2

    cores = cv2.getNumThreads()
    edges = np.linspace(0, len(stack) - 1, cores + 1).astype(int)
    cv2.setNumThreads(1)
    try:
        with ThreadPoolExecutor(cores) as pool:
            return list(pool.map(dis, (stack[a : b + 1] for a, b in pairwise(edges))))
    finally:
        cv2.setNumThreads(cores)


def multipass(pair):
    """OpenPIV's three passes with deformed windows of 64, 32 and 32 pixels."""
    from openpiv import windef

    settings = windef.PIVSettings()
    settings.windowsizes, settings.overlap, settings.num_iterations = (64, 32, 32), (32, 16, 16), 3
    return windef.simple_multipass(*pair.astype(float), settings)


def deepflow(pair):
    import cv2

    return [cv2.optflow.createOptFlow_DeepFlow().calc(*pair, None)]


def ilk(pair):
    from skimage.registration import optical_flow_ilk

    return [optical_flow_ilk(*pair)[::-1].transpose(1, 2, 0)]


def tvl1(pair):
    from skimage.registration import optical_flow_tvl1

    return [optical_flow_tvl1(*pair)[::-1].transpose(1, 2, 0)]


def _smooth(frames):
    taps = np.exp(-0.5 * np.arange(-2, 3, dtype=np.float32) ** 2)
    taps /= taps.sum()
    padded = np.pad(frames.astype(np.float32), ((0, 0), (2, 2), (2, 2)), "symmetric")
    rows, columns = frames.shape[1:]
    half = sum(tap * padded[:, k : k + rows] for k, tap in enumerate(taps))
    return sum(tap * half[..., k : k + columns] for k, tap in enumerate(taps))


def normal_features(stack, spacing=6):
    """The features but periodicity, in float32, with three-point gradients and one contrast."""
    totals, floor, s = 0, None, spacing
    for start in range(0, len(stack) - 1, _BATCH):
        frames = _smooth(stack[start : start + _BATCH + 1])
        iy, ix = np.gradient(0.5 * (frames[1:] + frames[:-1]), axis=(1, 2))
        if floor is None:
            floor, last = (0.2 * np.mean(np.abs(ix) + np.abs(iy))) ** 2, None
        along = (frames[:-1] - frames[1:]) / (ix * ix + iy * iy + floor)
        w = np.stack([along * ix, along * iy])
        u, v = w
        square = u * u + v * v
        speed = np.sqrt(square)
        inverse = 1 / (speed + np.float32(1e-20))

        left, right = w[..., s:-s, : -2 * s], w[..., s:-s, 2 * s :]
        above, below = w[..., : -2 * s, s:-s], w[..., 2 * s :, s:-s]
        (ux, vx), (uy, vy), twice = right - left, below - above, 2 * w[..., s:-s, s:-s]
        down = w[..., 2 * s :, :] - w[..., : -2 * s, :]
        bend = (left + right - twice) ** 2 + (above + below - twice) ** 2
        bend += 0.125 * (down[..., 2 * s :] - down[..., : -2 * s]) ** 2
        du, dv = np.diff(w, axis=1, prepend=w[:, :1] if last is None else last)
        last = w[:, -1:]
        terms = [
            *(speed, square, u, v, (u * u - v * v) * inverse, 2 * u * v * inverse),
            *(np.abs(ux + vy), np.abs(vx - uy), np.sqrt((ux - vy) ** 2 + (uy + vx) ** 2)),
            *(np.sqrt(bend[0] + bend[1]), np.sqrt(du * du + dv * dv)),
        ]
        totals += len(u) * np.array([term.mean() for term in terms], float)
    speed, square, u, v, cos, sin, *jacobian, bend, change = totals / (len(stack) - 1)
    shares = np.array([square, np.sqrt(square - speed**2), np.hypot(u, v), np.hypot(cos, sin)])
    derivatives = [*(np.array(jacobian) / (2 * s)), bend / s**2]
    return np.array([speed, *(shares / speed), *derivatives, change / speed])
