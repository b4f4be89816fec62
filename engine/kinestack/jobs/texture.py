"""Dynamic texture recognition, from clips in files to a model or to their labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kinestack import execution
from kinestack.errors import InputError
from kinestack.flow import FEATURES
from kinestack.flow.blocks import Blocks
from kinestack.jobs import clips as finding
from kinestack.jobs.folder import RESULT, Output, result_file
from kinestack.jobs.setting import Reading, Running, Summary, origin
from kinestack.report import texture as report
from kinestack.results import load
from kinestack.texture import Classifications, Classifier
from kinestack.texture.clips import Variant, describe
from kinestack.texture.training import study


def learn(
    path: Path,
    output: Output,
    reading: Reading,
    running: Running,
    ways: Sequence[Variant],
    features: Sequence[str] = FEATURES,
    leave_out: str = "group",
) -> Summary:
    """Evaluate each way to describe the labelled clips, and save the best as the model."""
    examples = finding.labelled(path, output.folder)
    with output.staged(report.EVALUATION_FILES, [path, *examples.clips]) as folder:
        with execution.running(**running.keywords) as context:
            models = study(context, examples, ways, features, leave_out, reading.open)
        best = max(models, key=lambda m: (m.evaluation.accuracy, m.evaluation.block_accuracy))
        notes = best.notes
        if len(models) > 1:
            notes += (
                f"The model is the best of {len(models)} on these same clips, so its score is "
                "on the hopeful side.",
            )
        parameters = reading.as_json() | best.parameters
        model = replace(best, source=str(path), parameters=parameters, notes=notes)
        model.save(folder / RESULT)
        score = model.evaluation
        facts = {
            "clips": f"{len(model.clips)} in {len(model.classes)} classes"
            + (f", and {len(model.skipped)} unreadable" if model.skipped else ""),
            "features": report.caption(model.variant()),
            "recognised": f"{score.confusion.trace()} of {len(model.clips)} ({score.accuracy:.1%})",
        }
        if len(model.values) > len(model.clips):
            facts["blocks"] = f"{score.block_accuracy:.1%} of {len(model.values):,} recognised"
        report.evaluation_page(model, models, facts).write(folder)

    for name, row in zip(model.classes, score.confusion, strict=True):
        found = (f"{n} as {other}" for n, other in zip(row, model.classes, strict=True) if n)
        facts[f"class {name}"] = ", ".join(found)
    values = {
        **origin(model),
        **model.variant()._asdict(),
        "classes": model.classes,
        "accuracy": score.accuracy,
        "block_accuracy": score.block_accuracy,
        "confusion": score.confusion.tolist(),
        "skipped": {row[0]: row[1] for row in model.skipped},
        "comparison": [m.variant()._asdict() | {"accuracy": m.evaluation.accuracy} for m in models],
    }
    return Summary(facts, values, notes)


def recognise(
    paths: Sequence[Path],
    saved: Path,
    output: Output,
    reading: Reading,
    running: Running,
    blocks: Blocks = None,
) -> Summary:
    """Classify clips, block by block, with the model in a file or in an output folder."""
    saved = result_file(saved)
    if not isinstance(model := load(saved), Classifier):
        raise InputError(f"{saved} is no model; give the result of kinestack texture on labels")
    ways, clips = model.variants(blocks), finding.unlabelled(paths, output.folder)
    way, names = ways[-1], [str(clip) for clip in clips]
    with output.staged(report.LABEL_FILES, [saved, *paths, *clips]) as folder:
        with execution.running(**running.keywords) as context:
            described = describe(context, clips, names, ways, reading.open)
        found = [model.assign(*map(each.__getitem__, ways)) for each in described.features.values()]
        notes = described.notes
        if len(ways) > 1:
            notes.append(
                "The model knows blocks of another size. The clips' labels come from those, but "
                "the maps can mislead: train with these --blocks for sound ones."
            )
        cut = [name for name in ("frames", "roi", "channel") if name in model.parameters]
        if differing := [n for n in cut if model.parameters[n] != reading.as_json().get(n)]:
            notes.append(f"The model was trained with another --{' and --'.join(differing)}.")
        result = Classifications(
            {str(number): one for number, one in enumerate(found, 1)},
            parameters=reading.as_json() | way._asdict() | {"model": str(saved)},
            source=", ".join(map(str, paths[:3])) + (" and more" if len(paths) > 3 else ""),
            device=found[0].device,
        )
        result.save(folder / RESULT)
        frames = []
        for one in found[: report.MOST_MAPS] if max(c.label_map.size for c in found) > 1 else []:
            with reading.open(one.source) as stack:
                frames.append(stack[len(stack) // 2])
        facts = {"clips": str(len(found)), "features": report.caption(way)}
        report.label_page(result, frames, described.skipped, facts, notes).write(folder)
    labels = {one.source: one.label for one in found}
    width = max(map(len, labels.values()))
    shown = {f"clip {k}": f"{c.label:<{width}}  {c.source}" for k, c in result.clips.items()}
    values = origin(result) | {"labels": labels, "skipped": dict(described.skipped)}
    return Summary(facts | shown, values, tuple(notes))
