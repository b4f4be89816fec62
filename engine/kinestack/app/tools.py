"""Describing a recording, and copying it to another format."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from kinestack import io
from kinestack.errors import InputError
from kinestack.execution import staging
from kinestack.execution.sizes import format_bytes
from kinestack.files import refuse_existing
from kinestack.io import finding
from kinestack.io.opening import locate, open_with
from kinestack.io.options import Options
from kinestack.io.writing import writer_for
from kinestack.job import Job
from kinestack.verbs import Summary


class _Looking(Options):
    keeps_frames = False


def info(job: Job, recording: str) -> Summary:
    """Say what `kinestack.open` makes of a recording."""
    return _summary(job.enter(open_with(recording, _Looking(**asdict(job.reading)))))


def convert(job: Job, recording: str, out: Path) -> Summary:
    """Copy the selected frames and their rate to a new file, within the budget."""
    final, overwrite = locate(out), job.settings["overwrite"]
    writer_for(final)
    inputs = [locate(p) for p in (recording, job.settings["dark"], job.settings["flat"]) if p]
    read = {file.resolve() for given in inputs for file in (given, *finding.all_files(given))}
    if not read.isdisjoint((final.resolve(), *final.resolve().parents)) or any(
        file.is_relative_to(final.resolve()) for file in read
    ):
        raise InputError(f"{out} would replace the input or lie in it; choose another name (-o)")
    refuse_existing(final, overwrite)
    stack, context = job.open(recording), job.context()
    # A video's rate that the user has accepted needs no accepting again.
    axis = stack.time_axis.at_rate(stack.time_axis.capture_fps if job.fps else None)
    kept: dict[str, Any] = {"fps": axis, "black_level": stack.remaining_black_level}
    with io.write_stack(final, stack.shape, stack.dtype, **kept, overwrite=overwrite) as file:
        staging.copy_blocks(
            context, stack, file, lambda done: context.report("copying", done, len(stack))
        )
    found, written = _summary(stack), {"written": str(out)}
    return Summary(found.facts | written, found.values | written, found.notes)


def _summary(stack: io.Stack) -> Summary:
    frames, height, width = stack.shape
    facts = {
        "shape": f"{frames} frames of {height}×{width} (rows × columns)",
        "type": f"{stack.dtype}, {format_bytes(stack.nbytes)} in all",
        "frame rate": "not known; give it with --fps",
    }
    if stack.fps is not None:
        facts["frame rate"] = f"{stack.fps:.6g} fps ({stack.fps_source})"
        facts["duration"] = f"{stack.time_axis.span / stack.fps:.4g} s"
    if stack.black_level:
        facts["black level"] = f"{stack.black_level:g}"
    values: dict[str, Any] = {
        "source": stack.source,
        "shape": list(stack.shape),
        "dtype": str(stack.dtype),
        "bytes": stack.nbytes,
        "fps": stack.fps,
        "fps_source": stack.fps_source,
        "black_level": stack.black_level,
    }
    return Summary(facts, values, stack.notes)
