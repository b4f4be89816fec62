"""The figures of a paper on the method: a frame of each class, P3's statistics, and all maps."""

from dataclasses import replace

import numpy as np

from kinestack import backend
from kinestack.execution import Source, map_tiles
from kinestack.execution.repair import with_sound_frames
from kinestack.pca.moments import frame_means
from kinestack.pca.pixels import select
from kinestack.pca.projection import Centring, Projection
from kinestack.report import Figure, Panel, Section
from kinestack.report.panels import bounding_box, grid, strip
from kinestack.speckle.classes import map_figures
from kinestack.speckle.classes.analysis import Analysis, label
from kinestack.speckle.options import DECORRELATION

_OF_P3 = "mean", "std", "snr"
_GRID_SIDE = 440


def with_class_frames(result: Analysis, source: Source) -> Analysis:
    """Return the result with the middle frame of its recording, whole and filtered to each class.

    A frame of E_P·E_Pᵀ·X is a weighted sum of the frames of X, so one pass gives them all.
    """
    source, model = with_sound_frames(source, result.flaws), result.pca.to_host()
    middle, vectors = model.frame_count // 2, model.eigenvectors
    weights = {"original": 1.0 * (np.arange(model.frame_count) == middle)}
    for name in ("P1", "P2"):
        ranks = slice(result.classes[name].start, result.classes[name].stop)
        weights[name] = vectors[:, ranks] @ vectors[middle, ranks]
    # A long record's model does not hold the last components, but they are all the rest.
    weights["P3"] = weights["original"] - weights["P1"] - weights["P2"]

    pixels, put = select(model.mask, source), source.context.device.put
    means = frame_means(source, pixels.places)
    centring = Centring(means, model.precision_for(pixels.real, *result.classes.values()))
    step = Projection(source, centring, put(np.stack(list(weights.values()))))
    images = np.array(backend.to_host(map_tiles(source, step, pixels.places)))
    images[0] += float(backend.to_host(means)[middle])
    frames = {
        name: image
        for name, image in zip(weights, images, strict=True)
        if name == "original" or result.classes[name]
    }
    number = middle if result.flaws is None else int(result.flaws.frames[middle])
    return result.exhibiting(class_frames=frames, class_frame=number)


def section(result: Analysis) -> list[Section]:
    """Return the section, if the result has the frames that only `with_class_frames` gives it."""
    if "class_frames" not in result.exhibits:
        return []
    marked, lines = map_figures.saturated(result), []
    figures = [_frames(result)]
    left_out = " Magenta pixels are saturated, and left out." * (marked is not None)
    if names := [name for name in _OF_P3 if name in result.maps["P3"]]:
        panels = [map_figures.panel(result, "P3", name, marked) for name in names]
        caption = (
            "The sequence filtered to P3, with the frame means put back: its mean over time, its "
            "standard deviation, and their ratio."
        )
        figures.append(Figure("paper-P3", strip(panels, side=700), caption + left_out))
    for name in dict.fromkeys(name for _, name in map_figures.telling(result)):
        if name not in (DECORRELATION, "mean", "snr"):
            sequences = [sequence for sequence, maps in result.maps.items() if name in maps]
            lines.append([map_figures.panel(result, each, name, marked) for each in sequences])
    if lines:
        caption = "Each descriptor in a row, of the original and of each class." + left_out
        figures.append(Figure("paper-grid", grid(lines, side=_GRID_SIDE), caption))
    return [Section("Figures for a paper", figures)]


def _frames(result: Analysis) -> Figure:
    box = bounding_box(result.mask)
    panels = [
        Panel(name, frame[box], unit="grey levels")
        for name, frame in result.exhibits["class_frames"].items()
    ]
    panels[1:] = [
        replace(each, title=f"{each.title} ({label(result.classes[each.title])})")
        for each in panels[1:]
    ]
    caption = (
        f"Frame {result.exhibits['class_frame']} as it was recorded, and filtered to each class. "
        "The classes and the frame's mean add up to the original."
    )
    return Figure("paper-frames", strip(panels, "gray"), caption)
