"""The picture of the tutorial on batches."""

import contextlib
import csv
import tempfile

import numpy as np
from matplotlib.figure import Figure

import kinestack as ks
from tests.manual import examples
from tests.manual.pictures.drawing import picture

_FRAME_MS = 10


@picture
def gpu_batch():
    simulation = examples.blocks(examples.ROOT / "docs/tutorials/gpu-batch.md", "python")[0]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(simulation, {})
        batch = ks.batch("speckle", "runs/", "results/", fps=100, classes=(5, 15), report=False)
        rows = list(csv.DictReader(batch.summary.read_text("utf-8").splitlines()))
        frames = [np.load(entry.input)[0] for entry in batch.entries]

    figure = Figure((7.2, 4.2), layout="constrained")
    grid = figure.add_gridspec(2, len(rows), height_ratios=(1, 2.2))
    for column, (row, frame) in enumerate(zip(rows, frames, strict=True)):
        panel = figure.add_subplot(grid[0, column])
        panel.imshow(frame, "gray", vmax=np.percentile(frames, 99))
        panel.set_title(row["input"], fontsize=10)
        panel.set_axis_off()

    times = [int(row["input"].removeprefix("tau").removesuffix(".npy")) for row in rows]
    smooth = np.geomspace(times[0] / 2**0.5, times[-1] * 2**0.5)
    axes = figure.add_subplot(grid[1, :], xscale="log", xlim=smooth[[0, -1]], ylim=(0, 1))
    axes.plot(smooth, 1 - np.exp(-2 * _FRAME_MS / smooth), color="grey", label="Theory")
    axes.plot(times, [float(row["decorrelation"]) for row in rows], "o", label="summary.csv")
    axes.set_xticks(times, map(str, times))
    axes.minorticks_off()
    axes.set(xlabel="True correlation time τ (ms)", ylabel="Decorrelation")
    axes.legend(frameon=False)
    return figure
