"""The vibration analysis, from a file."""

from typing import Any

from kinestack.job import Job
from kinestack.vibration.analysis import Vibration, analyze


def vibration(job: Job, recording: str, **options: Any) -> Vibration:
    return analyze(job.open(recording), job.fps, **options, **job.running)
