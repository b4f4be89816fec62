"""Training a network into a folder, with its weights and its checkpoint."""

from collections.abc import Callable
from functools import partial
from typing import Any

import kinestack
from kinestack.execution.sizes import parse_bytes
from kinestack.job import Job
from kinestack.learn.records import Training
from kinestack.learn.verbs import CHECKPOINT
from kinestack.vibration.sound.verbs import WEIGHTS


def microphone(job: Job, **options: Any) -> Training:
    """Its batches are too small to need a budget."""
    running = dict(job.running)
    if (memory := running.pop("memory")) is not None:
        parse_bytes(memory)
    return _train(job, partial(kinestack.learn.train_microphone, **running), **options)


def extension(job: Job, speech: list[str], **options: Any) -> Training:
    return _train(job, partial(kinestack.learn.train_extension, speech, **job.running), **options)


def _train(job: Job, train: Callable[..., Any], resume: bool, **options: Any) -> Training:
    # The checkpoint is not staged, since it must outlive a run that fails.
    folder = job.output.folder
    weights = job.output.path(WEIGHTS)
    model = train(checkpoint=folder / CHECKPOINT, restart=not resume, **options)
    model.save(weights)
    training: Training = model.training
    return training.exhibiting(weights=str(folder / WEIGHTS))
