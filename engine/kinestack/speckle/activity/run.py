"""Activity over time, from a file."""

from typing import Any

from kinestack.job import Job
from kinestack.speckle import inputs
from kinestack.speckle.activity.timeline import Timeline, over_time


def activity(
    job: Job, recording: str, descriptors: Any, regions: Any, labels: Any, **options: Any
) -> Timeline:
    stack = job.open(recording, laser=True)
    options["mask"] = inputs.mask_of(job, options["mask"], stack)
    options["regions"] = inputs.regions_of(job, labels or regions, stack)
    options |= {name: inputs.frames_in(name, options[name], stack) for name in ("window", "step")}
    result = over_time(stack, descriptors, checks=True, **options, **job.running)
    inputs.require_values(result)
    return result.recording(**inputs.recorded_regions(regions))
