"""The results: regions painted with what was measured in them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution import Context
from kinestack.results import Result
from kinestack.sar.mosaic import Mosaic
from kinestack.sar.partition import Partition
from kinestack.sar.scene import Scene, Window
from kinestack.sar.survey import Speckle

_FLOAT32_RANGE = 1e-37, 1e38


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Result, kind="sar.segmentation"):
    """An image cut into regions. Images have a first axis of layers if the input has.

    Attributes
    ----------
    labels : (H, W) int32
        Regions are numbered from 0, and missing pixels are −1.
    cartoon : ([layers,] H, W)
        Each region's mean intensity, in the input's scale; for polarimetric data, the determinant
        of its mean matrix. Missing pixels are NaN.
    ratio : ([layers,] H, W)
        The intensity over its region's mean; for polarimetric data, tr(mean⁻¹·Z)/p. It is pure
        speckle of mean one where the regions are right.
    regions : dict of arrays
        A table with one row for each label: ``label``, ``pixels``, the centroid's ``row`` and
        ``column``, and ``mean``, or ``determinant`` and ``covariance``. Some have ``texture``.
    speckle : Speckle
        The looks and the correlation that were used.
    texture : ([layers,] H, W) or None
        Each region's texture measure, after `segment_texture`.
    """

    labels: Array
    cartoon: Array
    ratio: Array
    regions: dict[str, Array]
    speckle: Speckle
    texture: Array = field(default=None)

    @property
    def count(self) -> int:
        """The number of regions."""
        return len(self.regions["label"])

    def __repr__(self) -> str:
        size = "×".join(map(str, self.cartoon.shape))
        return (
            f"<Segmentation of {size} into {self.count:,} regions, {self.speckle.looks:.3g}-look>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Colouring(Result, kind="sar.colouring"):
    """Regions painted with a statistic. ``np.asarray`` gives the image.

    Attributes
    ----------
    image : ([layers,] H, W)
        NaN outside the regions, and where the statistic is undefined.
    labels : (H, W) int32
        As given, with −1 at missing pixels.
    regions : dict of arrays
        A table with one row for each label: ``label``, ``pixels``, ``row``, ``column``, and every
        statistic under its name.
    """

    image: Array
    labels: Array
    regions: dict[str, Array]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(backend.to_host(self.image), dtype, copy=copy)


def paint(
    mosaic: Mosaic,
    colours: dict[str, NDArray[Any]],
    ratio: Callable[[Window, Array], Array] | None = None,
    names: NDArray[Any] | None = None,
) -> dict[str, Any]:
    """The fields of a result, which use up the mosaic.

    Each of `colours` is (regions, [layers]), and becomes an image. `ratio` gives (h, w, layers) for
    a window and its labels. `names` are the labels to write in place of 0, 1, 2…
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

    places = xp.zeros((count, 3))
    with device.marked("painting"):
        for done, window in enumerate(windows):
            labels = mosaic.labels(window)
            grid = xp.empty((*window.shape, 2), np.float32)
            grid[..., 0] = xp.arange(window.rows.start, window.rows.stop)[:, None]
            grid[..., 1] = xp.arange(window.columns.start, window.columns.stop)
            places += Partition(device, grid, labels).sums(count)
            parts = {name: palette.take(labels, axis=-1) for name, palette in palettes.items()}
            if ratio is not None:
                parts["ratio"] = xp.moveaxis(ratio(window, labels), 2, 0)
            for name, part in parts.items():
                shape = *images[name].shape[:-2], *window.shape
                backend.assign(images[name], (..., *window), part.reshape(shape))
                host.release(images[name])
            mosaic.canvas[window] = context.deliver(labels if renamed is None else renamed[labels])
            host.release(mosaic.canvas)
            context.report("painting", done + 1, len(windows))

    pixels, rows, columns = backend.to_host(places).T
    table = {
        "label": np.arange(count) if names is None else names.astype(np.int64),
        "pixels": pixels.astype(np.int64),
        "row": rows / pixels,
        "column": columns / pixels,
    }
    return {"labels": mosaic.canvas, "regions": table, **images}


def _palette(values: NDArray[Any]) -> NDArray[Any]:
    """([layers,] regions + 1), with NaN last for the label −1. Float32 if the values allow."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    fits = bool(((sizes > _FLOAT32_RANGE[0]) & (sizes < _FLOAT32_RANGE[1])).all())
    palette = np.full((*values.shape[1:], len(values) + 1), np.nan, np.float32 if fits else float)
    palette[..., :-1] = values.T
    return palette


def finished(
    context: Context,
    scene: Scene,
    painted: dict[str, Any],
    columns: dict[str, NDArray[Any]],
    options: dict[str, Any],
) -> dict[str, Any]:
    """The fields that every result has."""
    table = {
        name: context.deliver(column) for name, column in (painted["regions"] | columns).items()
    }
    nodata: dict[str, float] = {} if scene.nodata is None else {"nodata": float(scene.nodata)}
    parameters = {**getattr(scene.data, "selection", {}), "scale": scene.scale, **nodata, **options}
    record = {"parameters": parameters, "source": scene.name, "device": context.device.name}
    return painted | {"regions": table} | record
