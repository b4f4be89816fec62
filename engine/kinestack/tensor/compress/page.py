"""The report of a compressed volume."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.execution.sizes import format_bytes
from kinestack.io.volumes.geometry import Geometry
from kinestack.io.volumes.storage import Storage
from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table
from kinestack.report.panels import robust_limits, strip
from kinestack.tensor.energy_figure import AXES, energy
from kinestack.tensor.modes import words
from kinestack.tensor.tucker import Tucker
from kinestack.verbs import Measurement, Summary

_HEADER_BYTES = 2**16
"""With a tenth of its voxels, what a file of one volume may hold besides them."""


def measure(result: Tucker) -> Summary:
    shown, voxels = result.exhibits, math.prod(result.shape)
    size = shown.get("file_bytes", sum(part.nbytes for part in (result.core, *result.factors)))
    original, name = _original(result)
    notes = []
    if result.steps and "file_bytes" not in shown:
        size, headline = None, "packed when it is saved"
    elif size < original:
        headline = f"{format_bytes(size)}, a ratio of {original / size:,.2f} against {name}"
    else:
        headline = f"{format_bytes(size)}, which is larger than {name}: nothing is gained"
        notes.append("Keep the input, which is smaller, or allow a larger --error.")
    rms = result.relative_error * result.norm / math.sqrt(voxels)
    asked = None if "deviation" in shown else result.parameters.get("error")
    facts = {
        "size": headline,
        "volume": describe(result.shape, result.storage, result.geometry),
        "ranks": f"{words(result.ranks)}, by {result.parameters['method']}",
        "relative error": f"{result.relative_error:.4g}"
        + (f" (at most {asked:g})" if asked else ""),
        "error of a voxel": f"{rms:.4g} rms",
    }
    values: dict[str, Any] = {"shape": list(result.shape), "ranks": list(result.ranks)}
    values |= {"relative_error": result.relative_error, "rms_error": rms}
    if shown.get("deviation"):
        facts["error of a voxel"] += f" ({rms / shown['deviation']:.2%} of the standard deviation)"
    if "largest_error" in shown:
        values["largest_error"] = shown["largest_error"]
        facts["error of a voxel"] += f", {shown['largest_error']:.4g} at most"
    values |= {"bytes": size, "input_bytes": original, "compression": size and original / size}
    return Summary(facts, values, notes, title="Tensor compression")


def _original(result: Tucker) -> tuple[int, str]:
    """Return the size that the compressed file has to beat, and what to call that."""
    plain = math.prod(result.shape) * result.storage.dtype.itemsize
    on_disk = result.exhibits.get("input_bytes", math.inf)
    # A file that holds more than this volume would flatter the ratio.
    is_part = bool(result.parameters.keys() & {"frames", "roi"})
    if on_disk > (plain if is_part else 1.1 * plain + _HEADER_BYTES):
        return plain, f"the plain voxels ({format_bytes(plain)})"
    return on_disk, f"the {'whole ' * is_part}input on disk ({format_bytes(on_disk)})"


def describe(shape: tuple[int, ...], storage: Storage, where: Geometry) -> str:
    scaled = ", scaled" if storage.is_scaled else ""
    text = f"{words(shape)} {storage.dtype.name}{scaled} (slices × rows × columns)"
    if where.spacing is None:
        return text
    steps = "×".join(f"{step:.4g}" for step in where.spacing)
    return f"{text}, spacing {steps} {where.unit or ''}".strip()


def measurements(result: Tucker) -> list[Measurement]:
    values = measure(result).values
    names = "compression", "relative_error", "rms_error"
    return [Measurement(name.replace("_", " "), values[name]) for name in names]


def draw(result: Tucker) -> list[Section]:
    # The core's own sum is too coarse to give what is left when that is small.
    kept = [
        np.minimum(each - each[-1] + 1 - result.relative_error**2, 1)
        for each in result.cumulative_energy
    ]
    caption = (
        "The share of the energy that is kept with only the first vectors of one axis, and the "
        "relative error that this leaves."
    )
    figures = [_cut(result, axis) for axis in range(3)]
    title = "Before and after" if "cuts" in result.exhibits else "The compressed volume"
    sections = [Section(title, figures), Section("Energy", energy(kept, caption))]
    if "slice_errors" in result.exhibits:
        sections.append(_errors(result, *result.exhibits["slice_errors"]))
    return sections


def _cut(result: Tucker, axis: int) -> Figure:
    middle = result.shape[axis] // 2
    cut = result.reconstruct((*[slice(None)] * axis, middle), dtype=result.dtype, device="cpu")
    after = _to_scale(cut.astype(float), result.spacing, axis)
    panels = [Panel("after", after)]
    if "cuts" in result.exhibits:
        before = _to_scale(result.exhibits["cuts"][axis].astype(float), result.spacing, axis)
        limits, far = robust_limits(before), float(np.abs(after - before).max()) or 1.0
        panels = [
            Panel("before", before, limits),
            Panel("after", after, limits),
            Panel("after − before", after - before, (-far, far)),
        ]
    caption = f"The cut through {AXES[axis]} {middle}."
    return Figure(f"slices_{axis}", strip(panels, "gray", side=660, step=None), caption)


def _errors(result: Tucker, squares: NDArray[Any], peaks: NDArray[Any]) -> Section:
    rms = np.sqrt(squares / (result.shape[1] * result.shape[2]))
    with plots.plot(1, 1, height=2.1) as drawn:
        for axes, values, name in zip(drawn.axes, (rms, peaks), ("rms", "largest"), strict=True):
            axes.plot(values, ".-" if len(values) < 60 else "-", color=plots.BLUE, ms=3)
            axes.set(xlabel="slice", ylabel=f"{name} error", ylim=(0, 1.08 * values.max() or 1))
    rows = list(zip(range(len(rms)), rms.tolist(), peaks.tolist(), strict=True))
    errors: list[Figure | Table] = [
        Figure("errors", drawn.image, "The error of each slice, in the volume's units."),
        Table("errors", ["slice", "rms error", "largest error"], rows, "Each slice", folded=True),
    ]
    return Section("Error by slice", errors)


def _to_scale(cut: NDArray[Any], spacing: Sequence[float] | None, axis: int) -> NDArray[Any]:
    """A cut with its thick voxels repeated, so that it has its true proportions."""
    if spacing is None:
        return cut
    steps = np.delete(spacing, axis)
    sizes = np.minimum(cut.shape * steps / steps.min(), max(2048, *cut.shape)).round().astype(int)
    return cut[
        np.ix_(*(np.arange(new) * old // new for new, old in zip(sizes, cut.shape, strict=True)))
    ]
