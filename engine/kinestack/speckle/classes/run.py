"""The speckle analysis, the comparison and the demo, from their inputs to their results."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from kinestack import simulate
from kinestack.backend import rehearsal
from kinestack.execution import Source
from kinestack.job import Job
from kinestack.speckle.classes import analysis, comparison
from kinestack.speckle.classes.paper import with_class_frames
from kinestack.speckle.descriptors.describe import describe
from kinestack.speckle.inputs import mask_of, recorded_regions, regions_of
from kinestack.speckle.options import NAMES


def speckle(
    job: Job, recording: str, mask: Any, regions: Any, labels: Any, paper: bool, **options: Any
) -> analysis.Analysis:
    stack = job.open(recording, laser=True)
    options |= {"mask": mask_of(job, mask, stack), "client": job.client}
    options["regions"] = regions_of(job, labels or regions, stack)
    result = analysis.analyze(stack, **options, **job.running)
    result = result.recording(**recorded_regions(regions))
    return with_class_frames(result, Source(job.context(), stack)) if paper else result


def compare(
    job: Job, before: str, after: str, mask: Any, regions: Any, labels: Any, **options: Any
) -> comparison.Comparison:
    first, second = job.open(before, laser=True), job.open(after, laser=True)
    options |= {"mask": mask_of(job, mask, first), "client": job.client}
    options["regions"] = regions_of(job, labels or regions, first)
    result = comparison.compare(first, second, **options, **job.running)
    return result.recording(**recorded_regions(regions))


def demo(job: Job, shape: tuple[int, int, int], seed: int, paper: bool) -> analysis.Analysis:
    """Analyse a simulated coin. Its report scores each map against the true relief."""
    job.enter(rehearsal.when_cold(_last_stages, shape[0]))
    stack, relief = simulate.drying_coin(shape, seed=seed, **job.running)
    result = analysis.analyze(stack, **job.running).exhibiting(relief=relief)
    result = with_class_frames(result, Source(job.context(), stack)) if paper else result
    return replace(result, source=f"a simulated coin under drying paint (seed {seed})")


def _last_stages(frames: int) -> None:
    """Use the kernels of the maps, which take half of the demo's time to compile, and the fonts."""
    stack = np.random.default_rng(0).integers(0, 256, (frames, 64, 64), np.uint8)
    describe(stack, NAMES.default, device="cpu")
    describe(stack.astype(np.float32), "gd", device="cpu")
    import_module("matplotlib.font_manager")
