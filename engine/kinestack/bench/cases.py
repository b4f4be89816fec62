"""What is timed. A case is given a stack and the common options, and returns the call to time.

The arrays that a `partial` is given count as its input; `work` has the rest of the accounting.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from kinestack import backend, flow, magnify, pca, simulate, speckle, tensor
from kinestack import vibration as vibrations
from kinestack.backend import Array
from kinestack.pyramid import steerable
from kinestack.pyramid.filters import most_levels
from kinestack.sar import segment

Call: TypeAlias = Callable[[], object]

_MAGNIFIED = (90, 130), 20, 1000
"""The band, the gain and the frame rate."""


def covariance(stack: Array, **options: Any) -> Call:
    return partial(pca.covariance, stack, **options)


def eigendecomposition(stack: Array, **options: Any) -> Call:
    device, home = backend.choose(options["device"]), backend.home_of(stack)
    matrix = pca.covariance(stack, **options)

    def call(matrix: Array) -> object:
        with device.active():
            return [home.put(part) for part in device.eigh(device.put(matrix))]

    return partial(call, matrix)


def reconstruction(stack: Array, **options: Any) -> Call:
    """The whole stack, filtered to the first seventh of its components."""
    return partial(
        pca.fit(stack, **options).reconstruct, stack, range(_limits(stack)[0]), **options
    )


def descriptors(stack: Array, **options: Any) -> Call:
    return partial(speckle.describe, stack, **options)


def analyze(stack: Array, **options: Any) -> Call:
    return partial(speckle.analyze, stack, classes=_limits(stack), **options)


def spatial_contrast(stack: Array, **options: Any) -> Call:
    return partial(speckle.contrast, stack, 7, **options)


def temporal_contrast(stack: Array, **options: Any) -> Call:
    return partial(speckle.contrast, stack, 1, min(25, len(stack)), **options)


def perfusion(stack: Array, **options: Any) -> Call:
    return partial(speckle.perfusion, stack, 7, exposure=0.005, **options)


def activity_over_time(stack: Array, **options: Any) -> Call:
    return partial(speckle.over_time, stack, "avd", **options)


def time_history(stack: Array, **options: Any) -> Call:
    """With the maps of the structure function, of eight bands and of the correlation time."""
    return partial(speckle.dynamics, stack, **options)


def sar_segment(stack: Array, **options: Any) -> Call:
    """One three-look radar image of a frame's size."""
    image = simulate.sar_scene(stack.shape[1:], seed=2000).image
    return partial(segment, backend.home_of(stack).put(image), "intensity", **options)


def pyramid(stack: Array, **options: Any) -> Call:
    return partial(steerable, stack, min(4, most_levels(stack.shape[1:])), **options)


def vibration(stack: Array, **options: Any) -> Call:
    """From a texture of the stack's shape that vibrates, to its spectrum and its mode."""
    return partial(vibrations.analyze, _vibrating(stack, options), 1000, **options)


def magnify_phase(stack: Array, **options: Any) -> Call:
    return partial(magnify.phase, _vibrating(stack, options), *_MAGNIFIED, **options)


def magnify_riesz(stack: Array, **options: Any) -> Call:
    return partial(magnify.riesz, _vibrating(stack, options), *_MAGNIFIED, **options)


def magnify_eulerian(stack: Array, **options: Any) -> Call:
    return partial(magnify.eulerian, _vibrating(stack, options), *_MAGNIFIED, **options)


def flow_fields(stack: Array, **options: Any) -> Call:
    return partial(flow.estimate, stack, **options)


def flow_features(stack: Array, **options: Any) -> Call:
    return partial(flow.features, stack, **options)


def normal_features(stack: Array, **options: Any) -> Call:
    return partial(flow.features, stack, "normal", **options)


def tucker(stack: Array, **options: Any) -> Call:
    return partial(tensor.decompose, stack, _ranks(stack), **options)


def _ranks(stack: Array) -> list[int]:
    """Fixed shares of the axes: (32, 64, 64) for 398×512×512."""
    frames, rows, columns = stack.shape
    return [max(1, rank) for rank in (frames * 32 // 398, rows // 8, columns // 8)]


def _vibrating(stack: Array, options: dict[str, Any]) -> Array:
    motion = 0.02 * np.sin(0.7 * np.arange(len(stack)))
    return backend.home_of(stack).put(simulate.moving_texture(motion, stack.shape[1:], **options))


def _limits(stack: Array) -> tuple[int, int]:
    """Fixed shares, so that the work does not depend on the data: 55 and 104 of 398 frames."""
    return max(1, len(stack) * 55 // 398), max(2, len(stack) * 104 // 398)


CASES: dict[str, Callable[..., Call]] = {
    case.__name__: case
    for case in (
        *(covariance, eigendecomposition, reconstruction, descriptors, analyze),
        *(spatial_contrast, temporal_contrast, perfusion, activity_over_time, time_history),
        *(pyramid, vibration, flow_fields, flow_features, normal_features, tucker),
        *(magnify_phase, magnify_riesz, magnify_eulerian),
        sar_segment,
    )
}
