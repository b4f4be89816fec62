"""The reports of radar scenes cut into regions."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import host
from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table
from kinestack.report.panels import robust_limits, strip
from kinestack.sar.results import Classification, Colouring, Segmentation
from kinestack.verbs import Measurement, Summary

Regions = Segmentation | Colouring | Classification
SIDE = 1000
"""Of a map, in pixels. A larger scene is sampled, and its middle is shown in full as well."""
_LISTED = 100
_MISFIT = 1.5
_ALIKE_DB = 3.0
_HISTOGRAM_SAMPLES = 2**20


def stride(shape: Sequence[int]) -> int:
    """One pixel in how many, down and across, the overview shows."""
    return -(-max(shape) // SIDE)


def middle(shape: Sequence[int]) -> tuple[slice, ...]:
    """The part of a large scene that is shown in full."""
    return tuple(slice(max(0, (n - SIDE // 2) // 2), min(n, (n + SIDE // 2) // 2)) for n in shape)


def columns(result: Regions, layers: Sequence[str]) -> dict[str, NDArray[Any]]:
    """The region table with a column for each layer, and for each element of a matrix."""
    flat: dict[str, NDArray[Any]] = {}
    for name, values in result.regions.items():
        parts = {name: values}
        if name == "covariance":
            parts, letter = {}, result.parameters.get("matrix", "C")
            for i, j in zip(*np.triu_indices(values.shape[-1]), strict=True):
                key, element = f"{letter}{i + 1}{j + 1}", values[..., i, j]
                both = {f"{key} real": element.real, f"{key} imaginary": element.imag}
                parts |= {key: element.real} if i == j else both
        for key, part in parts.items():
            names = [f"{key} {layer}" for layer in layers] if part.ndim > 1 else [key]
            if len(set(names)) != part[0].size:
                names = [f"{key} {k + 1}" for k in range(part[0].size)]
            flat |= dict(zip(names, part.reshape(len(part), -1).T, strict=True))
    return flat


class Rows(Sequence[Any]):
    """The rows of some columns, made as they are needed. What is not finite is None."""

    def __init__(self, table: dict[str, NDArray[Any]]) -> None:
        self._columns = list(table.values())

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: Any) -> Any:
        values = [column[index].item() for column in self._columns]
        return [value if abs(value) < np.inf else None for value in values]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def measure(result: Regions) -> Summary:
    pixels, (height, width) = result.regions["pixels"], result.labels.shape
    missing, layers = height * width - int(pixels.sum()), result.exhibits.get("layers")
    values = {"shape": [height, width], "layers": layers and len(layers)}
    values |= {"regions": len(pixels), "missing": missing}
    depth = f", {len(layers)} layer{'s' * (len(layers) > 1)}" if layers else ""
    facts = {"scene": f"{height}×{width}{depth}, {result.parameters['scale']}"}
    if "georeferencing" in result.exhibits:
        facts["georeferencing"] = result.exhibits["georeferencing"]
    facts["regions"] = f"{len(pixels):,}, with a median of {np.median(pixels):,.0f} pixels"
    facts["in no region"] = f"{missing:,} pixels ({missing / (height * width):.1%})"
    if isinstance(result, Classification):
        return _measure_classes(result, facts, values)
    if isinstance(result, Colouring):
        return Summary(facts, values, title="Coloured radar regions")
    speckle = result.speckle
    facts["speckle"] = f"{speckle.looks:.3g}-look, summed correlation {speckle.correlation:.3g}"
    title = "Radar segmentation" + " by texture" * (result.texture is not None)
    title = "Merged radar regions" if "annealed" in result.parameters else title
    notes, variance = [], result.ratio_variance
    if variance is not None:
        facts["ratio image"] = f"{variance:.3g} times the variance of speckle"
        values["ratio_variance"] = variance
        if variance > _MISFIT:
            notes.append(
                f"The ratio image has {variance:.2g} times the variance of speckle, so the regions "
                "hold texture or finer detail; --preset sensitive keeps more of it."
            )
        elif variance < 1 / _MISFIT and "looks" in result.parameters:
            notes.append("The ratio image is smoother than speckle of these looks; omit --looks.")
    return Summary(facts, values | speckle.contents(), title=title, notes=notes)


def _measure_classes(
    result: Classification, facts: dict[str, str], values: dict[str, Any]
) -> Summary:
    rows = [dict(zip(result.table, row, strict=True)) for row in Rows(result.table)]
    parts = [
        f"class {row['class']} has {row['share']:.1%} of the pixels"
        + (f", at {row['dB']:.1f} dB" if row["pixels"] else "")
        for row in rows
    ]
    notes = []
    if len(rows) < result.parameters["classes"]:
        notes.append(f"The regions fall into {len(rows)} of the classes that were asked for.")
    if result.exhibits.get("least_gap", np.inf) < _ALIKE_DB:
        notes.append(f"Some classes are under {_ALIKE_DB:g} dB apart, and may be one surface.")
    values |= {f"share_{row['class']}": row["share"] for row in rows} | {"classes": rows}
    finding = f"From the darkest, {'; '.join(parts)}."
    return Summary(facts, values, notes, title="Classes of a radar scene", finding=finding)


def measurements(result: Regions) -> list[Measurement]:
    pixels, found = result.regions["pixels"], []
    if isinstance(result, Classification):
        found = [
            Measurement(name, value, unit, f"class {number}")
            for name, column, unit in (("share", "share", ""), ("backscatter", "dB", "dB"))
            for number, value in zip(result.table["class"], result.table[column], strict=True)
        ]
    return [
        *found,
        Measurement("regions", len(pixels)),
        Measurement("median area", float(np.median(pixels)), "pixels"),
    ]


def draw(result: Regions) -> list[Section]:
    """The exhibit ``powers`` has the mean intensity of the overview, and of any `middle`."""
    table = columns(result, result.exhibits.get("layers", ()))
    shape = result.labels.shape
    step = stride(shape)
    views = {"regions": (slice(None, None, step),) * 2, "detail": middle(shape)}
    captions = {
        "regions": "The scene" + f", sampled at one pixel in {step} each way" * (step > 1),
        "detail": "The middle of the scene, at full resolution",
    }
    figures: list[Figure] = []
    powers = result.exhibits.get("powers", [None] * min(step, 2))
    for (name, view), power in zip(views.items(), powers, strict=False):
        outlined = (name == "detail" or step == 1) and not isinstance(result, Classification)
        panels = _panels(result, view, power, outlined)
        caption = captions[name] + ". Black lines are the boundaries" * outlined
        caption += (
            "; missing pixels are flat light grey." if np.isnan(panels[0].image).any() else "."
        )
        spanned = len(range(shape[1])[view[1]]) * (view[1].step or 1)
        figures.append(
            Figure(
                name,
                strip(panels, "gray", side=SIDE, step=spanned / panels[0].image.shape[1]),
                caption,
            )
        )
    sections = [Section("Regions", figures)]
    if isinstance(result, Segmentation):
        sections.append(Section("What is left", [_ratio(result, views["regions"])]))
    if isinstance(result, Classification):
        listed = Table("classes", list(result.table), list(Rows(result.table)), "The classes.")
        sections.append(Section("Classes", [_levels(result), listed]))

    rows, largest = Rows(table), np.argsort(-table["pixels"], kind="stable")[:_LISTED]
    caption = f"The {len(largest)} largest of {len(rows):,} regions; regions.csv has them all."
    if len(largest) == len(rows):
        caption = "The regions, largest first."
    listed = Table("largest", list(table), [rows[k] for k in largest], caption, shown=10)
    return [*sections, Section("Table", [listed])]


def _panels(
    result: Regions,
    view: tuple[slice, ...],
    power: NDArray[Any] | None,
    outlined: bool,
) -> list[Panel]:
    scale, by = result.parameters["scale"], result.parameters.get("by", "mean")
    scene = [] if power is None else [Panel("intensity, dB", _decibels(power))]
    if isinstance(result, Classification):
        classes, last = _part(result.classes, view), len(result.table["class"]) - 1
        # White is left for the page, and light grey for missing pixels.
        limits = 0, max(last, 1) / 0.65
        title = f"classes, from 0 (black) to {last}"
        return [*scene, Panel(title, np.where(classes < 0, np.nan, classes), limits, bar=False)]
    if isinstance(result, Colouring):
        painted, title = result.image, by
    elif result.texture is not None:
        painted, title = result.texture, f"texture ({result.parameters['measure']})"
    else:
        painted, title = result.cartoon, "mean" if "mean" in result.regions else "determinant"
    layers = painted.reshape(-1, *result.labels.shape)
    total, count = np.zeros((2, *result.labels[view].shape))
    exponent = 2 if title == "mean" and scale == "amplitude" else 1
    for layer in layers:
        part = _part(layer, view).astype(float)
        part = 10 ** (part / 10) if title == "mean" and scale == "db" else part**exponent
        total += np.nan_to_num(part)
        count += ~np.isnan(part)
    shown = total / np.where(count > 0, count, np.nan)
    is_mean = title == "mean"
    if is_mean or title == "determinant":
        shown, title = _decibels(shown), f"{title}, dB"
    own = robust_limits(scene[0].image if is_mean and scene else shown)
    if outlined and own is not None:
        zoom = max(1, SIDE // max(shown.shape))
        labels = _part(result.labels, view)
        shown, labels = (image.repeat(zoom, 0).repeat(zoom, 1) for image in (shown, labels))
        # Lines are black, so no region may be.
        own = own if is_mean else (own[0] - 0.2 * (own[1] - own[0]), own[1])
        shown[:-1][labels[:-1] != labels[1:]] = shown[:, :-1][labels[:, :-1] != labels[:, 1:]] = (
            own[0]
        )
    averaged = f" over {len(layers)} layers" * (len(layers) > 1)
    return [*scene, Panel(title + averaged, shown, own)]


def _decibels(power: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(10 * np.log10(np.where(power > 0, power, np.nan)))


def _ratio(result: Segmentation, view: tuple[slice, ...]) -> Figure:
    from scipy import special

    ratio = _part(result.ratio.reshape(-1, *result.labels.shape)[0], view)
    channels = result.regions["covariance"].shape[-1] if "covariance" in result.regions else 1
    order = result.speckle.looks * channels
    edges = np.linspace(0, special.gammainccinv(order, 1e-4) / order, 81)
    values = ratio[np.isfinite(ratio)][:_HISTOGRAM_SAMPLES]
    with plots.plot(1, 1, height=3.4) as drawn:
        picture, axes = drawn.axes
        ends = special.gammaincinv(order, [0.01, 0.99]) / order
        picture.imshow(ratio, "gray", vmin=ends[0], vmax=ends[1], interpolation="nearest")
        picture.set(title="ratio image", xticks=[], yticks=[])
        found = np.histogram(values, edges)[0] / max(1, len(values)) / edges[1]
        axes.stairs(found, edges, fill=True, color=plots.BLUE, alpha=0.5, label="found")
        expected = np.diff(special.gammainc(order, order * edges)) / edges[1]
        label = f"{result.speckle.looks:.3g}-look speckle"
        axes.plot((edges[1:] + edges[:-1]) / 2, expected, color=plots.RED, label=label)
        axes.set(xlabel="intensity over its region's mean", ylabel="density")
        axes.legend()
    caption = (
        "The first layer over its regions' means. Where the regions are right it is pure speckle; "
        "structure in it is detail that they missed, or texture."
    )
    return Figure("ratio", drawn.image, caption)


def _levels(result: Classification) -> Figure:
    regions = result.regions
    edges = np.histogram_bin_edges(regions["dB"], 60)
    members = [regions["class"] == number for number in result.table["class"]]
    with plots.plot(1, height=3.0) as drawn:
        (axes,) = drawn.axes
        levels, pixels = ([regions[key][own] for own in members] for key in ("dB", "pixels"))
        names = [f"class {number}" for number in result.table["class"]]
        axes.hist(levels, edges, weights=pixels, stacked=True, label=names)
        axes.set(xlabel="a region's intensity, dB", ylabel="pixels")
        axes.legend()
    caption = (
        "Classes that are kinds of surface have a dip between them. --thresholds moves a limit."
    )
    return Figure("levels", drawn.image, caption)


def _part(image: NDArray[Any], view: tuple[slice, ...]) -> NDArray[Any]:
    """A copy, for which no large image is resident as a whole."""
    rows = image[view[0]]
    return np.vstack([rows[band, view[1]].copy() for band in host.bands(rows)])
