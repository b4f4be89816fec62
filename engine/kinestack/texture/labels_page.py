"""The report of the labels that a model gives to new clips."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.flow.page import BOUNDS
from kinestack.report import Figure, Section, Table, plots
from kinestack.texture.model import Classification, Classifications
from kinestack.texture.neighbours import vote
from kinestack.texture.page import caption, class_colours, legend, unreadable
from kinestack.verbs import Summary


def measure(result: Classification | Classifications) -> Summary:
    found = _clips(result)
    facts = {"clips": str(len(found)), "features": caption(found[0].features.parameters)}
    width = max(len(clip.label) for clip in found)
    details = {f"clip {k}": f"{c.label:<{width}}  {c.source}" for k, c in enumerate(found, 1)}
    values = {"labels": {clip.source: clip.label for clip in found}}
    values["skipped"] = dict(result.exhibits.get("skipped", ()))
    return Summary(facts, values, title="Dynamic textures", details=details)


def _clips(result: Classification | Classifications) -> list[Classification]:
    return [result] if isinstance(result, Classification) else list(result.clips.values())


def draw(result: Classification | Classifications) -> list[Section]:
    found, frames = _clips(result), result.exhibits.get("frames", ())
    rows = []
    for clip in found:
        closest, distance = clip.closest or clip.label, float(np.median(clip.distance))
        rows.append([clip.source, clip.label, clip.shares[closest], distance, closest, clip.limit])
    text = (
        "The share of blocks that are of the closest class, and their median distance from the "
        "nearest example. Beyond the limit, a clip is unknown."
    )
    table = Table("labels", ["file", "label", "share", "distance", "closest", "limit"], rows, text)
    rows = [
        [clip.source, *bounds, clip.classes[label], distance]
        for clip in found
        for bounds, label, distance in zip(
            clip.features.bounds.reshape(-1, 6).tolist(),
            clip.label_map.flat,
            clip.distance.ravel().tolist(),
            strict=True,
        )
    ]
    blocks = Table("blocks", ["file", *BOUNDS, "label", "distance"], rows, "Each block", True)
    maps = [_label_map(k + 1, found[k], frame) for k, frame in enumerate(frames)]
    return [
        Section("Labels", [table, blocks]),
        *([Section("Label maps", maps)] if maps else []),
        *unreadable(result.exhibits.get("skipped", ())),
    ]


def _label_map(number: int, clip: Classification, frame: NDArray[Any]) -> Figure:
    times, rows, columns = clip.label_map.shape
    colours = class_colours(len(clip.classes))
    series = zip(*(a.reshape(times, -1).T for a in (clip.label_map, clip.distance)), strict=True)
    usual = np.reshape([vote(*one) for one in series], (rows, columns))
    with plots.plot(
        1, 1, height=0.4 + plots.height_for(frame, 2.7), left=0.01, right=0.8, wspace=0.1
    ) as drawn:
        left, right = drawn.axes
        plots.show(left, frame, "in space", cmap="gray")
        left.imshow(colours[usual], alpha=0.45, extent=left.images[0].get_extent())
        edges = clip.features.bounds[:: rows * columns, 0]
        below = np.zeros(times)
        for k, colour in enumerate(colours):
            share = (clip.label_map == k).mean(axis=(1, 2))
            steps = [*edges[:, 0], edges[-1, 1]]
            right.stairs(below + share, steps, baseline=below, fill=True, color=colour)
            below = below + share
        right.set(title="in time", xlabel="field", yticks=[], ylim=(0, 1), xlim=steps[::times])
        legend(right, clip.classes, np.unique(clip.label_map).tolist())
    text = f"{Path(clip.source).name}: each place's commonest label, and each label's share."
    return Figure(f"label_map_{number}", drawn.image, text)
