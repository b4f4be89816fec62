"""The optical flow of a recording, from file to files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kinestack import execution
from kinestack.backend import host
from kinestack.errors import InputError
from kinestack.execution.threads import in_order
from kinestack.files import expanded
from kinestack.flow import flo, methods
from kinestack.flow.blocks import Blocks, block_size
from kinestack.flow.colours import full_speed, to_colours
from kinestack.flow.motion import survey
from kinestack.flow.products import check_confidence
from kinestack.flow.streaming import open_frames
from kinestack.jobs.folder import RESULT, Output
from kinestack.jobs.setting import Reading, Running, Summary, origin
from kinestack.report import flow as report
from kinestack.results.file import new_hdf5

FIELDS = "flow.h5"
_NUMBERED = re.compile(r"flow_\d{5,}\.(flo|png)")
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


def estimate_flow(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    *,
    method: str = "dis",
    smoothness: float = 1.0,
    confidence: str | None = None,
    blocks: Blocks = None,
    suffix: str = "h5",
    pictures: bool = False,
) -> Summary:
    """Write the fields, as "h5" or "flo", with their maps, features and pictures."""
    chosen, blocks = methods.choose(method, smoothness), block_size(blocks)
    check_confidence(confidence)
    if suffix not in ("h5", "flo"):
        raise InputError(f"suffix is {suffix!r}; give h5 or flo")
    with reading.open(path) as stack, execution.running(**running.keywords) as context:
        source = open_frames(context, stack)
        count, size = source.frame_count - 1, source.shape[1:]
        kinds = ["flo"] * (suffix == "flo") + ["png"] * pictures
        numbered = {_name(index, kind) for index in range(count) for kind in kinds}
        # Those of an earlier, longer run must not pass for the end of this one.
        home = expanded(output.folder)
        earlier = {file.name for file in home.glob("flow_*") if _NUMBERED.fullmatch(file.name)}
        old_fields = sorted(name for name in earlier if name.endswith(".flo"))
        notes = stack.notes
        if output.keeps_data and ((home / FIELDS).exists() if suffix == "flo" else old_fields):
            kept = FIELDS if suffix == "flo" else "the .flo files"
            notes += (f"An earlier run wrote {kept} in this folder, which this run did not touch.",)
        with (
            output.staged([FIELDS, *report.FILES, *sorted(numbered | earlier)], [path]) as folder,
            _store(folder, suffix, (count, *size, 2), stack.fps) as store,
        ):
            first = stack[0]
            motion = survey(source, chosen, confidence, blocks, store.__setitem__)
            places = np.unique(np.linspace(0, count - 1, _SHOWN).round().astype(int)).tolist()
            shown = {place: store[place] for place in places}
            limit = max(map(full_speed, shown.values()))
            if pictures:
                _write_pictures(context, store, count, limit, folder)
            motion.save(folder / RESULT)
            speed = float(motion.speeds.mean())
            per_second = f", {speed * stack.fps:.3g} a second" if stack.fps else ""
            file = FIELDS if suffix == "h5" else _name(0, "flo")
            facts = {
                "fields": f"{count} of {size[0]}×{size[1]} pixels, by {method}",
                "mean speed": f"{speed:.3g} pixels a frame{per_second}",
                "flow": file + " onwards" * (suffix == "flo"),
            }
            report.page(motion, first, shown, limit, facts, notes).write(folder)
    # The series is one piece of data, which is replaced as a whole, as the HDF5 file is.
    for name in old_fields if suffix == "flo" else ():
        if name not in numbered:
            (home / name).unlink(missing_ok=True)
    values = origin(motion) | {"method": method, "fields": count}
    values |= {"fps": stack.fps, "fps_source": stack.fps_source, "file": file}
    return Summary(facts, values | {"mean_speed": speed, "colour_limit": limit}, notes)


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
