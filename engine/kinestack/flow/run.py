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
from kinestack.flow import flo, methods
from kinestack.flow.blocks import Blocks
from kinestack.flow.colours import full_speed, to_colours
from kinestack.flow.motion import Motion, survey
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
    recording: str,
    method: str,
    smoothness: float,
    confidence: str | None,
    blocks: Blocks,
    suffix: str,
    pictures: bool,
) -> Motion:
    """Write the fields, as "h5" or "flo", and perhaps a picture of each."""
    folder = job.output.path(FIELDS if suffix == "h5" else _SERIES + "flo").parent
    if pictures:
        job.output.path(_SERIES + "png")
    stack, context = job.open(recording), job.context()
    source = open_frames(context, stack)
    count, size = source.frame_count - 1, source.shape[1:]
    store = job.enter(_store(folder, suffix, (count, *size, 2), stack.fps))
    motion = survey(
        source, methods.choose(method, smoothness), confidence, blocks, store.__setitem__
    )
    places = np.unique(np.linspace(0, count - 1, _SHOWN).round().astype(int)).tolist()
    shown = {str(place): store[place] for place in places}
    limit = max(map(full_speed, shown.values()))
    if pictures:
        _write_pictures(context, store, count, limit, folder)
    motion = motion.exhibiting(frame=stack[0], fields=shown, colour_limit=limit)
    file = FIELDS if suffix == "h5" else _name(0, "flo")
    return motion.exhibiting(file=file, fps=stack.fps, fps_source=stack.fps_source)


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
