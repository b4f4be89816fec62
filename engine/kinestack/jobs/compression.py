"""A volume compressed to a core and its factors, and expanded again, from file to file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from kinestack import execution, io
from kinestack.errors import InputError
from kinestack.execution.sizes import format_bytes
from kinestack.io import finding
from kinestack.io.opening import format_name, locate
from kinestack.io.volumes.geometry import Geometry, geometry_of
from kinestack.jobs.folder import RESULT, Output, result_file
from kinestack.jobs.setting import Reading, Running, Summary, origin
from kinestack.results import load
from kinestack.tensor import tucker
from kinestack.tensor.checks import Ranks
from kinestack.tensor.modes import words
from kinestack.tensor.tucker import Tucker
from kinestack.tensor.volume import Volume, checked_source, working_type

DEFAULT_ERROR = 0.01
FILES = (
    *(f"slices_{axis}.png" for axis in range(3)),
    *("energy.png", "energy.csv", "errors.png", "errors.csv"),
)


def compress(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    ranks: Ranks | None = None,
    error: float | None = None,
    method: str = "hosvd",
) -> Summary:
    """Write the decomposition as the result. Its error is that of what `expand` gives."""
    from kinestack.report import compression

    error = DEFAULT_ERROR if ranks is None and error is None else error
    tucker.check_request(ranks, error, method)
    with (
        output.staged(FILES, [path]) as folder,
        reading.open(path) as stack,
        execution.running(**running.keywords) as context,
    ):
        source = checked_source(context, stack)
        result = tucker.of_source(
            source, ranks, error, method, stack.dtype, True, geometry_of(stack)
        )
        result.save(folder / RESULT)

        real = working_type(result.core.dtype)
        core = Volume(execution.Source(context, result.core), real)
        volume = Volume(source, real)
        _, squares, peaks = volume.errors(core, result.factors, stack.dtype)
        middle = [size // 2 for size in stack.shape]
        before = volume.cuts(middle)
        after = [
            result.reconstruct(
                (*[slice(None)] * axis, index), dtype=stack.dtype, **running.keywords
            )
            for axis, index in enumerate(middle)
        ]
        size, notes = (folder / RESULT).stat().st_size, stack.notes
        on_disk = sum(file.stat().st_size for file in finding.all_files(locate(path)))
        whole = not stack.selection.keys() & {"frames", "roi"}
        if size >= (least := min(stack.nbytes, on_disk) if whole else stack.nbytes):
            where = "of voxels" if least == stack.nbytes else "on disk"
            notes += (
                f"The compressed file is no smaller than the input ({format_bytes(least)} "
                f"{where}); allow a larger --error, or give smaller --ranks.",
            )
        values: dict[str, Any] = {
            **origin(result),
            "shape": list(result.shape),
            "ranks": list(result.ranks),
            "relative_error": result.relative_error,
            "rms_error": math.sqrt(squares.sum() / math.prod(result.shape)),
            "largest_error": float(peaks.max()),
            "bytes": size,
            "compression": stack.nbytes / size,
        }
        facts = {
            "volume": _describe(result.shape, result.dtype, result.geometry),
            "ranks": f"{words(result.ranks)}, by {method}",
            "relative error": f"{result.relative_error:.4g}"
            + (f" (at most {error:g})" if error else ""),
            "error of a voxel": f"{values['rms_error']:.4g} rms, {peaks.max():.4g} at most",
            "size": f"{format_bytes(size)} for {format_bytes(stack.nbytes)} of voxels, "
            f"a ratio of {values['compression']:.3g}",
        }
        compression.page(result, middle, before, after, squares, peaks, facts, notes).write(folder)
    return Summary(facts, values, notes)


def expand(
    path: Path, target: Path, part: Reading, running: Running, floats: bool, overwrite: bool
) -> Summary:
    """Write the volume of a compressed file, or the `part` of it, in its own type."""
    source = result_file(locate(path))
    if source.resolve() == locate(target).resolve():
        raise InputError(f"{target} would replace the input; choose another name (-o)")
    result = load(source)
    if not isinstance(result, Tucker):
        raise InputError(f"{source} is not a compressed volume; give what tensor compress wrote")
    spans = part.frame_range(result.shape[0]), *part.window(*result.shape[1:])
    region = tuple(slice(span.start, span.stop, span.step) for span in spans)
    dtype = result.core.dtype if floats else np.dtype(result.dtype)
    written: io.Stack = result.reconstruct(
        region, dtype=dtype, out=target, overwrite=overwrite, **running.keywords
    )
    with written:
        wanted, kept = result.geometry.of_part(spans), geometry_of(written)
    lost = [n for n in ("spacing", "affine") if getattr(kept, n) is None is not getattr(wanted, n)]
    notes: tuple[str, ...] = ()
    if lost and format_name(locate(target)) != "nifti":
        notes = (f"This file does not keep the {' or the '.join(lost)}; .nii and .h5 do.",)
    elif wanted.unit not in (None, "pixel") and kept.unit is None:
        notes = (f"This file does not keep the unit, {wanted.unit}; .h5 does.",)
    if written.dtype.name != dtype.name:
        notes += (f"This format has no {dtype.name}, so the values are {written.dtype.name}.",)
    facts = {"volume": _describe(written.shape, written.dtype.name, kept), "written": str(target)}
    values = {"source": str(source), "shape": list(written.shape), "dtype": written.dtype.name}
    return Summary(facts, values | {"written": str(target)}, notes)


def _describe(shape: tuple[int, ...], dtype: str, where: Geometry) -> str:
    text = f"{words(shape)} {dtype} (slices × rows × columns)"
    if where.spacing is None:
        return text
    steps = "×".join(f"{step:.4g}" for step in where.spacing)
    return f"{text}, spacing {steps} {where.unit or ''}".strip()
