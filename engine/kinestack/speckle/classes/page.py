"""The report of the speckle analysis."""

from typing import Any

import numpy as np

from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.report.panels import robust_limits
from kinestack.speckle import checks_page as checks
from kinestack.speckle import levels_page
from kinestack.speckle.classes import component_figures as components
from kinestack.speckle.classes import map_figures, paper, relief
from kinestack.speckle.classes.analysis import BAND, Analysis, label
from kinestack.speckle.classes.eigenvalue_errors import resolved_rank
from kinestack.speckle.classes.limits import SHARES
from kinestack.speckle.descriptors import findings
from kinestack.speckle.descriptors.meanings import MEANINGS, UNITS
from kinestack.speckle.noise import MOSTLY_NOISE
from kinestack.speckle.options import DECORRELATION
from kinestack.verbs import Measurement, Summary

_CLASS_COLOURS = {"P1": plots.BLUE, "P2": plots.ORANGE, "P3": plots.GREEN}
_CLASSES = (
    "The principal components (PCs) of the frames are ranked by their share of the variance, which "
    "in dynamic speckle also runs from slow to fast. The class P1 holds the slow ones, P2 the "
    "middle ones and P3 the fast ones, unless they are only the camera's noise."
)
_PACES = {"P1": "slow", "P2": "middle", "P3": "fast"}
_RULES = {
    "given": "limits given",
    "groups": "limits found from groups of eigenvalues",
    "errors and shares": "limits found from the eigenvalues' errors and the moving variance",
    "errors": "limits found from the eigenvalues' errors",
    "shares": "limits found from shares of the moving variance",
}


MAPS = [
    f"{sequence}{name}" for sequence in ("", "original.", "P1.", "P2.", "P3.") for name in MEANINGS
]


def measure(result: Analysis) -> Summary:
    scales, scores = result.time_scales, relief.scores(result)
    mean = mean_decorrelation(result)
    values: dict[str, Any] = {
        "source": result.source,
        "device": result.device,
        "decorrelation": mean and mean.value,
        "frames": result.pca.frame_count,
        "components": result.pca.component_count,
        "pixels": result.pca.pixel_count,
        "fps": scales.fps,
        "fps_source": scales.fps_source,
        "limits": [result.classes["P1"].stop, result.classes["P2"].stop],
        "weights": {name: result.pca.weight_of(ranks) for name, ranks in result.classes.items()},
        "rule": result.rule,
        "bands": {name: list(band) for name, band in result.bands.items()},
        "noise": result.noise and result.noise.contents(),
        "noise_shares": result.noise_shares.get("original"),
        "noise_classes": list(result.noise_classes),
        "correlation_area": result.correlation_area,
        "alpha": scales.alpha,
        "grain_size": scales.grain_size,
        "speed_limit": scales.speed_limit,
        "checks": result.checks and checks.values(result.checks),
    }
    if result.levels is not None:
        values["levels"] = levels_page.values(result.levels)
    details = {
        f"relief in {name}": ", ".join(f"AUC {row[name]:.2f} in {s}" for s, row in scores.items())
        for name in (("gd", "contrast") if scores else ())
    }
    return Summary(
        facts(result)
        | levels_page.facts(result.levels)
        | checks.facts(result.checks, result.pca.frame_count),
        values | ({"auc": scores} if scores else {}),
        (*checks.warnings(result.checks), *result.notes),
        title="Dynamic speckle analysis",
        finding=_finding(result, mean),
        details=details,
    )


def mean_decorrelation(result: Analysis) -> findings.Mean | None:
    """Return that of the unsaturated pixels, if any has one."""
    image = result.maps["original"].get(DECORRELATION)
    return None if image is None else findings.block_mean(image, map_figures.saturated(result))


def _finding(result: Analysis, mean: findings.Mean | None) -> str:
    if DECORRELATION not in result.maps["original"]:
        text = ""
    elif mean is None:
        text = findings.NOT_RESOLVED
    else:
        image = result.maps["original"][DECORRELATION]
        low, high = robust_limits(image, without=map_figures.saturated(result)) or (0, 0)
        text = (
            f"The speckle's decorrelation is {findings.rate(mean.value)} per frame on average, and "
            f"runs from {findings.rate(low)} to {findings.rate(high)} across the picture."
        )
        # Chance scatters the map to both sides of zero, and a small active part only to one.
        if mean.value <= mean.margin and high <= -2 * low:
            most = findings.rate(max(0, mean.value) + mean.margin)
            text = f"No change stands out from the noise: decorrelation is under {most} per frame."
        if result.noise is not None and result.noise.hides_motion:
            most = findings.rate(max(0, mean.value) + mean.margin)
            text = (
                f"Lossy coding hides the speckle's pace: decorrelation is under {most} per frame."
            )
    shares = result.noise_shares.get("original", {})
    text += findings.noisy_descriptors(shares.items(), result.noise)
    if noisy := result.noise_classes:
        text += f" {' and '.join(noisy)} hold{'s' * (len(noisy) == 1)} only noise."
    return text.strip()


def measurements(result: Analysis) -> list[Measurement]:
    """Return each map's mean over its unsaturated pixels, and each class's share of variance."""
    found, marked = [], map_figures.saturated(result)
    for sequence, name in map_figures.telling(result):
        mean = findings.block_mean(result.maps[sequence][name], marked)
        is_noise = (map_figures.noise_share(result, sequence, name) or 0) > MOSTLY_NOISE
        value = mean and mean.value * _whole_over_used(result, name)
        found.append(Measurement(name, value, UNITS[name], sequence=sequence, is_noise=is_noise))
    levels = levels_page.by_map(result.levels)
    regional = [
        whole._replace(
            value=level.value and level.value * _whole_over_used(result, level.measure),
            region=level.region,
        )
        for whole in found
        for level in levels.get((whole.sequence, whole.measure), ())
    ]
    return (
        regional
        + found
        + [
            Measurement("weight", result.pca.weight_of(ranks), sequence=name)
            for name, ranks in result.classes.items()
        ]
    )


def _whole_over_used(result: Analysis, name: str) -> float:
    """Return what makes up in a sum over the frames for those that the screening left out."""
    used, weights = result.pca.frame_count, result.parameters.get("wgd_weights", ())

    def terms(frames: int) -> float:
        lagged = sum(abs(weight) * max(0, frames - lag) for lag, weight in enumerate(weights, 1))
        return {"gd": frames * (frames - 1), "fujii": frames - 1, "wgd": lagged}.get(name) or 1

    return terms(result.flaws.given if result.flaws else used) / terms(used)


def panels(result: Analysis) -> list[Panel]:
    marked = map_figures.saturated(result)
    shown = (map_figures.panel(result, *each, marked) for each in map_figures.telling(result))
    return [findings.with_scale(panel) for panel in shown]


def draw(result: Analysis) -> list[Section]:
    scales, scores = result.time_scales, relief.scores(result)
    limits = result.classes["P1"].stop, result.classes["P2"].stop
    frames = {"first frame": result.exhibits.get("frame")}
    # The maps come first, since they take longest to encode.
    leading = map_figures.decorrelation(result)
    maps = [Section("Activity maps", [*map_figures.grid(result), map_figures.statistics(result)])]
    truth = []
    if scores:
        hidden = 1.0 - result.exhibits["relief"]
        truth.append(Panel("the hidden relief", hidden, limits=(-0.3, 1.1), bar=False))
    return [
        Section("Decorrelation", leading) if leading else maps.pop(),
        *levels_page.section(result),
        *([relief.section(scores)] if scores else []),
        *components.pixels_used("Recording", frames, result.mask, *truth),
        *checks.section(result.checks, result.pca),
        Section("Classes", [*classes({"": result}), _component_table(result)]),
        Section(
            "Time scales",
            [components.eigenvectors(result.pca, scales), components.spectra(scales, limits)],
        ),
        *maps,
        *paper.section(result),
        Section("Method", method(result)),
    ]


def facts(result: Analysis) -> dict[str, str]:
    """Return what heads the page, before the checks."""
    scales = result.time_scales
    limits = ", ".join(
        f"{name} {label(ranks)}{' (noise)' * (name in result.noise_classes)}"
        for name, ranks in result.classes.items()
    )
    found = components.recording_facts(result.pca, scales.fps, scales.fps_source)
    found |= findings.noise_facts(result.noise)
    found["classes"] = f"{limits} ({_RULES[_rule(result)]})"
    if bands := result.bands:
        spans = (f"{name} {low:.2g} to {high:.2g}" for name, (low, high) in bands.items())
        found["measured bands"] = f"{', '.join(spans)} {scales.frequency_unit}"
    if scales.alpha is not None:
        found["spectrum of P1"] = f"PSD = {cell(scales.amplitude)}/f^{scales.alpha:.2f}"
    if scales.grain_size is not None:
        found["grain size"] = f"{cell(scales.grain_size)} µm, from the optics"
    if scales.speed_limit is not None:
        per = "frame" if scales.fps is None else "s"
        found["speed limit of P1"] = f"{cell(scales.speed_limit)} µm/{per}"
    return found


def _rule(result: Analysis) -> str:
    return result.rule or ("groups" if result.parameters["classes"] == "auto" else "given")


def classes(sides: dict[str, Analysis]) -> list[str | Figure | Table]:
    """Return the weights and the classes of one recording, or of two by their names."""
    return [_CLASSES, _weights(next(iter(sides.values())), sides), _class_table(sides)]


def _weights(first: Analysis, sides: dict[str, Analysis]) -> Figure:
    """The weights of all `sides`, and the test that linked the eigenvalues of the `first`."""
    z, count = first.parameters["z"], first.pca.frame_count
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
    weights = density * (scales.fps or 1) / 2 / result.pca.all_eigenvalues.sum()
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
    bands = {when: side.bands for when, side in sides.items()}
    for when in sides:
        more = f"measured from ({hertz})", f"measured to ({hertz})", "holds"
        columns += [f"{column} {when}".strip() for column in more]
    rows = []
    for name, ranks in first.classes.items():
        row: list[Any] = [name, ranks.start + 1, ranks.stop] if ranks else [name, None, None]
        row += [len(ranks), *(side.pca.weight_of(ranks) for side in sides.values())]
        for nominal in (scales.frequencies, scales.periods):
            row += nominal[[ranks[0], ranks[-1]]].tolist() if ranks else [None, None]
        for when, side in sides.items():
            holds = "noise" if name in side.noise_classes else _PACES[name]
            is_mapped = name in bands[when] or side.maps[name]
            row += [*bands[when].get(name, (None, None)), holds if is_mapped else None]
        rows.append(row)
    caption = (
        "The classes, with their share of the variance and their nominal frequencies and periods. "
        f"The measured band holds {BAND[1] - BAND[0]:.0%} of a class's power, apart from the "
        "still picture."
    )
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
    limits = {
        "given": "The class limits were given.",
        "groups": "P1 is the leading run of unlinked components, P3 runs from the start of the "
        "largest linked group to the end, and P2 lies between.",
    }.get(
        _rule(result),
        "Here those links give no three firm groups. So P1 has as many components as there are "
        "gaps above that bound, and P1 and P2 as many as there are above half of it. They hold at "
        f"least {SHARES[0]:.0%} and {SHARES[1]:.0%} of the variance that moves and is not noise.",
    )
    limits += " Maps of a class compare only under equal limits."
    return [
        f"X holds the N = {result.pca.frame_count} frames of M = {result.pca.pixel_count:,} "
        "pixels, each less its spatial mean, and X·Xᵀ/(M − 1) = EΛEᵀ. The sequence filtered to a "
        "class is X projected on that class's eigenvectors. Component r has the nominal frequency "
        "r·fps/(2N).",
        "An eigenvalue λ has the error sd = λ·√((2 + κ)·A/M), where κ is the excess kurtosis of "
        f"its component image and A = {result.correlation_area:.2f} is the number of pixels per "
        "independent sample. Neighbours are linked when their gap is at most "
        f"{result.parameters['z']:g}·(sd₁ + sd₂). {limits} Grouping eigenvalues by their errors "
        "is the idea of López-Alonso and Alda; this error formula is kinestack's own.",
    ]
