"""Radar scenes cut into regions, from files to GeoTIFF and GeoJSON."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import execution
from kinestack.io.geo import georeferencing
from kinestack.io.geo.rasters import CACHE_BYTES, Rasters, open_rasters
from kinestack.io.options import Options
from kinestack.job import Job
from kinestack.manifest import RESULT
from kinestack.report import Table
from kinestack.results import Result
from kinestack.sar import classes, page, segmentation
from kinestack.sar.colouring import colour_regions
from kinestack.sar.scene import Scene, Window, intensities, layers_present
from kinestack.sar.verbs import LABELS

POLYGONS = "regions.geojson"
_IMAGES = {
    "cartoon": "cartoon",
    "ratio": "ratio",
    "texture": "texture",
    "image": "coloured",
    "classes": "classes",
}
_OUTLINE_BYTES = 300
"""What GDAL holds for an outline, for each pixel of the side of a square of its area."""
_READ_SAMPLES = 2**18


def _run(
    method: Callable[..., Any],
    job: Job,
    images: list[str],
    polygons: bool,
    labels: Path | None = None,
    **options: Any,
) -> Result:
    """`options` are those of the method."""
    job.output.path(LABELS)
    context = job.enter(execution.running("cpu", job.running["memory"], None))
    cache = min(CACHE_BYTES, context.budget // 8)
    job.enter(georeferencing.gdal().Env(GDAL_CACHEMAX=cache))
    scene = job.enter(open_rasters(images, job.reading, cache))
    if labels is not None:
        # An earlier run's result stands for its labels, as its folder does.
        job.reads(labels := labels.with_name(LABELS) if labels.name == RESULT else labels)
        options["labels"] = job.enter(open_rasters([labels], None, cache))
        if options["labels"].grid.shape == scene.frame_shape:
            options["labels"] = job.enter(
                open_rasters([labels], Options(roi=job.reading.roi), cache)
            )
    given = {name: value for name, value in options.items() if value is not None}
    result = method(scene, **given, **job.running)
    result = result if labels is None else result.recording(labels=str(labels))

    grid, table = scene.grid, page.columns(result, scene.names)
    georeferencing.write_geotiff(
        job.output.path(LABELS), result.labels, grid, (), result.parameters
    )
    for field, name in _IMAGES.items():
        if (image := getattr(result, field, None)) is not None:
            is_layered = image.size == result.labels.size * len(scene.names) and field != "classes"
            names = scene.names if is_layered else ()
            target = job.output.path(f"{name}.tif")
            georeferencing.write_geotiff(target, image, grid, names, compress=field != "ratio")
    if polygons and not _write_polygons(job.output.path(POLYGONS), grid, table, context.budget):
        own = "the scene's own coordinates" if grid.is_placed else "columns and rows"
        job.notes.append(f"The scene has no place on the Earth, so its polygons are in {own}.")
    Table("regions", list(table), page.Rows(table)).save(job.output.path("regions.csv").parent)

    place = "control points" if grid.points else "a transform" if grid.is_placed else "none"
    crs = grid.crs and ":".join(grid.crs.to_authority() or ["a system of its own"])
    exhibits = {
        "layers": tuple(scene.names),
        "georeferencing": f"{place} in {crs}" if crs else place,
    }
    found: Result = result.exhibiting(**exhibits, powers=_powers(context, scene, result.parameters))
    return found


segment = partial(_run, segmentation.segment)
merge = partial(_run, segmentation.merge)
texseg = partial(_run, segmentation.segment_texture)
colseg = partial(_run, colour_regions)
classify = partial(_run, classes.classify)


def _write_polygons(
    path: Path, grid: georeferencing.RasterGrid, table: dict[str, NDArray[Any]], budget: int
) -> bool:
    labels, rows = table["label"], page.Rows(table)
    passes = np.cumsum(np.sqrt(table["pixels"]) * _OUTLINE_BYTES) // (budget // 2)
    firsts = labels[np.unique(passes, return_index=True)[1]].tolist()
    groups = [range(*ends) for ends in pairwise([*firsts, int(labels[-1]) + 1])]

    def properties(label: int) -> dict[str, Any]:
        return dict(zip(table, rows[np.searchsorted(labels, label)], strict=True))

    return georeferencing.write_polygons(path, path.with_name(LABELS), grid, properties, groups)


def _powers(
    context: execution.Context, rasters: Rasters, parameters: dict[str, Any]
) -> list[NDArray[Any]]:
    """The intensity for the report's views, averaged over the layers."""
    scene = Scene(context, rasters, parameters["scale"], parameters.get("nodata"))
    (height, width), step = scene.shape, page.stride(scene.shape)

    def view(rows: slice, columns: slice, step: int) -> NDArray[Any]:
        band = step * max(1, _READ_SAMPLES // (step * width * scene.depth))
        parts = []
        for top in range(rows.start, rows.stop, band):
            window = Window(slice(top, min(top + band - step + 1, rows.stop)), columns)
            values = scene.read(context.device, window, np.float64)[0][::step, ::step]
            layers = layers_present(values).sum(axis=2) * scene.channels
            total = intensities(np, values).sum(axis=2)
            parts.append(np.where(layers > 0, total / layers.clip(1), np.nan))
        return np.vstack(parts).astype(np.float32)

    rows, columns = page.middle(scene.shape)
    detail = [view(rows, columns, 1)] if step > 1 else []
    return [view(slice(0, height), slice(0, width), step), *detail]
