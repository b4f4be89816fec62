"""The report of a compressed volume."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.execution.sizes import format_bytes
from kinestack.io.volumes.geometry import Geometry
from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table
from kinestack.report.panels import robust_limits, strip
from kinestack.tensor.energy_figure import AXES, energy
from kinestack.tensor.modes import words
from kinestack.tensor.tucker import Tucker
from kinestack.verbs import Summary


def measure(result: Tucker) -> Summary:
    shown, voxels, notes = result.exhibits, math.prod(result.shape), []
    plain = voxels * np.dtype(result.dtype).itemsize
    size = shown.get("file_bytes", sum(part.nbytes for part in (result.core, *result.factors)))
    if size >= (least := min(plain, shown.get("input_bytes", plain))):
        notes.append(
            f"The compressed file is no smaller than the input ({format_bytes(least)} "
            f"{'of voxels' if least == plain else 'on disk'}); allow a larger --error, or "
            "give smaller --ranks."
        )
    asked = result.parameters.get("error")
    facts = {
        "volume": describe(result.shape, result.dtype, result.geometry),
        "ranks": f"{words(result.ranks)}, by {result.parameters['method']}",
        "relative error": f"{result.relative_error:.4g}"
        + (f" (at most {asked:g})" if asked else ""),
    }
    values: dict[str, Any] = {"shape": list(result.shape), "ranks": list(result.ranks)}
    values["relative_error"] = result.relative_error
    if "slice_errors" in shown:
        squares, peaks = shown["slice_errors"]
        values |= {
            "rms_error": math.sqrt(squares.sum() / voxels),
            "largest_error": float(peaks.max()),
        }
        facts["error of a voxel"] = f"{values['rms_error']:.4g} rms, {peaks.max():.4g} at most"
    facts["size"] = (
        f"{format_bytes(size)} for {format_bytes(plain)} of voxels, a ratio of {plain / size:.3g}"
    )
    values |= {"bytes": size, "compression": plain / size}
    return Summary(facts, values, notes, title="Tensor compression")


def describe(shape: tuple[int, ...], dtype: str, where: Geometry) -> str:
    text = f"{words(shape)} {dtype} (slices × rows × columns)"
    if where.spacing is None:
        return text
    steps = "×".join(f"{step:.4g}" for step in where.spacing)
    return f"{text}, spacing {steps} {where.unit or ''}".strip()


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
