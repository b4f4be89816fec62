"""Regions that the user brings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context
from kinestack.sar.mosaic import Found, Mosaic
from kinestack.sar.partition import Partition
from kinestack.sar.results import Segmentation
from kinestack.sar.scene import Scene, Window, opened
from kinestack.sar.search import pixel_bytes

_SMALL_REGION = 8
"""The size of region that tiles are planned for, since the real one is not known."""


def measured(
    context: Context,
    scene: Scene,
    labels: Any,
    features: Callable[[Any, Array], Array],
    depth: int,
) -> tuple[Mosaic, NDArray[Any]]:
    """The regions with their sums of `depth` features, and the label that each was given.

    A label is one region, even if it is in several pieces.
    """
    given = opened(context, labels.labels if isinstance(labels, Segmentation) else labels, "labels")
    if tuple(given.shape) != scene.shape:
        raise InputError(
            f"the labels have the shape {tuple(given.shape)} and the image {scene.shape}; give one "
            "label for each pixel"
        )
    if np.dtype(given.dtype).kind not in "buif":
        raise InputError(f"the labels' type is {given.dtype}; give whole numbers")
    if all(hasattr(data, "grid") and data.grid.is_placed for data in (scene.data, given)):
        scene.data.grid.require_same(given.grid, scene.name, given.source)
    device, xp = context.device, context.xp

    def work(window: Window) -> Found:
        values, valid = scene.read(device, window)
        block = given[tuple(window)]
        if isinstance(block, np.ma.MaskedArray):
            valid, block = valid & ~device.put(np.ma.getmaskarray(block)), block.data
        block = device.put(block)
        valid = valid & (block >= 0)
        kept = xp.where(valid, block, xp.zeros_like(block))
        if float(kept.max()) >= 2**31 or (block.dtype.kind == "f" and bool((kept % 1).any())):
            raise InputError("some labels are not whole numbers below 2³¹; number the regions anew")
        tile = Partition(device, features(xp, values), xp.where(valid, kept.astype(np.int32), -1))
        runs, regions = tile.split()
        return Found(tile.labels, regions, runs.origins)

    depth += scene.has_gaps * scene.layers * scene.channels
    mosaic = Mosaic(context, scene.shape, pixel_bytes(scene, depth, _SMALL_REGION))
    origins = mosaic.fill("measuring", work, mosaic.windows())
    assert origins is not None
    names, table = np.unique(origins, return_inverse=True)
    if not len(names):
        raise InputError("no usable pixel has a label; labels below 0 mean no region")
    mosaic.join(table, len(names))
    return mosaic, names
