"""Regions painted with what was measured in them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution.outputs import store
from kinestack.sar.details import squared_departures
from kinestack.sar.mosaic import Mosaic
from kinestack.sar.partition import Partition
from kinestack.sar.scene import Scene, layers_present

_FLOAT32_RANGE = 1e-37, 1e38


def paint(
    mosaic: Mosaic,
    scene: Scene,
    colours: dict[str, NDArray[Any]],
    ratio: Callable[[Array, Array], Array] | None = None,
    names: NDArray[Any] | None = None,
    speckle: float | None = None,
) -> dict[str, Any]:
    """The fields of a result, which use up the mosaic.

    Each of `colours` is (regions, [layers]), and becomes an image. `ratio` gives (h, w, layers) for
    a window's values and labels. `names` are the labels to write in place of 0, 1, 2…
    `speckle` is the variance that the ratio should have.
    """
    context, count = mosaic.context, len(mosaic.graph.sums)
    device, xp, windows = context.device, context.xp, mosaic.windows()
    palettes = {name: _palette(values) for name, values in colours.items()}
    kinds = {name: (p.shape[:-1], p.dtype) for name, p in palettes.items()}
    if ratio is not None:
        kinds["ratio"] = kinds["cartoon"][0], np.dtype(np.float32)
    images = {
        k: context.result_at_home((*lead, *mosaic.shape), t) for k, (lead, t) in kinds.items()
    }
    palettes = {name: device.put(palette) for name, palette in palettes.items()}
    renamed = None if names is None else device.put(np.append(names, -1).astype(np.int32))

    places, departures = xp.zeros((count, 3)), xp.zeros(2)
    with device.marked("painting"):
        for done, window in enumerate(windows):
            labels = mosaic.labels(window)
            grid = xp.empty((*window.shape, 2), np.float32)
            grid[..., 0] = xp.arange(window.rows.start, window.rows.stop)[:, None]
            grid[..., 1] = xp.arange(window.columns.start, window.columns.stop)
            places += Partition(device, grid, labels).sums(count)
            parts = {name: palette.take(labels, axis=-1) for name, palette in palettes.items()}
            if ratio is not None or scene.has_gaps:
                values = scene.read(device, window)[0]
            if ratio is not None:
                ratios = ratio(values, labels)
                departures += squared_departures(xp, ratios, labels)
                parts["ratio"] = xp.moveaxis(ratios, 2, 0)
            if scene.has_gaps:
                parts = {name: _without_gaps(xp, part, values) for name, part in parts.items()}
            for name, part in parts.items():
                shape = *images[name].shape[:-2], *window.shape
                store(images[name], (..., *window), part.reshape(shape))
            store(mosaic.canvas, window, labels if renamed is None else renamed[labels])
            context.report("painting", done + 1, len(windows))

    places, (squares, terms) = backend.all_to_host(places, departures)
    pixels, rows, columns = places.T
    table = {
        "label": np.arange(count) if names is None else names.astype(np.int64),
        "pixels": pixels.astype(np.int64),
        "row": rows / pixels,
        "column": columns / pixels,
    }
    variance = {"ratio_variance": float(squares / terms / speckle)} if terms and speckle else {}
    return {"labels": mosaic.canvas, "regions": table, **images, **variance}


def _without_gaps(xp: Any, image: Array, values: Array) -> Array:
    """Return (layers, n, h, w) floats with NaN in the layers that a pixel lacks."""
    if image.ndim == 2:  # It is of all layers together.
        return image
    present = xp.moveaxis(layers_present(values), 2, 0)[:, None]
    return xp.where(present, image.reshape(len(present), -1, *image.shape[1:]), np.float32("nan"))


def _palette(values: NDArray[Any]) -> NDArray[Any]:
    """([layers,] regions + 1), with NaN or −1 last for the label −1. Float32 if values allow."""
    if values.dtype.kind == "i":
        return np.append(values, -1).astype(values.dtype)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    fits = bool(((sizes > _FLOAT32_RANGE[0]) & (sizes < _FLOAT32_RANGE[1])).all())
    palette = np.full((*values.shape[1:], len(values) + 1), np.nan, np.float32 if fits else float)
    palette[..., :-1] = values.T
    return palette
