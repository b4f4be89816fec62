"""Classifying a set of volumes in files."""

from pathlib import Path
from typing import Any

from kinestack.job import Job
from kinestack.tensor.classify.recognition import Recognition, recognize
from kinestack.tensor.finding import open_set


def classify(
    job: Job,
    volumes: str,
    predict: Path | None,
    dataset: str | None,
    labels: str | None,
    group: str | None,
    **options: Any,
) -> Recognition:
    data = open_set(volumes, dataset=dataset, labels=labels, group=group)
    queries = None if predict is None else open_set(predict)
    return recognize(data, queries=queries, **options, **job.running)
