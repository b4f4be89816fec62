"""Dynamic texture recognition, from clips in files to a model or to their labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kinestack.errors import InputError
from kinestack.flow.blocks import Blocks
from kinestack.flow.statistics import FEATURES
from kinestack.io.opening import open_with
from kinestack.job import Job
from kinestack.results import Result, load
from kinestack.texture import finding
from kinestack.texture.clips import Variant, describe
from kinestack.texture.model import Classifications, Classifier
from kinestack.texture.training import Protocol, study, variants

_MOST_MAPS = 12


def texture(job: Job, clips: list[str], model: Path | None, blocks: Any, **options: Any) -> Result:
    resample, screen = options["resample"], options["screen"]
    if model is not None:
        paths = list(map(Path, clips))
        return _recognise(job, paths, model, blocks and blocks[0], resample, screen)
    if len(clips) > 1:
        raise InputError("give one folder or table of labelled clips, or classify with --model")
    ways = variants(options["method"], options["confidence"], blocks or [None])
    features = [name.strip().lower() for name in options["features"] or FEATURES]
    protocol = Protocol(features, options["classifier"], resample, options["leave_out"], screen)
    return _learn(job, Path(clips[0]), ways, protocol, options["group"])


def _learn(
    job: Job,
    path: Path,
    ways: Sequence[Variant],
    protocol: Protocol,
    group: str | None,
) -> Classifier:
    """Evaluate each way to describe the labelled clips, and return the best as the model."""
    examples, opener = finding.labelled(path, group), partial(open_with, options=job.reading)
    job.reads(*examples.clips)
    models = study(job.context(), examples, ways, protocol, opener)
    best = max(models, key=lambda m: (m.evaluation.accuracy, m.evaluation.block_accuracy))
    notes = best.notes
    if len(models) > 1:
        notes += (
            f"The model is the best of {len(models)} on these same clips, so its score is "
            "on the hopeful side.",
        )
    parameters = job.reading.as_json() | best.parameters
    model = replace(best, source=str(path), parameters=parameters, notes=notes)
    return model.exhibiting(comparison=tuple(other.scores() for other in models))


def _recognise(
    job: Job, paths: Sequence[Path], saved: Path, blocks: Blocks, resample: bool, screen: bool
) -> Classifications:
    """Classify clips, block by block."""
    if not isinstance(model := load(saved), Classifier):
        raise InputError(f"{saved} is no model; give the result of kinestack texture on labels")
    ways, clips = model.variants(blocks), finding.unlabelled(paths)
    job.reads(*clips)
    opener, reading = partial(open_with, options=job.reading), job.reading.as_json()
    framing = model.framing if resample else None
    described = describe(job.context(), clips, list(map(str, clips)), ways, framing, screen, opener)
    found = [model.assign(*map(each.__getitem__, ways)) for each in described.features.values()]
    job.notes += described.notes
    if len(ways) > 1:
        job.notes.append(
            "The model knows blocks of another size. The clips' labels come from those, but "
            "the maps can mislead: train with these --blocks for sound ones."
        )
    cut = [name for name in ("frames", "roi", "channel") if name in model.parameters]
    if differing := [name for name in cut if model.parameters[name] != reading.get(name)]:
        job.notes.append(f"The model was trained with another --{' and --'.join(differing)}.")
    frames = []
    for one in found[:_MOST_MAPS] if max(c.label_map.size for c in found) > 1 else []:
        with opener(one.source) as stack:
            frames.append(stack[len(stack) // 2])
    return Classifications(
        {str(number): one for number, one in enumerate(found, 1)},
        parameters=reading | ways[-1]._asdict(),
        source=", ".join(map(str, paths[:3])) + (" and more" if len(paths) > 3 else ""),
        device=found[0].device,
        exhibits={"frames": frames, "skipped": tuple(described.skipped)},
    )
