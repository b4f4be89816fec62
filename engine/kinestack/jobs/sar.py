"""Radar scenes cut into regions, from files to GeoTIFF, GeoJSON and a report."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from kinestack import execution, sar
from kinestack.files import expanded
from kinestack.io.geo import georeferencing
from kinestack.io.geo.rasters import CACHE_BYTES, Rasters, open_rasters
from kinestack.io.options import Options
from kinestack.jobs.folder import RESULT, Output
from kinestack.jobs.setting import Reading, Running, Summary, origin
from kinestack.report import Table
from kinestack.report import sar as report
from kinestack.sar.scene import Scene, Window, intensities

Paths: TypeAlias = str | Path | Sequence[str | Path]
LABELS, POLYGONS = "labels.tif", "regions.geojson"
_IMAGES = {"cartoon": "cartoon", "ratio": "ratio", "texture": "texture", "image": "coloured"}
FILES = (
    *(LABELS, POLYGONS, "regions.csv", "largest.csv", "regions.png", "detail.png", "ratio.png"),
    *(f"{name}.tif" for name in _IMAGES.values()),
)
_OUTLINE_BYTES = 300
"""What GDAL holds for an outline, for each pixel of the side of a square of its area."""
_READ_SAMPLES = 2**18


def _run(
    title: str,
    method: Callable[..., Any],
    paths: Paths,
    output: Output,
    reading: Reading,
    running: Running,
    *,
    labels: str | Path | None = None,
    polygons: bool = True,
    **options: Any,
) -> Summary:
    """`options` are those of the method."""
    georeferencing.gdal()
    paths = list(paths) if isinstance(paths, list | tuple) else [cast(Path, paths)]
    given = [] if labels is None else [_labels_file(expanded(labels))]
    with ExitStack() as stack:
        folder = stack.enter_context(output.staged(FILES, [*paths, *given]))
        context = stack.enter_context(execution.running("cpu", running.memory, None))
        cache = min(CACHE_BYTES, context.budget // 8)
        stack.enter_context(georeferencing.gdal().Env(GDAL_CACHEMAX=cache))
        scene = stack.enter_context(open_rasters(paths, reading, cache))
        if given:
            regions = stack.enter_context(open_rasters(given, None, cache))
            if regions.grid.shape == scene.frame_shape:
                regions = stack.enter_context(open_rasters(given, Options(roi=reading.roi), cache))
            options["labels"] = regions
        result = method(scene, **options, **running.keywords)
        if given:
            result = replace(result, parameters=result.parameters | {"labels": str(given[0])})

        table, notes = report.columns(result, scene.names), []
        georeferencing.write_geotiff(
            folder / LABELS, result.labels, scene.grid, (), result.parameters
        )
        for field, name in _IMAGES.items():
            if (image := getattr(result, field, None)) is not None:
                names = scene.names if image.size == result.labels.size * len(scene.names) else ()
                target = folder / f"{name}.tif"
                georeferencing.write_geotiff(
                    target, image, scene.grid, names, compress=field != "ratio"
                )
        if polygons and not _write_polygons(folder, scene.grid, table, context.budget):
            own = "the scene's own coordinates" if scene.grid.is_placed else "columns and rows"
            notes.append(f"The scene has no place on the Earth, so its polygons are in {own}.")
        Table("regions", list(table), report.Rows(table)).save(folder)
        result.save(folder / RESULT)

        kept = (name for name in FILES if name.endswith((".tif", ".geojson")))
        earlier = expanded(output.folder)
        if stale := [n for n in kept if (earlier / n).exists() and not (folder / n).exists()]:
            notes.append(
                f"An earlier run left {', '.join(stale)}, which this one does not replace."
            )
        summary = _summary(result, scene, notes)
        powers = _powers(context, scene, result.parameters)
        report.page(title, result, powers, table, summary.facts, notes).write(folder)
    return summary


segment = partial(_run, "Radar segmentation", sar.segment)
merge = partial(_run, "Merged radar regions", sar.merge)
texseg = partial(_run, "Radar segmentation by texture", sar.segment_texture)
colseg = partial(_run, "Coloured radar regions", sar.colour_regions)


def _labels_file(path: Path) -> Path:
    """An earlier run's folder or result stands for its labels."""
    folder = path.parent if path.name == RESULT else path
    return folder / LABELS if (folder / LABELS).is_file() else path


def _write_polygons(
    folder: Path, grid: georeferencing.RasterGrid, table: dict[str, NDArray[Any]], budget: int
) -> bool:
    labels, rows = table["label"], report.Rows(table)
    passes = np.cumsum(np.sqrt(table["pixels"]) * _OUTLINE_BYTES) // (budget // 2)
    firsts = labels[np.unique(passes, return_index=True)[1]].tolist()
    groups = [range(*ends) for ends in pairwise([*firsts, int(labels[-1]) + 1])]

    def properties(label: int) -> dict[str, Any]:
        return dict(zip(table, rows[np.searchsorted(labels, label)], strict=True))

    return georeferencing.write_polygons(
        folder / POLYGONS, folder / LABELS, grid, properties, groups
    )


def _powers(
    context: execution.Context, rasters: Rasters, parameters: dict[str, Any]
) -> list[NDArray[Any]]:
    """The intensity for the report's views, averaged over the layers."""
    scene = Scene(context, rasters, parameters["scale"], parameters.get("nodata"))
    (height, width), step = scene.shape, report.stride(scene.shape)

    def view(rows: slice, columns: slice, step: int) -> NDArray[Any]:
        band = step * max(1, _READ_SAMPLES // (step * width * scene.depth))
        parts = []
        for top in range(rows.start, rows.stop, band):
            window = Window(slice(top, min(top + band - step + 1, rows.stop)), columns)
            values, valid = (a[::step, ::step] for a in scene.read(context.device, window, float))
            parts.append(np.where(valid, intensities(np, values).mean(axis=2), np.nan))
        return np.vstack(parts)

    rows, columns = report.middle(scene.shape)
    detail = [view(rows, columns, 1)] if step > 1 else []
    return [view(slice(0, height), slice(0, width), step), *detail]


def _summary(result: sar.Segmentation | sar.Colouring, scene: Rasters, notes: list[str]) -> Summary:
    pixels, (height, width) = result.regions["pixels"], result.labels.shape
    missing, layers = height * width - int(pixels.sum()), len(scene.names)
    values = {
        **origin(result),
        "shape": [height, width],
        "layers": layers,
        "regions": len(pixels),
        "missing": missing,
    }
    grid, scale = scene.grid, result.parameters["scale"]
    place = "control points" if grid.points else "a transform" if grid.is_placed else "none"
    crs = grid.crs and ":".join(grid.crs.to_authority() or ["a system of its own"])
    facts = {
        "scene": f"{height}×{width}, {layers} layer{'s' * (layers > 1)}, {scale}",
        "georeferencing": f"{place} in {crs}" if crs else place,
        "regions": f"{len(pixels):,}, with a median of {np.median(pixels):,.0f} pixels",
        "in no region": f"{missing:,} pixels ({missing / (height * width):.1%})",
    }
    if isinstance(result, sar.Segmentation):
        speckle = result.speckle
        values |= speckle.contents()
        facts["speckle"] = f"{speckle.looks:.3g}-look, summed correlation {speckle.correlation:.3g}"
    return Summary(facts, values, tuple(notes))
