"""Virtual sensors, from a file."""

from typing import Any

from kinestack.job import Job
from kinestack.vibration.points.sensors import Points, measure_points


def points(job: Job, recording: str, **options: Any) -> Points:
    path, stack = job.output.path("points.uff"), job.open(recording, steady=False)
    size = job.settings["pixel_size"]
    result = measure_points(stack, fps=job.fps, pixel_size=size, **options, **job.running)
    result.save_uff(path)
    return result
