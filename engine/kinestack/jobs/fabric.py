"""Training a model of fabrics from a table of clips, and applying it to new clips."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import results, vibration
from kinestack.errors import InputError
from kinestack.execution.context import reporting
from kinestack.files import expanded
from kinestack.io.opening import format_name, locate
from kinestack.io.tables import number, read_table
from kinestack.io.time_axis import Fps
from kinestack.jobs.folder import Output, result_file
from kinestack.jobs.setting import Reading, Running, Summary, write_page
from kinestack.report import materials
from kinestack.vibration import recordings
from kinestack.vibration.fabric import FabricPrediction, check_measurements

FILES = "validation.png", "predictions.csv", "sensitivity.csv"


def train(
    table: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    name: str = "stiffness",
    fps: Fps = None,
    **options: Any,
) -> Summary:
    """The table has the columns clip, specimen and `name`, and may give each clip's fps."""
    name = "_".join(name.lower().split())
    if format_name(locate(table)) is not None:
        raise InputError(f"{table} is no table; give a CSV file of clips, or predict with --model")
    rows = read_table(table, ("clip", "specimen", name))
    clips = [row["clip"] for row in rows]
    if twice := [clip for clip in clips if clips.count(clip) > 1]:
        raise InputError(f"{table} lists {twice[0]} twice, which would flatter the model; drop one")
    values = [number(row[name], f"the {name} of {row['clip']}") for row in rows]
    rates = [
        number(row["fps"], f"the fps of {row['clip']}") if row.get("fps") else reading.fps
        for row in rows
    ]
    paths = [expanded(table).parent / clip.replace("\\", "/") for clip in clips]
    specimens = [row["specimen"].casefold() for row in rows]
    check_measurements(np.array(values), specimens, name)
    with output.staged(FILES, [table, *paths]) as folder:
        features = _features(paths, [replace(reading, fps=rate) for rate in rates], running, fps)
        model = vibration.fit_fabric(features, values, specimens, name=name, **options)
        model = replace(model, source=str(table))
        found = {"correlation": model.correlation, "typical_factor": model.typical_factor}
        found |= {"components": model.components, "clips": len(clips)}
        return write_page(materials.model_page(model, clips), folder, found)


def predict(
    clips: Sequence[str],
    saved: Path,
    output: Output,
    reading: Reading,
    running: Running,
    fps: Fps = None,
) -> Summary:
    saved = result_file(saved)
    model = results.load(saved)
    if not isinstance(model, vibration.FabricModel):
        raise InputError(f"{saved} is not a model of fabrics; give the result.h5 of a training")
    with output.staged(FILES, [saved, *clips]) as folder:
        features = _features(clips, [reading] * len(clips), running, fps)
        parameters = {"model": str(saved), "name": model.parameters["name"]}
        result = FabricPrediction(
            tuple(clips),
            features,
            model.predict(features),
            parameters=parameters,
            source=", ".join(clips),
        )
        found = {"predictions": dict(zip(clips, result.values.tolist(), strict=True))}
        return write_page(materials.prediction_page(result, model), folder, found)


def _features(
    paths: Sequence[str | Path], readings: Sequence[Reading], running: Running, fps: Fps
) -> NDArray[np.float64]:
    features: list[NDArray[np.float64]] = []
    with reporting(running.progress) as report:
        for path, reading in zip(paths, readings, strict=True):
            report("clips", len(features), len(paths))
            try:
                with recordings.opened(path, **asdict(reading)) as recording:
                    options: dict[str, Any] = {"device": running.device, "memory": running.memory}
                    features.append(vibration.spectrum_features(recording, fps, **options))
            except InputError as error:
                raise InputError(error if str(path) in str(error) else f"{path}: {error}") from None
    return np.array(features)
