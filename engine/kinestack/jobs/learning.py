"""Training a network into a folder, with its weights, its checkpoint and a report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kinestack import learn
from kinestack.errors import InputError
from kinestack.execution.context import parse_bytes
from kinestack.files import expanded
from kinestack.jobs.folder import Output
from kinestack.jobs.setting import Running, Summary, write_page
from kinestack.learn.records import CHECKPOINT, WEIGHTS
from kinestack.report import training as report


def train_microphone(output: Output, running: Running, **options: Any) -> Summary:
    """Run `kinestack.learn.train_microphone`. Its batches are too small to need a budget."""
    if running.memory is not None:
        parse_bytes(running.memory)
    train = partial(learn.train_microphone, device=running.device, progress=running.progress)
    return _train(train, [], output, **options)


def train_extension(
    speech: Sequence[Path], output: Output, running: Running, **options: Any
) -> Summary:
    """Run `kinestack.learn.train_extension` on files and folders."""
    if expanded(output.folder).resolve() in (expanded(path).resolve() for path in speech):
        raise InputError(f"{output.folder} holds the speech; choose another folder (-o)")
    train = partial(learn.train_extension, speech, **running.keywords)
    return _train(train, speech, output, **options)


def _train(
    train: Callable[..., Any],
    inputs: Sequence[Path],
    output: Output,
    resume: bool = False,
    **options: Any,
) -> Summary:
    # The checkpoint is not staged, since it must outlive a run that fails.
    checkpoint = expanded(output.folder) / CHECKPOINT
    if checkpoint.exists():
        if not (resume or output.overwrite):
            raise InputError(
                f"{output.folder} holds an earlier training; go on from it with --resume, start "
                "anew with --overwrite, or choose another folder (-o)"
            )
        output = replace(output, overwrite=True)
    with output.staged((WEIGHTS, *report.FILES), inputs) as folder:
        model = train(checkpoint=checkpoint, restart=not resume, **options)
        model.save(folder / WEIGHTS)
        training, weights = model.training, str(output.folder / WEIGHTS)
        values = {name: getattr(training, name) for name in ("network", "seconds")}
        values |= training.parameters | {"scores": training.scores, "weights": weights}
        values["skipped"] = dict(training.skipped)
        summary = write_page(report.page(training), folder, values)
    return replace(summary, facts=summary.facts | {"weights": weights})
