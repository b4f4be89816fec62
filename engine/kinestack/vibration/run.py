"""The vibration analysis, from a file."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from kinestack.errors import InputError
from kinestack.job import Job
from kinestack.vibration import signal_files
from kinestack.vibration.analysis import Vibration, analyze
from kinestack.vibration.modal_files import write_modes


def vibration(job: Job, recording: str, **options: Any) -> Vibration:
    if options["static"] and job.reading.roi:
        if options["region"]:
            raise InputError("with a static region, give either roi or region")
        options["region"] = job.reading.roi
    result = analyze(_opened(job, recording), job.fps, **options, **job.running)
    if result.modes or result.shapes:
        size = job.settings["pixel_size"]
        sides = size and tuple(1e-6 * size * (span.step or 1) for span in job.roi)
        write_modes(result, job.output.path("modes.uff"), sides)
    return result


def _opened(job: Job, recording: str) -> signal_files.Recording:
    if Path(recording).suffix.lower() in signal_files.SUFFIXES:
        found = job.enter(signal_files.opened(recording, **asdict(job.reading)))
        if isinstance(found, signal_files.Signal):
            return found
    return job.open(recording, steady=False)
