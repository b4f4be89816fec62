"""Laser speckle contrast, from a file."""

from typing import Any

import numpy as np

from kinestack import io
from kinestack.job import Job
from kinestack.speckle import inputs
from kinestack.speckle.descriptors.windows import Windows
from kinestack.speckle.lsci.perfusion import Perfusion, perfusion


def lsci(
    job: Job, recording: str, keep_stack: bool, regions: Any, labels: Any, **options: Any
) -> Perfusion:
    stack = job.open(recording, single=True, laser=True)
    options["mask"] = inputs.mask_of(job, options["mask"], stack)
    options["regions"] = inputs.regions_of(job, labels or regions, stack)
    options["depth"] = depth = inputs.frames_in("depth", options["depth"], stack)
    options["step"] = step = inputs.frames_in("step", options["step"], stack) or depth
    if keep_stack:
        shape = Windows.checked(len(stack), "depth", depth, step, 1).number, *stack.shape[1:]
        path, rate = job.output.path("contrast.tif"), stack.time_axis.windows(depth, step)
        options["out"] = job.enter(io.write_stack(path, shape, np.float32, fps=rate))
    result = perfusion(stack, checks=True, **options, **job.running)
    inputs.require_values(result)
    return result.recording(**inputs.recorded_regions(regions))
