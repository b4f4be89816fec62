"""The peer of each job of the matrix: from the job's input to the peer's name and its call."""

from functools import partial

import numpy as np
from scipy import signal

from benchmarks import peers
from benchmarks.flow import baseline as flow
from benchmarks.matrix.jobs import LAGS
from benchmarks.speckle import baseline as speckle
from benchmarks.speckle import peers as windows
from benchmarks.tensor import baseline as tensor

_SAMPLES = 2**24
"""A slow peer whose time is proportional to its input is timed on about this much of it."""


def _pairwise(name, estimate):
    return lambda pair: (name, partial(estimate, np.uint8(pair * (255 / pair.max()))))


def _by_rows(function, *arguments):
    return lambda stack: ("NumPy and SciPy", windows.by_rows(function, stack, *arguments))


def _laplacian(stack):
    import cv2

    def levels(image):
        for _ in range(4):
            image, finer = cv2.pyrDown(image), image
            yield finer - cv2.pyrUp(image, dstsize=finer.shape[::-1])

    return "OpenCV", lambda: [list(levels(frame.astype(np.float32))) for frame in stack]


def _invariants(fields):
    def script():
        (uy, ux), (vy, vx) = (np.gradient(fields[..., k], axis=(1, 2)) for k in (0, 1))
        return ux + vy, vx - uy, np.hypot(ux - vy, uy + vx)

    return "NumPy", script


def _band_pass(stack):
    sections = signal.butter(4, (0.1, 0.2), "bandpass", fs=1, output="sos").astype(np.float32)
    x = stack.astype(np.float32)
    return signal.sosfilt(sections, x - x.mean(axis=0), axis=0)


def _correlation_curve(stack):
    def script():
        frames = stack.reshape(len(stack), -1).astype(np.float32)
        frames -= frames.mean(axis=1, keepdims=True)
        frames /= np.linalg.norm(frames, axis=1, keepdims=True)
        products = frames @ frames.T
        return [products.diagonal(lag).mean() for lag in range(len(stack))]

    return "NumPy in float32", script


def _spatio_temporal(stack):
    def part(rows):
        return windows.contrast(rows, (9, 3, 3))

    return "NumPy and SciPy", partial(windows.on_all_cores, part, stack, 1, 8)


def _components(stack):
    basis = np.linalg.eigh(speckle.covariance(stack))[1][:, -3:].astype(np.float32)
    return "NumPy", lambda: basis.T @ speckle.centred(stack)


_OF_PAIRS = {
    "flow.estimate brox": _pairwise("DeepFlow", flow.deepflow),
    "flow.estimate lucas-kanade": _pairwise("iLK", flow.ilk),
    "flow.estimate horn-schunck": _pairwise("TV-L1", flow.tvl1),
}
PEERS = {
    **peers.PEERS,
    **_OF_PAIRS,
    "open": lambda stack: ("its library", lambda: None),
    "speckle.analyze": peers.analyze,
    "speckle.contrast 3x3x9": _spatio_temporal,
    "speckle.autocorrelation_time": _by_rows(windows.autocorrelation_lag),
    "speckle.band_power": _by_rows(windows.band_power, 8),
    "speckle.band_pass": _by_rows(_band_pass),
    "speckle.structure_function": _by_rows(windows.structure_function, LAGS),
    "speckle.correlation_curve": _correlation_curve,
    "speckle.correct": lambda s: ("NumPy", lambda: (s - np.float32(0)) * np.float32(1)),
    "speckle.flow_index": lambda contrast: ("NumPy", lambda: 1 / contrast**2),
    "pca.fit": lambda stack: ("scikit-learn", partial(speckle.scikit_learn_pca, stack)),
    "pca.components": _components,
    "pyramid.laplacian": _laplacian,
    "flow.invariants": _invariants,
    "vibration.displacement": peers.vibration,
    "vibration.recover_sound": peers.vibration,
    "tensor.pyramid_reduce": lambda s: ("SciPy", lambda: tensor.pyramid_reduce(s.astype("f4"))),
}
_BY_FRAMES = {
    *("pyramid", "vibration", "vibration.displacement", "vibration.recover_sound"),
    *("flow_fields", "flow_features", "normal_features", "flow.invariants", "magnify_phase"),
    *("spatial_contrast", "perfusion", "tensor.pyramid_reduce"),
}
_BY_ROWS = {
    *("descriptors", "temporal_contrast", "time_history", "speckle.contrast 3x3x9"),
    *("speckle.autocorrelation_time", "speckle.band_power", "speckle.band_pass"),
}


def sampled(job, given):
    """The peer's name, its call on a part of `given`, and how many such parts there are."""
    if job in _OF_PAIRS:
        return *PEERS[job](given[:2]), len(given) - 1
    if job not in _BY_FRAMES | _BY_ROWS:
        return *PEERS[job](given), 1
    axis = int(job in _BY_ROWS)
    whole = given.shape[axis]
    part = min(whole, max(16, whole * _SAMPLES // given.size))
    return *PEERS[job](given.take(range(part), axis)), whole / part
