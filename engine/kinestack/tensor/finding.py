"""Sets of volumes on disk: a folder, a table of files, or one four-way array with its labels."""

import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from kinestack.classification import tables
from kinestack.classification.options import NO_GROUP
from kinestack.errors import InputError
from kinestack.io import finding
from kinestack.io.formats import npy, npz
from kinestack.io.opening import format_name, locate
from kinestack.io.reader import PinnedFile, listing, reading, require_file, undecided

SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val"} | {
    "validation": "val",
    "test": "test",
    "testing": "test",
}
"""The names that a split goes by."""
_BIDS_SUBJECT = re.compile(r"(?:^|[/_])(sub-[a-zA-Z0-9]+)")
_SUBJECTS = 3
"""With fewer folders, a class cannot be trained, validated and tested on different ones."""


@dataclass(frozen=True)
class VolumeSet:
    """Volumes, as paths or as arrays that are read on demand, and what is known of each."""

    items: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[str] | None = None
    splits: Sequence[str] | None = None
    """``"train"``, ``"val"`` or ``"test"``."""
    groups: Sequence[str] | None = None
    """Volumes of one group, such as a patient's, belong together."""
    source: str = "array"
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.items)

    def take(self, indices: Any) -> Self:
        """The volumes at these positions."""
        fields = ("items", "names", "labels", "splits", "groups")
        known = {name: each for name in fields if (each := getattr(self, name)) is not None}
        parts: dict[str, Any] = {name: [each[i] for i in indices] for name, each in known.items()}
        return replace(self, **parts)

    @property
    def files(self) -> list[Path]:
        """The files that are read, apart from the one that `source` names."""
        return [item for item in self.items if isinstance(item, Path)]


class _Stored(NamedTuple):
    shape: tuple[int, ...]
    load: Callable[[], Any]


def open_set(
    path: str | os.PathLike[str],
    *,
    dataset: str | None = None,
    labels: str | None = None,
    group: str | None = NO_GROUP,
) -> VolumeSet:
    """List the volumes at `path`, with labels, splits and groups where it has them.

    `dataset` and `labels` name arrays in a file that holds several. `group` is as for
    `tables.read_examples`; subjects matter only to a set that is split for a test.
    """
    place = locate(path)
    if place.suffix.lower() in tables.SUFFIXES and not glob.has_magic(place.name):
        found = _from_table(place, group)
    elif group not in (None, NO_GROUP):
        raise InputError(f"--group names a column, but {path} is no table; list the files in one")
    elif format_name(place) in ("npy", "npz", "matlab", "hdf5"):
        require_file(place)
        with reading(place, "a file of arrays", Exception), ExitStack() as files:
            found = _from_arrays(place, _arrays(place, files), dataset, labels)
    else:
        found = _from_folder(place, group)
    return replace(found, source=os.fspath(path))


def _from_table(path: Path, group: str | None) -> VolumeSet:
    table = tables.read_examples(path, (), group, "path")
    splits = None
    if any(row.get("split") for row in table.rows):
        if odd := [row for row in table.rows if row["split"].lower() not in SPLITS]:
            raise InputError(
                f"{path} has the split {odd[0]['split']!r} for {odd[0]['path']}; "
                "use train, val and test"
            )
        splits = [SPLITS[row["split"].lower()] for row in table.rows]
    found = VolumeSet(table.paths, table.names, table.labels, splits, notes=table.notes)
    if table.groups or group is not None:
        return replace(found, groups=table.groups)
    return _with_implied_subjects(found)


def _with_implied_subjects(found: VolumeSet) -> VolumeSet:
    """Return the set grouped by the subjects that its paths state, if they state any."""
    subjects = [match[1] for name in found.names if (match := _BIDS_SUBJECT.search(name))]
    if len(subjects) == len(found):
        return replace(found, groups=subjects)
    if found.labels is None:
        return found
    folders = _subject_folders(found.items, found.labels)
    of_classes = Counter(label for label, _ in set(zip(found.labels, folders, strict=True)))
    if "" in folders or len(set(folders)) == len(found) or min(of_classes.values()) < _SUBJECTS:
        return found
    note = (
        f"The folders {listing(list(dict.fromkeys(folders)))} are taken for subjects; give "
        f"--group {NO_GROUP} if all volumes are independent."
    )
    return replace(found, groups=folders, notes=(*found.notes, note))


def _subject_folders(paths: Sequence[Path], labels: Sequence[str]) -> list[str]:
    """Return each path's first own folder that names neither its split nor its class, or ""."""
    # Links are not followed, since it is the folders of the links that name the subjects.
    parents = [Path(os.path.normpath(path.absolute())).parent.parts for path in paths]
    levels = zip(*parents, strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [
        next((p for p in parts[shared:] if p.lower() not in (*SPLITS, label.lower())), "")
        for parts, label in zip(parents, labels, strict=True)
    ]


def _from_folder(place: Path, group: str | None) -> VolumeSet:
    """Folders above a volume name its split, if they are called so, and then its class."""
    paths = finding.recordings([place])
    if len(paths) == 1:
        return VolumeSet(paths, [paths[0].name])
    top = Path(os.path.commonpath([path.parent for path in paths]))
    parts = [path.relative_to(top).parts for path in paths]
    names, splits = ["/".join(each) for each in parts], None
    if all(len(each) > 1 and each[0].lower() in SPLITS for each in parts):
        splits, parts = [SPLITS[each[0].lower()] for each in parts], [each[1:] for each in parts]
    labels = [each[0] for each in parts] if all(len(each) > 1 for each in parts) else None
    found = VolumeSet(paths, names, labels, splits)
    return _with_implied_subjects(found) if group is None else found


def _from_arrays(
    path: Path, arrays: dict[str, _Stored], dataset: str | None, labels: str | None
) -> VolumeSet:
    sets = [name for name, stored in arrays.items() if len(stored.shape) == 4]
    if dataset is not None and dataset.strip("/") in sets:
        chosen = [dataset.strip("/")]
    elif not sets or (dataset is not None and dataset.strip("/") in arrays):
        return VolumeSet([path], [path.name])
    elif dataset is None and (len(sets) == 1 or all(map(_split_of, sets))):
        chosen = sorted(sets, key=lambda name: ["", "train", "val", "test"].index(_split_of(name)))
    else:
        cause = "several sets" if dataset is None else f"no set {dataset!r}"
        raise undecided(path, cause, [f"{name} {arrays[name].shape}" for name in sets])

    items, names, splits = [], [], []
    known: list[str] | None = []
    for name in chosen:
        volumes = arrays[name].load()
        # MATLAB's H×W×T×N, with each volume turned as a single one is.
        volumes = volumes.transpose(3, 2, 0, 1) if format_name(path) == "matlab" else volumes
        split = _split_of(name) if len(chosen) > 1 else ""
        items += list(volumes)
        names += [f"{name or path.name}[{index}]" for index in range(len(volumes))]
        splits += [split] * len(volumes)
        own = _labels(path, arrays, len(volumes), _split_of(name), labels)
        known = None if own is None or known is None else known + own
    return VolumeSet(items, names, known, splits if len(chosen) > 1 else None)


def _split_of(name: str) -> str:
    parts = name.lower().replace("/", "_").replace(".", "_").split("_")
    return next((SPLITS[part] for part in parts if part in SPLITS), "")


def _labels(
    path: Path, arrays: dict[str, _Stored], count: int, split: str, wanted: str | None
) -> list[str] | None:
    fitting = [
        name
        for name, stored in arrays.items()
        if stored.shape in ((count,), (count, 1), (1, count)) and _split_of(name) == split
    ]
    if wanted is not None:
        named = [name for name in fitting if name == wanted or (split and wanted in name)]
        if len(named) != 1:
            raise InputError(
                f"{path} has no single array {wanted!r} with one label for each of {count} "
                f"volumes; choose from {listing(fitting) or 'none'} (--labels)"
            )
        fitting = named
    if len(fitting) != 1:
        return None
    values = np.ravel(arrays[fitting[0]].load())
    if values.dtype.kind == "f":
        if not (np.isfinite(values) & (values == np.rint(values))).all():
            return None
        values = values.astype(np.int64)
    return [v.decode() if isinstance(v, bytes) else str(v) for v in values.tolist()]


def _arrays(path: Path, files: ExitStack) -> dict[str, _Stored]:
    """Each array's shape, and a call that gives its block, or reads it if it is none."""
    kind = format_name(path)
    if kind == "matlab":
        from kinestack.io.formats import matlab_variables

        found, cut = matlab_variables.variables(path, files)
        if cut:
            raise InputError(f"{path} is truncated; copy or save it again")
        return {name: _Stored(v.shape, partial(_whole, v.load)) for name, v in found.items()}
    if kind == "hdf5":
        from kinestack.io.formats import hdf5

        return {k: _Stored(*stored) for k, stored in hdf5.arrays_in(path, files).items()}
    file = files.enter_context(path.open("rb"))
    if kind == "npy":
        header = npy.read_header(file)
        blocks = {"": (header, partial(header.array, PinnedFile(path)))}
    else:
        blocks = {k: (m.header, partial(m.array, file, path)) for k, m in npz.listed(file)}
    return {
        name: _Stored(header.shape, block)
        for name, (header, block) in blocks.items()
        if not header.dtype.hasobject
    }


def _whole(load: Callable[[], Any]) -> Any:
    array = load()
    return array[(slice(None),) * len(array.shape)]
