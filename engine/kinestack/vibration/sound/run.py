"""Sound from a video file, with the trained networks that the user names."""

from pathlib import Path
from typing import Any

import kinestack
from kinestack.job import Job
from kinestack.vibration.sound.page import GUESS, SOUND
from kinestack.vibration.sound.recovery import Sound, recover_sound


def sound(
    job: Job, recording: str, microphone: Path | None, extension: Path | None, **options: Any
) -> Sound:
    # The networks stand on this package, so they are reached by their public names alone.
    if microphone is not None:
        options["method"] = kinestack.learn.Microphone.load(microphone)
    extender = None if extension is None else kinestack.learn.Extension.load(extension)
    path, stack = job.output.path(SOUND), job.open(recording)
    if extender is not None and options["line_delay"] is None:
        extender.check_rate(stack.time_axis.required_rate(job.fps, stack.source)[0])
    result = recover_sound(stack, job.fps, **options, **job.running)
    result.save_wav(path)
    if extender is not None:
        result = extender.extend(result, device=job.running["device"])
        result.save_wav(job.output.path(GUESS))
    return result
