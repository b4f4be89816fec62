"""Searching a set of volumes in files, or its saved index."""

from pathlib import Path
from typing import Any

import h5py

from kinestack.errors import InputError
from kinestack.io.opening import format_name, locate
from kinestack.job import Job
from kinestack.results import load
from kinestack.tensor.convention import headers
from kinestack.tensor.finding import open_set
from kinestack.tensor.search import page
from kinestack.tensor.search.retrieval import Index, Neighbours, build_index
from kinestack.tensor.verbs import INDEX, METHOD, OF_SETS
from kinestack.verbs import changed


def search(job: Job, query: str, within: Path, k: int, **options: Any) -> Neighbours:
    """Search a saved index, or index the set `within` first and save that too."""
    asked, file = open_set(query), locate(within)
    headers(asked)  # A bad query is refused before the index is built.
    if not _is_result(file):
        path, file = job.output.path(INDEX), job.output.folder / INDEX
        data = open_set(within, dataset=options.pop("dataset"), labels=options.pop("labels"))
        index = build_index(data, **options, **job.running)
        index.save(path)
    elif given := changed((METHOD, *OF_SETS), options):
        raise InputError(
            f"--{min(given)} is for making an index, but {within} is one; leave it out"
        )
    elif not isinstance(index := load(file), Index):
        raise InputError(f"{file} is not an index; give the {INDEX} that a search wrote")
    found = index.search(asked, k, **job.running)
    return found.exhibiting(index=str(file), **page.exhibits(job.context(), index, found, asked))


def _is_result(file: Path) -> bool:
    if format_name(file) != "hdf5" or not h5py.is_hdf5(file):
        return False
    with h5py.File(file, "r") as opened:
        return "kinestack_format" in opened.attrs
