"""Classifying a set of volumes in files."""

from pathlib import Path
from typing import Any

from kinestack.errors import InputError
from kinestack.job import Job
from kinestack.results import Result, load
from kinestack.tensor.classify.recognition import Recognition, recognize
from kinestack.tensor.finding import open_set


def classify(
    job: Job,
    volumes: str,
    model: Path | None,
    predict: Path | None,
    dataset: str | None,
    labels: str | None,
    group: str | None,
    **options: Any,
) -> Result:
    if model is not None:
        if not isinstance(saved := load(model), Recognition):
            raise InputError(f"{model} is no model; give the result of tensor classify on labels")
        return saved.predict(open_set(volumes, dataset=dataset), **job.running)
    data = open_set(volumes, dataset=dataset, labels=labels, group=group)
    queries = None if predict is None else open_set(predict)
    return recognize(data, queries=queries, **options, **job.running)
