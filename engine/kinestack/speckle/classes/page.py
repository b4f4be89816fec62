"""The report of the speckle analysis."""

from typing import Any

import numpy as np

from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.speckle import checks_page as checks
from kinestack.speckle.classes import component_figures as components
from kinestack.speckle.classes import map_figures, relief
from kinestack.speckle.classes.analysis import Analysis, label
from kinestack.speckle.classes.eigenvalue_errors import resolved_rank
from kinestack.speckle.descriptors.meanings import MEANINGS
from kinestack.verbs import Summary

_CLASS_COLOURS = {"P1": plots.BLUE, "P2": plots.ORANGE, "P3": plots.GREEN}
_CLASSES = (
    "The principal components (PCs) of the frames are ranked by their share of the variance, which "
    "in dynamic speckle also runs from slow to fast. The class P1 holds the slow ones, P2 the "
    "middle ones and P3 the fast ones."
)


MAPS = [
    f"{sequence}{name}" for sequence in ("", "original.", "P1.", "P2.", "P3.") for name in MEANINGS
]


def measure(result: Analysis) -> Summary:
    scales, scores = result.time_scales, relief.scores(result)
    values = {
        "source": result.source,
        "device": result.device,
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
    details = {
        f"relief in {name}": ", ".join(f"AUC {row[name]:.2f} in {s}" for s, row in scores.items())
        for name in (("gd", "contrast") if scores else ())
    }
    return Summary(
        facts(result) | checks.facts(result.checks, len(result.pca.eigenvalues)),
        values | ({"auc": scores} if scores else {}),
        (*checks.warnings(result.checks), *result.notes),
        title="Dynamic speckle analysis",
        details=details,
    )


def draw(result: Analysis) -> list[Section]:
    scales, scores = result.time_scales, relief.scores(result)
    limits = result.classes["P1"].stop, result.classes["P2"].stop
    frames = {"first frame": result.exhibits.get("frame")}
    # The maps come first, since they take longest to encode.
    maps = [*map_figures.grid(result), map_figures.statistics(result)]
    truth = []
    if scores:
        hidden = 1.0 - result.exhibits["relief"]
        truth.append(Panel("the hidden relief", hidden, limits=(-0.3, 1.1), bar=False))
    return [
        *([relief.section(scores)] if scores else []),
        *components.pixels_used("Recording", frames, result.mask, *truth),
        *checks.section(result.checks, result.pca, scales),
        Section("Classes", [*classes({"": result}), _component_table(result)]),
        Section(
            "Time scales",
            [components.eigenvectors(result.pca, scales), components.spectra(scales, limits)],
        ),
        Section("Activity maps", maps),
        Section("Method", method(result)),
    ]


def facts(result: Analysis) -> dict[str, str]:
    """Return what heads the page, before the checks."""
    scales = result.time_scales
    how = "found" if result.parameters["classes"] == "auto" else "given"
    limits = ", ".join(f"{name} {label(ranks)}" for name, ranks in result.classes.items())
    found = components.recording_facts(result.pca, scales.fps, scales.fps_source)
    found["classes"] = f"{limits} (limits {how})"
    if scales.alpha is not None:
        found["spectrum of P1"] = f"PSD = {cell(scales.amplitude)}/f^{scales.alpha:.2f}"
    if scales.grain_size is not None:
        found["grain size"] = f"{cell(scales.grain_size)} µm, from the optics"
    if scales.speed_limit is not None:
        per = "frame" if scales.fps is None else "s"
        found["speed limit of P1"] = f"{cell(scales.speed_limit)} µm/{per}"
    return found


def classes(sides: dict[str, Analysis]) -> list[str | Figure | Table]:
    """Return the weights and the classes of one recording, or of two by their names."""
    return [_CLASSES, _weights(next(iter(sides.values())), sides), _class_table(sides)]


def _weights(first: Analysis, sides: dict[str, Analysis]) -> Figure:
    """The weights of all `sides`, and the test that linked the eigenvalues of the `first`."""
    z, count = first.parameters["z"], len(first.pca.eigenvalues)
    with plots.plot(3, 2) as drawn:
        weights, links = drawn.axes
        ends = [
            components.draw_weights(
                weights, side.pca, z * side.eigenvalue_errors, color=colour, label=name
            )
            for (name, side), colour in zip(sides.items(), (plots.INK, plots.RED), strict=False)
        ]
        components.label_components(weights, count, "weight", np.min(ends), np.max(ends))
        if len(sides) == 1 and first.time_scales.alpha is not None:
            _draw_fit(weights, first)
        if weights.get_legend_handles_labels()[0]:
            weights.legend(loc="lower left", markerscale=2)

        rank = resolved_rank(first.pca.eigenvalues)
        values, errors = first.pca.eigenvalues[:rank], first.eigenvalue_errors[:rank]
        gaps = -np.diff(values) / np.maximum(errors[:-1] + errors[1:], 1e-9 * values[1:]) / z
        gaps = gaps.clip(1e-3, 1e6)
        links.axhline(1, color=plots.RED, linewidth=0.7)
        links.plot(np.arange(1, rank) + 0.5, gaps, "o", ms=1.8, mew=0, color=plots.INK)
        span = gaps.min(initial=1), gaps.max(initial=1)
        components.label_components(links, count, "gap / z·(sd₁ + sd₂)", *span)
        for axes in drawn.axes:
            _shade_classes(axes, first.classes)
    caption = (
        f"Left: each eigenvalue's share of the variance, with bars of ±{z:g} sd; most may be "
        "shorter than the dots. Right: the gap to the next eigenvalue over the two bars"
        f"{' before' * (len(sides) > 1)}. Below the line, neighbours are linked. "
        "Shading marks the classes."
    )
    return Figure("weights", drawn.image, caption)


def _draw_fit(axes: Any, result: Analysis) -> None:
    scales = result.time_scales
    assert scales.alpha is not None
    numbers = np.array([2, min(result.classes["P1"].stop, resolved_rank(result.pca.eigenvalues))])
    density = scales.amplitude / scales.frequencies[numbers - 1] ** scales.alpha
    weights = density * (scales.fps or 1) / 2 / result.pca.eigenvalues.sum()
    axes.plot(numbers, weights, color=plots.RED, label=f"fit, α = {scales.alpha:.2f}")


def _shade_classes(axes: Any, classes: dict[str, range]) -> None:
    low, high = axes.get_xlim()
    for name, ranks in classes.items():
        if ranks:
            left, right = max(low, ranks.start + 0.5), min(high, ranks.stop + 0.5)
            axes.axvspan(left, right, color=_CLASS_COLOURS[name], alpha=0.13, linewidth=0)
            middle, above = np.sqrt(left * right), axes.get_xaxis_transform()
            axes.text(middle, 1.02, name, transform=above, ha="center", va="bottom")


def _class_table(sides: dict[str, Analysis]) -> Table:
    first = next(iter(sides.values()))
    scales = first.time_scales
    hertz, seconds = scales.frequency_unit, scales.time_unit
    columns = ["class", "first PC", "last PC", "components"]
    columns += [f"weight {name}".strip() for name in sides]
    columns += [f"from ({hertz})", f"to ({hertz})", f"longest ({seconds})", f"shortest ({seconds})"]
    rows = []
    for name, ranks in first.classes.items():
        weights = [float(side.pca.weights[ranks].sum()) for side in sides.values()]
        if ranks:
            ends = [ranks[0], ranks[-1]]
            times = [*scales.frequencies[ends].tolist(), *scales.periods[ends].tolist()]
            rows.append([name, ranks.start + 1, ranks.stop, len(ranks), *weights, *times])
        else:
            rows.append([name, None, None, 0, *weights, *[None] * 4])
    caption = "The classes, with their share of the variance, nominal frequencies and periods."
    return Table("classes", columns, rows, caption)


def _component_table(result: Analysis) -> Table:
    scales = result.time_scales
    more = {
        "class": [name for name, ranks in result.classes.items() for _ in ranks],
        "sd of eigenvalue": result.eigenvalue_errors,
        "excess kurtosis": result.kurtosis,
        f"frequency ({scales.frequency_unit})": scales.frequencies,
        f"peak ({scales.frequency_unit})": scales.peaks,
    }
    return components.table(result.pca, **more)


def method(result: Analysis) -> list[str]:
    limits = "The class limits were given."
    if result.parameters["classes"] == "auto":
        limits = (
            "P1 is the leading run of unlinked components, P3 runs from the start of the largest "
            "linked group to the end, and P2 lies between. These limits fall with the number of "
            "pixels, so maps of a class compare only under equal limits."
        )
    return [
        f"X holds the N = {len(result.pca.eigenvalues)} frames of M = {result.pca.pixel_count:,} "
        "pixels, each less its spatial mean, and X·Xᵀ/(M − 1) = EΛEᵀ. The sequence filtered to a "
        "class is X projected on that class's eigenvectors. Component r has the nominal frequency "
        "r·fps/(2N).",
        "An eigenvalue λ has the error sd = λ·√((2 + κ)·A/M), where κ is the excess kurtosis of "
        f"its component image and A = {result.correlation_area:.2f} is the number of pixels per "
        "independent sample. Neighbours are linked when their gap is at most "
        f"{result.parameters['z']:g}·(sd₁ + sd₂). {limits} Grouping eigenvalues by their errors "
        "is the idea of López-Alonso and Alda; this error formula is kinestack's own.",
    ]
