"""The speckle analysis, the comparison and the demo, from their inputs to their reports."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import report, simulate, speckle
from kinestack.jobs.folder import Output
from kinestack.jobs.setting import Reading, Running, Summary, mask_file, origin, write_page
from kinestack.report import checks
from kinestack.report import speckle as pages
from kinestack.report.panels import Panel

_MAPS = speckle.DESCRIPTORS + speckle.EXTRA_DESCRIPTORS
FILES = (
    *(f"{name}.png" for name in ("mask", "weights", "eigenvectors", "spectra", "before", "after")),
    *("frames.png", "frames.csv"),
    *(f"map-{name}.png" for name in _MAPS),
    *(f"{name}.csv" for name in ("classes", "components", "maps", "relief")),
)
_SEQUENCES = ("original", "P1", "P2", "P3")


def analyze(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    mask: str | Path | None = "auto",
    **options: Any,
) -> Summary:
    """Run `kinestack.speckle.analyze` on a file."""
    output.style.require_known(_MAPS, _SEQUENCES)
    with (
        output.staged(FILES, [path, *reading.files, *mask_file(mask).values()]) as folder,
        reading.open(path) as stack,
    ):
        frame, used = stack[0], reading.mask(mask, stack)
        result = speckle.analyze(stack, mask=used, **options, **running.keywords)
        result = replace(result, parameters=result.parameters | mask_file(mask))
        return write_page(pages.analysis_page(result, frame), folder, _values(result))


def compare(
    before: str | Path,
    after: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    mask: str | Path | None = "auto",
    **options: Any,
) -> Summary:
    """Run `kinestack.speckle.compare` on two files."""
    changes = [f"change-{name}" for name in _MAPS]
    output.style.require_known([*_MAPS, *changes], _SEQUENCES)
    with (
        output.staged(FILES, [before, after, *reading.files, *mask_file(mask).values()]) as folder,
        reading.open(before) as first,
        reading.open(after) as second,
    ):
        frames, used = (first[0], second[0]), reading.mask(mask, first)
        result = speckle.compare(first, second, mask=used, **options, **running.keywords)
        result = replace(result, parameters=result.parameters | mask_file(mask))
        values = {"before": _values(result.before), "after": _values(result.after)}
        return write_page(pages.comparison_page(result, *frames), folder, values)


def demo(output: Output, running: Running, shape: tuple[int, int, int], seed: int) -> Summary:
    """Simulate a coin under drying paint, analyse it, and score each map against the truth."""
    with output.staged(FILES, []) as folder:
        stack, relief = simulate.drying_coin(shape, seed=seed, **running.keywords)
        result = speckle.analyze(stack, **running.keywords)
        result = replace(result, source=f"a simulated coin under drying paint (seed {seed})")
        scores = {
            sequence: {name: separation(maps[name], relief) for name in ("gd", "contrast", "avd")}
            for sequence, maps in result.maps.items()
            if maps
        }
        truth = Panel("the hidden relief", 1.0 - relief, limits=(-0.3, 1.1), bar=False)
        page = pages.analysis_page(result, stack[0], truth, lead=[_relief_section(scores)])
        summary = write_page(page, folder, _values(result) | {"auc": scores})
    found = {
        f"relief in {name}": ", ".join(f"AUC {row[name]:.2f} in {s}" for s, row in scores.items())
        for name in ("gd", "contrast")
    }
    return replace(summary, facts=summary.facts | found)


def separation(image: NDArray[Any], truth: NDArray[np.bool_]) -> float:
    """The area under the ROC curve for telling `truth` by `image`, whichever side is higher."""
    inside, outside = (np.sort(image[part & np.isfinite(image)]) for part in (truth, ~truth))
    below = sum(int(np.searchsorted(outside, inside, side).sum()) for side in ("left", "right"))
    area = below / (2 * inside.size * outside.size) if inside.size * outside.size else 0.5
    return max(area, 1 - area)


def _relief_section(scores: dict[str, dict[str, float]]) -> report.Section:
    text = (
        "The paint moves more slowly over the coin's relief, which no single frame shows. The "
        "simulation knows where the relief is, so each map can be scored on how well it finds it."
    )
    rows = [(name, *(round(area, 3) for area in row.values())) for name, row in scores.items()]
    caption = "The area under the ROC curve of single pixels: 0.5 is chance, and 1 is perfect."
    table = report.Table("relief", ["sequence", *scores["original"]], rows, caption)
    return report.Section("Finding the relief", [text, table])


def _values(result: speckle.Analysis) -> dict[str, Any]:
    scales = result.time_scales
    return {
        **origin(result),
        "frames": len(result.pca.eigenvalues),
        "pixels": result.pca.pixel_count,
        "fps": scales.fps,
        "fps_source": scales.fps_source,
        "limits": [result.classes["P1"].stop, result.classes["P2"].stop],
        "weights": {
            name: float(result.pca.weights[ranks].sum()) for name, ranks in result.classes.items()
        },
        "correlation_area": result.correlation_area,
        "alpha": scales.alpha,
        "grain_size": scales.grain_size,
        "speed_limit": scales.speed_limit,
        "checks": result.checks and checks.values(result.checks),
    }
