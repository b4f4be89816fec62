"""The pictures of the pages on dynamic speckle and PCA, and of their two tutorials."""

import contextlib
import tempfile
import warnings

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import kinestack as ks
from kinestack.cli import main
from tests.manual import examples
from tests.manual.pictures.drawing import picture


def _row(count, width=3.0):
    figure = Figure(figsize=(width * count, 2.8), layout="constrained")
    return figure, figure.subplots(1, count)


def _show(axes, title, image, colours="viridis", unit=None, limits=None):
    low, high = limits or np.nanpercentile(image, [1, 99])
    shown = axes.imshow(image, cmap=colours, vmin=low, vmax=high)
    axes.set(title=title, xticks=[], yticks=[])
    if unit is not None:
        axes.figure.colorbar(shown, ax=axes, label=unit, shrink=0.8)


def _of_tutorial(name, file, command=None):
    """Run a tutorial's own scripts and one of its commands, and return the picture they write."""
    page = examples.ROOT / "docs" / "tutorials" / name
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(examples.blocks(page, "python")), {})
        for words in examples.commands(page):
            if words[0] == command:
                assert main(words) == 0
        with Image.open(file) as image:
            return image.copy()


@picture
def hidden_relief():
    return _of_tutorial("hidden-relief.md", "coin.png")


@picture
def drying_study():
    return _of_tutorial("drying-study.md", "study/curves.png", "study")


@picture
def speckle_classes():
    stack, _ = ks.simulate.drying_coin((398, 256, 256))
    maps = ks.speckle.analyze(stack, descriptors="gd").maps
    figure, row = _row(4, 1.65)
    titles = "gd of the original", "Slow class, P1", "Middle class, P2", "Fast class, P3"
    for axes, title, named in zip(row, titles, maps.values(), strict=True):
        _show(axes, title, named["gd"])
    return figure


@picture
def speckle_regions():
    stack, _ = ks.simulate.drying_coin((200, 256, 256))
    result = ks.speckle.analyze(stack)
    found = ks.speckle.segment(result, pixel_size="0.1mm")
    figure, row = _row(3)
    _show(row[0], "One frame", stack[0], "gray")
    _show(row[1], "Activity (avd)", result.maps["original"]["avd"])
    title = "Regions of {:.0f} and {:.0f} mm²".format(*found.areas)
    _show(row[2], title, found.labels, "cividis", limits=(0, 1))
    return figure


@picture
def speckle_activity():
    stack, labels, _ = ks.simulate.drying_paint((400, 96, 96))
    found = ks.speckle.over_time(stack, "decorrelation", window=40, regions=labels, fps=2)
    figure, row = _row(3, 3.2)
    for axes, index, unit in (row[0], 0, None), (row[1], -1, "per frame"):
        image = found.maps["decorrelation"][index]
        _show(axes, f"At {found.times[index]:.0f} s", image, unit=unit, limits=(0, 0.7))
    row[2].plot(found.times, found.curves["decorrelation"], "o-", markersize=3)
    row[2].legend(["left coat", "right coat"])
    row[2].set(xlabel="Time (s)", ylabel="Decorrelation per frame", ylim=0)
    return figure


@picture
def speckle_contrast():
    down, across = np.indices((192, 192))
    times = np.full(down.shape, 5e-3)
    times[(abs(across - 0.6 * down - 60) < 8) & (down > 70)] = 1e-3
    times[abs(down - 70 - 25 * np.sin(across / 40)) < 14] = 3e-4
    stack = ks.simulate.dynamic_speckle((16, 192, 192), times, exposure=5e-3, fps=50).stack
    maps = ks.speckle.perfusion(stack, exposure=5e-3).maps
    figure, row = _row(3, 3.2)
    _show(row[0], "One frame", stack[0], "gray")
    _show(row[1], "Contrast", maps["contrast"], unit="K")
    _show(row[2], "Flow index", maps["flow"], "magma", "1/K²")
    return figure


@picture
def speckle_history():
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    rows = figure.subplots(2, 2, width_ratios=[3, 1])
    for (left, right), name, time in zip(rows, ("Slow", "Fast"), (100, 4), strict=True):
        light = ks.simulate.dynamic_speckle((300, 96, 96), time, exposure=0.01, fps=1).stack
        stack = np.uint8((light * (50 / light.mean())).clip(0, 255))
        _show(left, f"{name} speckle: time history", ks.speckle.time_history(stack, row=48), "gray")
        left.set(xlabel="Frame", ylabel="Pixel")
        counts = ks.speckle.cooccurrence(ks.speckle.time_history(stack)).matrix
        _show(right, "Co-occurrence", np.log1p(counts), "magma", limits=(0, 5))
        right.set(xlabel="Next grey level", ylabel="Grey level")
    return figure


@picture
def speckle_shake():
    times = np.full((192, 192), 1e4)
    times[np.hypot(*(np.indices(times.shape) - 116)) < 50] = 20
    light = ks.simulate.dynamic_speckle((60, 192, 192), times, exposure=0.01, fps=1, grain=3).stack
    shaken = ks.simulate.camera(light * (30 / light.mean()), shake=0.7).frames
    steady = ks.speckle.correct(shaken, static=np.s_[:64, :64])
    figure, row = _row(2, 3.6)
    for axes, title, stack in zip(
        row, ("Camera shakes", "Corrected"), (shaken, steady), strict=True
    ):
        _show(axes, title, ks.speckle.describe(stack, "avd")["avd"], unit="avd (grey levels)")
    return figure


@picture
def speckle_screening():
    light, _ = ks.simulate.drying_coin((100, 192, 192))
    frames = ks.simulate.camera(light, bits=12, black=3, torn=3).frames
    figure, row = _row(2, 3.2)
    for axes, screen in zip(row, (False, True), strict=True):
        with warnings.catch_warnings(action="ignore", category=ks.RecordingWarning):
            found = ks.speckle.over_time(frames, "inertia", window=94, screen=screen)
        _show(axes, "Screened" if screen else "With six bad frames", found.maps["inertia"][0])
    return figure


@picture
def pca_components():
    stack, _ = ks.simulate.drying_coin((200, 160, 160))
    model, ranks = ks.pca.fit(stack), [0, 3, 20, 80]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    columns = figure.subplots(2, 4, height_ratios=[3, 1]).T
    for (top, bottom), rank, image in zip(
        columns, ranks, model.components(stack, ranks), strict=True
    ):
        _show(top, f"PC{rank + 1}: {model.weights[rank]:.2%}", image, "gray")
        bottom.plot(model.eigenvectors[:, rank], linewidth=0.8)
        bottom.set(xlabel="Frame", yticks=[], ylim=(-0.25, 0.25))
    return figure
