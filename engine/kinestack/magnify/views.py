"""The part of each frame that is magnified: all of it, or a region that is followed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import Workspace
from kinestack.pyramid.filters import Size
from kinestack_kernels.magnify import planes as kernels

_FEATHER = 8
"""The pixels over which a region's change fades out towards its edge."""
_ANYWHERE = 1e9


class View:
    """Whole frames."""

    def __init__(self, size: Size) -> None:
        self.size = size

    def cut(self, planes: Array, span: range, work: Workspace) -> Array:
        """The view in the planes of the frames `span`."""
        return planes

    def paste(self, change: Array, span: range, work: Workspace) -> Array:
        """A change of the view as one of whole planes. `change` may be overwritten."""
        return change


class Followed(View):
    """A region held still. Only its change is resampled, so the frames lose no sharpness."""

    def __init__(self, size: Size, whole: Size, maps: NDArray[Any]) -> None:
        """`maps` are (T, 2, 3): from a column and a row of the region to those of the frame."""
        self.size, self.whole, self.maps = size, whole, maps.astype(np.float32)
        self.is_shift = is_shift(self.maps)
        last_row = np.broadcast_to([0.0, 0.0, 1.0], (len(maps), 1, 3))
        inverses = np.linalg.inv(np.concatenate([maps, last_row], axis=1))
        self.inverses = np.ascontiguousarray(inverses[:, :2], np.float32)
        self.feather = np.outer(*map(_ramp, size)).astype(np.float32)

    def cut(self, planes: Array, span: range, work: Workspace) -> Array:
        out = work.scratch("cut", (len(planes), *self.size), np.float32)
        maps = work.constant(self.maps)[span.start : span.stop]
        return warped(planes, maps, out, work, self.is_shift)

    def paste(self, change: Array, span: range, work: Workspace) -> Array:
        change *= work.constant(self.feather)
        out = work.scratch("pasted", (len(change), *self.whole), np.float32)
        maps = work.constant(self.inverses)[span.start : span.stop]
        return warped(change, maps, out, work, self.is_shift, reach=0.0)


def is_shift(maps: NDArray[Any]) -> bool:
    return bool((maps[..., :2] == np.eye(2)).all())


def warped(
    planes: Array, maps: Array, out: Array, work: Workspace, shifts: bool, reach: float = _ANYWHERE
) -> Array:
    """Sample the planes where `maps` send each pixel of `out`. Edges go on as far as `reach`."""
    count, height, width = out.shape
    arguments = planes, maps, count // len(maps), reach, out
    work.device.launch(kernels.shift if shifts else kernels.warp, count * height, width, *arguments)
    return out


def _ramp(length: int) -> NDArray[Any]:
    inwards = np.minimum(np.arange(length), np.arange(length)[::-1])
    return np.asarray(np.sin(np.pi / 2 * (inwards / min(_FEATHER, length / 8)).clip(max=1)) ** 2)
