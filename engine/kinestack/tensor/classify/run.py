"""Classifying a set of volumes in files."""

from pathlib import Path
from typing import Any

from kinestack.io.volumes.sets import open_set
from kinestack.job import Job
from kinestack.tensor.classify.recognition import Recognition, recognize


def classify(
    job: Job,
    volumes: str,
    predict: Path | None,
    dataset: str | None,
    labels: str | None,
    **options: Any,
) -> Recognition:
    data = open_set(volumes, dataset=dataset, labels=labels)
    queries = None if predict is None else open_set(predict)
    return recognize(data, queries=queries, **options, **job.running)
