"""The report of a stack filtered to some of its components."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.pca import PrincipalComponents
from kinestack.report import components, plots
from kinestack.report.page import Figure, Page, Section
from kinestack.report.panels import Panel, strip
from kinestack.speckle import TimeScales


def page(
    model: PrincipalComponents,
    scales: TimeScales,
    kept: NDArray[np.intp],
    frames: tuple[NDArray[Any], NDArray[Any]],
    facts: dict[str, str],
    notes: tuple[str, ...],
) -> Page:
    """`frames` are the first one of the stack and of the filtered stack."""
    count = len(model.eigenvalues)
    with plots.plot(1, height=2.4) as drawn:
        axes = drawn.axes[0]
        components.label_components(axes, count, "weight", *components.draw_weights(axes, model))
        axes.plot(kept + 1, model.weights[kept], "o", ms=3, mew=0, color=plots.RED, label="kept")
        axes.legend(loc="upper right")
    weights = Figure("weights", drawn.image, "Each eigenvalue's share of the variance.")
    table = components.table(model, kept=np.isin(np.arange(count), kept).astype(int))

    box = components.bounding_box(model.mask)
    panels = [Panel("first frame", frames[0][box]), Panel("filtered", frames[1][box])]
    filtered = Figure(
        "filtered", strip(panels, "gray", side=700), "The first frame, before and after."
    )
    sections = [
        Section("Recording", [components.pixels_used({"first frame": frames[0]}, model.mask)]),
        Section("Components", [weights, components.eigenvectors(model, scales), table]),
        Section("Filtered stack", [filtered]),
    ]
    return Page("PCA filtering", model, facts, sections, notes)
