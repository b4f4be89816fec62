"""Training a model of fabrics from a table of clips, and applying it to new clips."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.classification.tables import read_examples
from kinestack.errors import InputError
from kinestack.execution.progress import reporting
from kinestack.io.opening import format_name, locate
from kinestack.io.tables import column_name, number
from kinestack.job import Job
from kinestack.results import Result, load
from kinestack.vibration import signal_files
from kinestack.vibration.analysis import analyze
from kinestack.vibration.fabric.model import (
    FabricModel,
    FabricPrediction,
    check_measurements,
    fit_fabric,
    spectrum_features,
)


def fabric(job: Job, clips: list[str], model: Path | None, **options: Any) -> Result:
    if model is not None:
        return _predict(job, clips, model)
    if len(clips) > 1:
        raise InputError("give one table to train on, or clips and a --model to apply to them")
    return _train(job, clips[0], **options)


def _train(job: Job, table: str, name: str, **options: Any) -> FabricModel:
    """The table has the columns clip, specimen and `name`, and may give each clip's fps."""
    name = column_name(name)
    if format_name(locate(table)) is not None:
        raise InputError(f"{table} is no table; give a CSV file of clips, or predict with --model")
    listed = read_examples(table, [name], "specimen", "clip")
    rows, paths, specimens = listed.rows, listed.paths, listed.groups
    assert specimens is not None
    values = [number(row[name], f"the {name} of {row['clip']}") for row in rows]
    rates = [
        number(row["fps"], f"the fps of {row['clip']}") if row.get("fps") else job.reading.fps
        for row in rows
    ]
    check_measurements(np.array(values), specimens, name)
    job.reads(*paths)
    model = fit_fabric(_features(job, paths, rates), values, specimens, name=name, **options)
    shapes = _sensitive_shapes(job, model, paths, rates)
    return replace(model, source=table).exhibiting(clips=tuple(listed.names), **shapes)


def _sensitive_shapes(
    job: Job, model: FabricModel, paths: Sequence[Path], rates: Sequence[float | None]
) -> dict[str, Any]:
    """Return how the clip of the median specimen moves at the model's sensitive frequencies."""
    index = int(np.argsort(model.true)[len(paths) // 2])
    reading = asdict(job.reading) | {"fps": rates[index]}
    with signal_files.opened(paths[index], **reading) as recording:
        if isinstance(recording, signal_files.Signal):
            return {}
        # The features reach a little past the Nyquist limit of a clip at 29.97 fps.
        at = np.minimum(model.sensitive_frequencies(), 14.9).tolist()
        found = analyze(recording, job.fps, modes=0, at=at, **job.running).to_host()
    return {"shapes": found.shapes, "frame": found.frame, "shown": index}


def _predict(job: Job, clips: Sequence[str], saved: Path) -> FabricPrediction:
    if not isinstance(model := load(saved), FabricModel):
        raise InputError(f"{saved} is not a model of fabrics; give the result.h5 of a training")
    features = _features(job, clips, [job.reading.fps] * len(clips))
    result = FabricPrediction(
        tuple(clips), features, model.predict(features), source=", ".join(clips)
    )
    return result.recording(name=model.parameters["name"]).exhibiting(model=model)


def _features(
    job: Job, paths: Sequence[str | Path], rates: Sequence[float | None]
) -> NDArray[np.float64]:
    features: list[NDArray[np.float64]] = []
    with reporting(job.running["progress"]) as report:
        for path, rate in zip(paths, rates, strict=True):
            report("clips", len(features), len(paths))
            try:
                with signal_files.opened(path, **asdict(job.reading) | {"fps": rate}) as recording:
                    quiet: dict[str, Any] = job.running | {"progress": None}
                    features.append(spectrum_features(recording, job.fps, **quiet))
            except InputError as error:
                raise InputError(error if str(path) in str(error) else f"{path}: {error}") from None
    return np.array(features)
