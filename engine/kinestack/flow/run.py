"""The optical flow of a recording, from file to files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kinestack import execution
from kinestack.backend import host
from kinestack.execution.threads import in_order
from kinestack.flow import flo, methods, table
from kinestack.flow.blocks import Blocks
from kinestack.flow.cells import Cells, lattice
from kinestack.flow.colours import full_speed, to_colours
from kinestack.flow.motion import Motion, survey
from kinestack.flow.pairs import screened_pairs
from kinestack.flow.streaming import open_frames
from kinestack.job import Job
from kinestack.results.file import new_hdf5

FIELDS = "flow.h5"
_SERIES = "flow_[0-9][0-9][0-9][0-9][0-9]*."
_SHOWN = 3


class _FloFiles:
    """A ``.flo`` file for each field, written and read as an HDF5 dataset is."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __setitem__(self, fields: slice, values: NDArray[Any]) -> None:
        for index, field in enumerate(values, fields.start):
            (self.folder / _name(index, "flo")).write_bytes(flo.encode(field))

    def __getitem__(self, index: int) -> NDArray[np.float32]:
        return flo.read_flo(self.folder / _name(index, "flo"))


def flow(
    job: Job,
    recording: str | list[str],
    method: str,
    smoothness: float,
    pairs: bool,
    mask: Any,
    interval: float | None,
    grid: int | None,
    confidence: str | None,
    blocks: Blocks,
    suffix: str,
    pictures: bool,
    screen: bool,
) -> Motion:
    """Write the fields, as "h5" or "flo", their tables, and perhaps a picture of each."""
    folder = job.output.path(FIELDS if suffix == "h5" else _SERIES + "flo").parent
    if pictures:
        job.output.path(_SERIES + "png")
    chosen = methods.choose(method, smoothness)
    if grid is not None:
        table.require_complete(chosen)
    is_one = isinstance(recording, list) and len(recording) == 1
    stack, context = job.open(recording[0] if is_one else recording), job.context()
    if mask is not None:
        from kinestack.speckle.inputs import mask_of

        mask = mask_of(job, mask, stack)
    # The fields are written as they come, so the frames are judged beforehand.
    frames, _ = screened_pairs(open_frames(context, stack), pairs, mask, screen, lambda _: None)
    count, fps = frames.count, frames.source.time_axis.fps
    # A pair's two frames are as a rule much closer in time than the frame rate says.
    if interval is None and fps and not pairs:
        interval = 1 / fps
    cells = lattice(frames.size, grid) if chosen.is_complete else None
    lists_each = pairs or count == 1 or grid is not None
    each = _table(job, "vectors.csv", cells, interval) if cells and lists_each else None
    means = _table(job, "mean_vectors.csv", cells, interval) if cells and count > 1 else None
    store = job.enter(_store(folder, suffix, (count, *frames.size, 2), fps))

    def keep(fields: slice, vectors: NDArray[Any], nodes: NDArray[Any] | None) -> None:
        store[fields] = vectors
        if each is not None and nodes is not None:
            each.write(fields.start, nodes)

    motion, nodes = survey(frames, chosen, confidence, blocks, cells, keep)
    if means is not None and nodes is not None:
        means.write(None, nodes)
    job.notes += frames.notes
    motion = motion.recording(interval=interval)
    places = np.unique(np.linspace(0, count - 1, _SHOWN).round().astype(int)).tolist()
    shown = {str(place): store[place] for place in places}
    limit = max(map(full_speed, shown.values()))
    if pictures:
        _write_pictures(context, store, count, limit, folder)
    motion = motion.exhibiting(frame=stack[0], fields=shown, colour_limit=limit)
    file = FIELDS if suffix == "h5" else _name(0, "flo")
    return motion.exhibiting(file=file, fps=fps, fps_source=stack.fps_source)


def _table(job: Job, name: str, cells: Cells, interval: float | None) -> table.TableWriter:
    file = job.enter(job.output.path(name).open("w", encoding="utf-8"))
    size = job.settings["pixel_size"]
    sizes = None if size is None else [size * (span.step or 1) for span in job.roi]
    return table.TableWriter(file, cells.centres[1], cells.centres[0], sizes, interval)


def _name(index: int, suffix: str) -> str:
    return f"flow_{index:05d}.{suffix}"


@contextmanager
def _store(folder: Path, suffix: str, shape: tuple[int, ...], fps: float | None) -> Iterator[Any]:
    if suffix == "flo":
        yield _FloFiles(folder)
        return
    with new_hdf5(folder / FIELDS) as file:
        dataset = file.create_dataset("flow", shape, np.float32)
        dataset.attrs["units"] = "pixels a frame: right, down"
        if fps:
            dataset.attrs["fps"] = fps
        yield dataset


def _write_pictures(
    context: execution.Context, store: Any, count: int, limit: float, folder: Path
) -> None:
    def write(index: int) -> int:
        picture = Image.fromarray(to_colours(store[index], limit))
        picture.save(folder / _name(index, "png"), compress_level=1)
        return index

    for index in in_order(write, range(count), host.cores()):
        context.report("pictures", index + 1, count)
