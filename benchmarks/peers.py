"""The peer of each case of ``kinestack bench``: its name, and a call on the same input."""

from functools import partial

import numpy as np

from benchmarks.flow import baseline as flow
from benchmarks.speckle import baseline as speckle
from benchmarks.speckle import peers as windows
from benchmarks.tensor import baseline as tensor
from kinestack.bench import cases
from kinestack.pyramid.filters import most_levels
from kinestack.speckle.history.structure_function import ladder

_SCIPY = "NumPy and SciPy"


def _namespace(array):
    if isinstance(array, np.ndarray):
        return np, "NumPy"
    import cupy

    return cupy, "CuPy"


def covariance(stack):
    xp, name = _namespace(stack)
    return f"{name} in float32", partial(speckle.covariance, stack, xp)


def eigendecomposition(matrix):
    xp, name = _namespace(matrix)
    return name, partial(xp.linalg.eigh, matrix)


def reconstruction(stack):
    xp, name = _namespace(stack)
    vectors = xp.linalg.eigh(speckle.covariance(stack, xp))[1]
    basis = xp.ascontiguousarray(vectors[:, -cases._limits(stack)[0] :], np.float32)
    return name, partial(speckle.reconstruct, stack, basis)


def descriptors(stack):
    xp, name = _namespace(stack)
    return name, partial(speckle.describe, stack, xp)


def analyze(stack):
    xp, name = _namespace(stack)
    name = "scikit-learn and NumPy" if xp is np else name
    return name, partial(speckle.analyze, stack, cases._limits(stack), xp)


def spatial_contrast(stack):
    return _SCIPY, partial(windows.spatial_contrast, stack, 7)


def temporal_contrast(stack):
    return _SCIPY, windows.by_rows(windows.contrast, stack, (min(25, len(stack)), 1, 1))


def perfusion(stack):
    return _SCIPY, lambda: 1 / (windows.spatial_contrast(stack, 7) ** 2).mean(axis=0)


def activity_over_time(stack):
    window = max(2, len(stack) // 10)
    return _SCIPY, windows.by_rows(windows.sliding_avd, stack, window, max(1, window // 2))


def time_history(stack):
    maps = [
        windows.by_rows(windows.structure_function, stack, ladder(len(stack) // 2)),
        windows.by_rows(windows.band_power, stack, 8),
        windows.by_rows(windows.autocorrelation_lag, stack),
    ]
    return f"{_SCIPY}, the maps alone", lambda: [make() for make in maps]


def magnify_phase(stack):
    from benchmarks.magnify import baseline

    return "plenoptic", partial(baseline.on_plenoptic, stack, *cases._MAGNIFIED, _batch(stack))


def magnify_eulerian(stack):
    from benchmarks.magnify import linear

    return "OpenCV", partial(linear.eulerian, stack, *cases._MAGNIFIED)


def pyramid(stack):
    from benchmarks.vibration import baseline

    transform = baseline.plenoptic_transform(stack.shape[1:], _levels(stack))
    return "plenoptic", lambda: len(baseline.pyramid(stack, transform, _batch(stack)))


def vibration(stack):
    from benchmarks.vibration import baseline

    transform = baseline.plenoptic_transform(stack.shape[1:], _levels(stack))
    return "plenoptic, the spectrum alone", partial(
        baseline.spectrum, stack, transform, _batch(stack)
    )


def flow_fields(stack):
    if stack.dtype != np.uint8:  # OpenCV's DIS takes nothing else.
        stack = np.uint8(stack * (255 / stack.max()))
    return "OpenCV's DIS", partial(flow.dis, stack)


def flow_features(stack):
    return "OpenCV's DIS, the flow alone", flow_fields(stack)[1]


def normal_features(stack):
    return "NumPy in float32", partial(flow.normal_features, stack)


def tucker(stack):
    xp, name = _namespace(stack)
    ranks = cases.tucker(stack).args[1]
    return f"truncated {name} HOSVD", lambda: tensor.truncated_hosvd(
        stack.astype(np.float32, copy=False), ranks, xp
    )


def sar_segment(image):
    from benchmarks.sar import baseline

    return "scikit-image", partial(baseline.segment, image)


def _levels(stack):
    return min(4, most_levels(stack.shape[1:]))


def _batch(stack):
    """The frames at a time with which plenoptic is fastest."""
    return max(1, 2**18 // stack[0].size)


PEERS = {name: globals()[name] for name in cases.CASES if name in globals()}


def beside(measure, name, stack, device="cpu", rounds=(5, 3), wrap=lambda call: call):
    """Time a case and its peer. Gives the case's call, and the peer's last result."""
    call, kept = cases.CASES[name](stack, device=device), {}
    measure.ours(wrap(call), rounds[0])
    peer, theirs = PEERS[name](call.args[0])
    measure.peer(peer, wrap(lambda: kept.update(result=theirs())), rounds[1])
    return call, kept["result"]
