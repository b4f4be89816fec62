"""One array of a radar scene, whatever file it comes from."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from kinestack.errors import InputError
from kinestack.io.geo.georeferencing import RasterGrid
from kinestack.io.opening import open_with
from kinestack.io.options import Options
from kinestack.io.stack import Stack

MOST_CHANNELS = 4


class Layers:
    """An array of shape ([layers,] H, W, …) that is read by slices, with its grid and its names.

    Attributes
    ----------
    inner
        The short last axes, which hold each pixel's vector or matrix.
    keys
        Each layer's index in the array.
    """

    def __init__(self, path: Path, array: Any) -> None:
        self.path, self.array, self.part = path, array, ""
        shape = tuple(array.shape)
        self.inner = shape[2:] if max(shape[2:], default=9) <= MOST_CHANNELS else shape[3:]
        outer = shape[: len(shape) - len(self.inner)]
        if len(outer) < 2 or 0 in shape:
            raise InputError(f"{path} has the shape {shape}; give an image with pixels")
        self.grid: RasterGrid = getattr(array, "grid", RasterGrid((outer[-2], outer[-1])))
        self.keys = [(k,) for k in range(outer[0])] if len(outer) == 3 else [()]
        own = getattr(array, "names", [None] * len(self.keys))
        numbered = [f"{path.stem} {name or k + 1}" for k, name in enumerate(own)]
        self.names = numbered if own[1:] else [path.stem]

    def named(self, part: str) -> Self:
        """Add to the names which part of the file this is."""
        self.part = part
        self.names = [f"{name} {part}" for name in self.names]
        return self


def open_stack(path: Path, options: Options, cleanup: ExitStack) -> Stack:
    """Open all of a file's dates as `kinestack.open` does, which knows the order of their axes."""
    return cleanup.enter_context(open_with(path, replace(options, frames=None, roi=None)))
