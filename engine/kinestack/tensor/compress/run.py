"""A volume compressed and expanded, from file to file."""

from pathlib import Path
from typing import Any

import numpy as np

from kinestack import io
from kinestack.errors import InputError
from kinestack.execution import Source
from kinestack.io import finding
from kinestack.io.opening import format_name, locate
from kinestack.io.volumes.geometry import geometry_of
from kinestack.io.volumes.storage import storage_of
from kinestack.job import Job
from kinestack.manifest import RESULT
from kinestack.results import load
from kinestack.tensor import tucker
from kinestack.tensor.checks import Ranks
from kinestack.tensor.compress import page
from kinestack.tensor.reconstruction import errors
from kinestack.tensor.tucker import Tucker
from kinestack.tensor.volume import Volume, checked_source, working_type
from kinestack.verbs import Summary
from kinestack.verbs.values import File

_FEW_SLICES = 128
_CODES_PER_SLICE = 2048
"""With so many in the core for each slice, the slices' errors add a few percent to the file."""


def compress(
    job: Job, volume: str, ranks: Ranks | None, error: float | None, method: str
) -> Tucker:
    """The result's error is that of what `expand` gives."""
    stack, context = job.open(volume), job.context()
    source = checked_source(context, stack)
    result = tucker.of_source(
        source, ranks, error, method, stack.dtype, geometry_of(stack), rounded=True, packed=True
    )

    real = working_type(result.core.dtype)
    core, given = Volume(Source(context, result.core), real), Volume(source, real)
    squares, peaks, _ = errors(given, core, result.factors, result.storage)
    size = sum(file.stat().st_size for file in finding.all_files(locate(volume)))
    shown: dict[str, Any] = {"input_bytes": size, "largest_error": float(peaks.max())}
    # The original's cuts, and the errors of many slices, can be larger than the compressed file.
    job.unsaved["cuts"] = given.cuts([size // 2 for size in stack.shape])
    has_room = len(squares) <= max(_FEW_SLICES, result.core.size // _CODES_PER_SLICE)
    (shown if has_room else job.unsaved)["slice_errors"] = np.stack([squares, peaks])
    return result.exhibiting(**shown)


def expand(job: Job, compressed: str, out: Path, floats: bool) -> Summary:
    """Write the volume of a compressed file, or the selected part of it, in its own type."""
    source, part = locate(File(inside=RESULT).check(compressed)), job.reading
    if source.resolve() == locate(out).resolve():
        raise InputError(f"{out} would replace the input; choose another name (-o)")
    result = load(source)
    if not isinstance(result, Tucker):
        raise InputError(f"{source} is not a compressed volume; give what tensor compress wrote")
    spans = part.frame_range(result.shape[0]), *part.window(*result.shape[1:])
    region = tuple(slice(span.start, span.stop, span.step) for span in spans)
    dtype = result.core.dtype if floats else np.dtype(result.dtype)
    written: io.Stack = result.reconstruct(
        region,
        dtype=None if floats else dtype,
        out=out,
        overwrite=job.settings["overwrite"],
        **job.running,
    )
    with written:
        wanted, kept = result.geometry.of_part(spans), geometry_of(written)
    lost = [n for n in ("spacing", "affine") if getattr(kept, n) is None is not getattr(wanted, n)]
    notes: tuple[str, ...] = ()
    if lost and format_name(locate(out)) != "nifti":
        notes = (f"This file does not keep the {' or the '.join(lost)}; .nii and .h5 do.",)
    elif wanted.unit not in (None, "pixel") and kept.unit is None:
        notes = (f"This file does not keep the unit, {wanted.unit}; .h5 does.",)
    stored = storage_of(written, written.dtype)
    if result.scaling and not (floats or stored.is_scaled):
        notes += (f"This file has the true values as {dtype.name}; .nii keeps the stored type.",)
    elif written.dtype.name != dtype.name:
        notes += (f"This format has no {dtype.name}, so the values are {written.dtype.name}.",)
    facts = {"volume": page.describe(written.shape, stored, kept), "written": str(out)}
    values = {"source": str(source), "shape": list(written.shape), "dtype": stored.dtype.name}
    return Summary(facts, values | {"written": str(out)}, notes)
