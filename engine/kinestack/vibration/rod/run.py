"""A rod's modulus, from a video or from the file of a motion signal."""

from dataclasses import asdict
from typing import Any

from kinestack.job import Job
from kinestack.vibration import signal_files
from kinestack.vibration.rod.modulus import Rod, rod_modulus


def rod(job: Job, recording: str, **options: Any) -> Rod:
    found = job.enter(signal_files.opened(recording, **asdict(job.reading)))
    return rod_modulus(found, job.fps, **options, **job.running)
