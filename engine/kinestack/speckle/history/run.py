"""A time history and time scales, from a file."""

from typing import Any

from kinestack.errors import InputError
from kinestack.job import Job
from kinestack.speckle.history.dynamics import Dynamics, dynamics
from kinestack.speckle.inputs import mask_of


def history(job: Job, recording: str, mask: Any, **options: Any) -> Dynamics:
    """The options `row` and `column` count in the whole frame."""
    stack, lines = job.open(recording, laser=True), {}
    for name, size, span in zip(("row", "column"), stack.frame_shape, job.roi, strict=True):
        if (index := options[name]) is not None:
            if index not in (kept := range(size)[span]):
                raise InputError(
                    f"{name} is {index}, but the {name}s in use are {kept[0]} to {kept[-1]}"
                    + f" in steps of {kept.step}" * (kept.step > 1)
                )
            lines[name], options[name] = index, kept.index(index)
    result = dynamics(stack, mask=mask_of(job, mask, stack), checks=True, **options, **job.running)
    return result.recording(**lines)
