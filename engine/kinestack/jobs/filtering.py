"""A stack filtered to some of its principal components, from file to file."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import execution, io
from kinestack.errors import InputError, positive
from kinestack.jobs.folder import RESULT, Output
from kinestack.jobs.setting import Reading, Running, Summary, mask_file, origin
from kinestack.pca.model import decompose, mask_name
from kinestack.pca.moments import check_size
from kinestack.pca.pixels import select
from kinestack.report import filtering
from kinestack.report.components import recording_facts
from kinestack.speckle import time_scales
from kinestack.speckle.classes.eigenvalue_errors import eigenvalue_errors
from kinestack.speckle.classes.limits import DEFAULT_Z, Classes, classify, given_limits
from kinestack.speckle.classes.outliers import exclude_outlier_pixels

FORMATS = ("h5", "npy", "tif")
FILES = (
    *(f"filtered.{suffix}" for suffix in (*FORMATS, "png")),
    *("mask.png", "weights.png", "eigenvectors.png", "components.csv"),
)


def filter_stack(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    keep: str = "2-",
    *,
    classes: Classes = "auto",
    z: float = DEFAULT_Z,
    mask: str | Path | None = "auto",
    restore_means: bool = False,
    suffix: str = "h5",
    client: execution.Client = None,
) -> Summary:
    """Write the stack filtered to `keep`, such as ``"2-30,35"`` (from PC1) or ``"P3"``."""
    output.style.require_known(())
    with (
        output.staged(FILES, [path, *reading.files, *mask_file(mask).values()]) as folder,
        reading.open(path) as stack,
        execution.running(**running.keywords, client=client) as context,
    ):
        source = execution.Source(context, stack, least_frames=2)
        check_size(source)
        count, rate, first = source.frame_count, source.time_axis, stack[0]
        parts = [_part(text, count) for text in keep.split(",")]
        limits = given_limits(classes, count, rate.fps and rate.fps / rate.pace)

        used = reading.mask(mask, stack)
        pixels = select(used, source)
        model = decompose(source, pixels, mask_name(used))
        recorded: dict[str, Any] = {"keep": keep, "restore_means": restore_means}
        named: dict[str, range] = {}
        if wanted := [part for part in parts if isinstance(part, str)]:
            if limits is None:
                pixels, model = exclude_outlier_pixels(source, pixels, model)
            errors = eigenvalue_errors(source, pixels, model)[0]
            named, empty = classify(model.eigenvalues, errors, limits, positive("z", z))
            if all(part in empty for part in parts):
                raise InputError(empty[wanted[0]])
            recorded |= {"classes": "auto" if limits is None else list(limits), "z": z}
        kept = np.unique([r for part in parts for r in named.get(str(part), part)]).astype(np.intp)

        target = folder / f"filtered.{suffix}"
        dtype = np.promote_types(source.dtype, np.float32)
        with io.write_stack(target, stack.shape, dtype, fps=stack.time_axis) as out:
            model.project(source, kept, out, restore_means=restore_means)
        with io.open(target) as written:
            frames = first, written[0]

        recorded |= {"kept": _describe(kept), **mask_file(mask)}
        model = replace(model.to_host(), parameters=model.parameters | recorded)
        model.save(folder / RESULT)
        weight = float(model.weights[kept].sum())
        times = time_scales.time_scales(context, model, range(0), rate, None)
        notes = stack.notes + pixels.notes
        facts = recording_facts(model, times) | {
            "kept": f"PC{recorded['kept']}, with {weight:.2%} of the variance",
            "filtered stack": f"{target.name}, {dtype}, frame means "
            + ("put back" if restore_means else "taken off"),
        }
        filtering.page(model, times, kept, frames, facts, notes).write(folder)
    values = origin(model) | {"frames": count, "weight": weight}
    values |= {"fps": times.fps, "fps_source": times.fps_source}
    if named:
        values["limits"] = [named["P1"].stop, named["P2"].stop]
    return Summary(facts, values | {"kept": (kept + 1).tolist(), "file": target.name}, notes)


def _part(text: str, count: int) -> range | str:
    """The name of a class, or the ranks from 0 that a span of components from 1 stands for."""
    text = text.strip().upper()
    if text in ("P1", "P2", "P3"):
        return text
    match = re.fullmatch(r"(?:PC)?(\d+)(\s*[-–]\s*(?:PC)?(\d*))?", text)
    if match is None:
        raise InputError(f"cannot keep {text!r}; give components such as 1-30,35 or 69-, or P3")
    first, last = int(match[1]), int(match[3] or count) if match[2] else int(match[1])
    if not 1 <= first <= last <= count:
        raise InputError(f"cannot keep {text}: the components run upwards from 1 to {count}")
    return range(first - 1, last)


def _describe(ranks: NDArray[np.intp]) -> str:
    runs = np.split(ranks + 1, np.flatnonzero(np.diff(ranks) > 1) + 1)
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
