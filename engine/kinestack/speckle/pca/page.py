"""The report of a PCA, and of the stack that was filtered with it."""

from dataclasses import replace
from typing import Any

import numpy as np

from kinestack.execution import Context, running
from kinestack.io.time_axis import TimeAxis
from kinestack.pca import PrincipalComponents
from kinestack.report import Figure, Panel, Section, plots
from kinestack.report.panels import bounding_box, strip
from kinestack.speckle.classes import component_figures as components
from kinestack.speckle.pca import ranks
from kinestack.speckle.time_scales import TimeScales, time_scales
from kinestack.verbs import Measurement, Summary


def measure(model: PrincipalComponents) -> Summary:
    shown, kept, scales = model.exhibits, _kept(model), model.exhibits.get("time_scales")
    fps, origin = (None, None) if scales is None else (scales.fps, scales.fps_source)
    facts = components.recording_facts(model, fps, origin)
    if scales is None and model.fps:  # A model alone does not hold the time of each frame.
        facts["frame rate"] = f"{model.fps:.6g} fps; frequencies are in cycles per frame"
    values: dict[str, Any] = {"frames": model.frame_count, "fps": fps, "fps_source": origin}
    values["components"] = model.component_count
    if kept:
        weight = model.weight_of(kept)
        facts["kept"] = f"PC{model.parameters['kept']}, with {weight:.2%} of the variance"
        values |= {"weight": weight, "kept": [rank + 1 for rank in kept]}
    if "file" in shown:
        means = "put back" if model.parameters["restore_means"] else "taken off"
        facts["filtered stack"] = f"{shown['file']}, {shown['filtered'].dtype}, frame means {means}"
    values |= {name: shown[name] for name in ("limits", "file") if name in shown}
    return Summary(facts, values, title="PCA filtering" if kept else "Principal components")


def measurements(model: PrincipalComponents) -> list[Measurement]:
    return [Measurement("weight", measure(model).values.get("weight"), sequence="kept")]


def draw(model: PrincipalComponents) -> list[Section]:
    count, frame = model.component_count, model.exhibits.get("frame")
    kept = [rank for rank in _kept(model) if rank < count]
    with plots.plot(1, height=2.4) as drawn:
        axes = drawn.axes[0]
        components.label_components(axes, count, "weight", *components.draw_weights(axes, model))
        if kept:
            style = {"ms": 3, "mew": 0, "color": plots.RED, "label": "kept"}
            axes.plot(np.add(kept, 1), model.weights[kept], "o", **style)
            axes.legend(loc="upper right")
    weights = Figure("weights", drawn.image, "Each eigenvalue's share of the variance.")
    marks = {"kept": np.isin(np.arange(count), kept).astype(int)} if kept else {}
    if (scales := model.exhibits.get("time_scales")) is None:
        with running("cpu", None, None) as context:
            scales = leading_time_scales(context, model, TimeAxis.even(model.frame_count))
    courses = components.eigenvectors(model, scales)
    sections = [
        *components.pixels_used("Recording", {"first frame": frame}, model.mask),
        Section("Components", [weights, courses, components.table(model, **marks)]),
    ]
    if frame is not None:
        box = bounding_box(model.mask)
        panels = [
            Panel("first frame", frame[box], unit="grey levels"),
            Panel("filtered", model.exhibits["filtered"][box], unit="grey levels"),
        ]
        caption = "The first frame, before and after."
        figure = Figure("filtered", strip(panels, "gray", side=700), caption)
        sections.append(Section("Filtered stack", [figure]))
    return sections


def _kept(model: PrincipalComponents) -> list[int]:
    texts = filter(None, model.parameters.get("kept", "").split(","))
    return [int(rank) for text in texts for rank in ranks.parse(text, model.frame_count)]


def leading_time_scales(context: Context, model: PrincipalComponents, axis: TimeAxis) -> TimeScales:
    """Return the time scales with only those spectra that the report shows."""
    scales = time_scales(context, model, range(0), axis, None)
    return replace(scales, spectra=scales.spectra[: components.SHOWN].copy())
