"""What is timed. A case is given a stack and the common options, and returns the call to time."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from kinestack import backend, pca, speckle, tensor
from kinestack.backend import Array

Call: TypeAlias = Callable[[], object]


def covariance(stack: Array, **options: Any) -> Call:
    return partial(pca.covariance, stack, **options)


def eigendecomposition(stack: Array, **options: Any) -> Call:
    device, home = backend.choose(options["device"]), backend.home_of(stack)
    matrix = pca.covariance(stack, **options)

    def call() -> object:
        with device.active():
            return [home.put(part) for part in device.eigh(device.put(matrix))]

    return call


def reconstruction(stack: Array, **options: Any) -> Call:
    """The whole stack, filtered to the first seventh of its components."""
    return partial(
        pca.fit(stack, **options).reconstruct, stack, range(_limits(stack)[0]), **options
    )


def descriptors(stack: Array, **options: Any) -> Call:
    return partial(speckle.describe, stack, **options)


def analyze(stack: Array, **options: Any) -> Call:
    return partial(speckle.analyze, stack, classes=_limits(stack), **options)


def tucker(stack: Array, **options: Any) -> Call:
    """Fixed shares of the axes: the ranks (32, 64, 64) for 398×512×512."""
    frames, rows, columns = stack.shape
    ranks = [max(1, rank) for rank in (frames * 32 // 398, rows // 8, columns // 8)]
    return partial(tensor.decompose, stack, ranks, **options)


def _limits(stack: Array) -> tuple[int, int]:
    """Fixed shares, so that the work does not depend on the data: 55 and 104 of 398 frames."""
    return max(1, len(stack) * 55 // 398), max(2, len(stack) * 104 // 398)


CASES: dict[str, Callable[..., Call]] = {
    case.__name__: case
    for case in (covariance, eigendecomposition, reconstruction, descriptors, analyze, tucker)
}
