"""Activity over time, speckle contrast and time histories, from a file to a report."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kinestack import io, speckle
from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.labels import read_labels
from kinestack.jobs.folder import Output
from kinestack.jobs.setting import Reading, Running, Summary, mask_file, write_page
from kinestack.pca.pixels import Mask
from kinestack.report import Page, checks, histories, perfusion, timeline
from kinestack.speckle.descriptors.windows import Windows
from kinestack.speckle.regions import RegionsLike, place_of

Rectangles = Mapping[str, tuple[slice, slice]]
"""By name, counted from the corner of the whole frame."""

STACK = "contrast.tif"
_MOST_COLOURS = 256


def follow_activity(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    mask: str | Path | None = "auto",
    *,
    descriptors: Any = "avd",
    window: int | str | None = None,
    step: int | str | None = None,
    regions: Rectangles | Path | None = None,
    **options: Any,
) -> Summary:
    """Run `kinestack.speckle.over_time` on a file. `window` and `step` may be times, as "2s"."""
    output.style.require_known(speckle.DESCRIPTORS + speckle.EXTRA_DESCRIPTORS)
    with _opened(path, output, reading, timeline.FILES, mask, regions) as job:
        folder, stack, used = job
        frame, parts = stack[0], _regions(regions, reading, stack)
        for name, span in (("window", window), ("step", step)):
            options[name] = None if span is None else _frames(name, span, stack)
        result = speckle.over_time(
            stack, descriptors, regions=parts, mask=used, checks=True, **options, **running.keywords
        )
        _require_values(frame, result.curves)
        result = replace(result, parameters=result.parameters | _recorded(mask, regions))
        values = {"windows": len(result.times), **timeline.trends(result)}
        return _written(timeline.page(result, frame, len(stack)), stack, folder, values)


def map_perfusion(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    mask: str | Path | None = "auto",
    *,
    window: int = 7,
    depth: int | str = 1,
    step: int | str | None = None,
    regions: Rectangles | Path | None = None,
    keep_stack: bool = False,
    **options: Any,
) -> Summary:
    """Run `kinestack.speckle.perfusion` on a file; `keep_stack` also writes each window's K."""
    output.style.require_known(perfusion.MAPS)
    files = (*perfusion.FILES, STACK) if keep_stack else perfusion.FILES
    with _opened(path, output, reading, files, mask, regions, True) as job, ExitStack() as writing:
        folder, stack, used = job
        depth = _frames("depth", depth, stack)
        step = depth if step is None else _frames("step", step, stack)
        options |= {"step": step, "regions": _regions(regions, reading, stack), "mask": used}
        if keep_stack:
            count = Windows.checked(len(stack), "depth", depth, step, 1).number
            shape, rate = (count, *stack.shape[1:]), stack.fps and stack.fps / step
            options["out"] = writing.enter_context(
                io.write_stack(folder / STACK, shape, np.float32, fps=rate)
            )
        frame = stack[0]
        result = speckle.perfusion(stack, window, depth, checks=True, **options, **running.keywords)
        _require_values(frame, result.curves)
        result = replace(result, parameters=result.parameters | _recorded(mask, regions))
        if not keep_stack and output.keeps_data and (expanded(output.folder) / STACK).exists():
            note = f"An earlier run wrote {STACK} in this folder, which this run did not touch."
            result = replace(result, notes=(*result.notes, note))
        values = {"windows": len(result.times), **perfusion.levels(result)}
        return _written(perfusion.page(result, frame, len(stack)), stack, folder, values)


def study_histories(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    mask: str | Path | None = "auto",
    *,
    row: int | None = None,
    column: int | None = None,
    **options: Any,
) -> Summary:
    """Run `kinestack.speckle.dynamics` on a file. `row` and `column` count in the whole frame."""
    output.style.require_known(histories.MAPS)
    with _opened(path, output, reading, histories.FILES, mask, None) as (folder, stack, used):
        lines = {"row": row, "column": column}
        for axis, (name, index) in enumerate(lines.items()):
            kept = range(stack.frame_shape[axis])[_roi(reading)[axis]]
            if index is not None and index not in kept:
                raise InputError(
                    f"{name} is {index}, but the {name}s in use are {kept[0]} to {kept[-1]}"
                    + f" in steps of {kept.step}" * (kept.step > 1)
                )
            options[name] = None if index is None else kept.index(index)
        frame = stack[0]
        result = speckle.dynamics(stack, mask=used, checks=True, **options, **running.keywords)
        given = {name: index for name, index in lines.items() if index is not None}
        result = replace(result, parameters=result.parameters | given | mask_file(mask))
        return _written(histories.page(result, frame), stack, folder, histories.values(result))


def _require_values(frame: Any, curves: dict[str, Any]) -> None:
    """A dark recording gets its report, whose checks say so; one of NaN has nothing to show."""
    if not any(np.isfinite(values).any() for values in (frame, *curves.values())):
        raise InputError("no pixel is left: all are NaN or infinite; check the file and --dataset")


@contextmanager
def _opened(
    path: str | Path,
    output: Output,
    reading: Reading,
    files: tuple[str, ...],
    mask: str | Path | None,
    regions: Rectangles | Path | None,
    single: bool = False,
) -> Iterator[tuple[Path, io.Stack, Mask]]:
    """The staged folder, the recording and its mask."""
    inputs = [path, *reading.files, *(f for f in (mask, regions) if isinstance(f, Path))]
    with output.staged(files, inputs) as folder, reading.open(path, single=single) as stack:
        yield folder, stack, reading.mask(mask, stack)


def _written(page: Page, stack: io.Stack, folder: Path, values: dict[str, Any]) -> Summary:
    """Write the page, with where its frame rate came from, which only the stack knows."""
    result: Any = page.result
    if result.fps is not None:
        rate = f"{page.facts['frame rate']} ({stack.fps_source})"
        page = replace(page, facts=page.facts | {"frame rate": rate})
    known = {"fps": result.fps, "fps_source": stack.fps_source}
    return write_page(page, folder, known | {"checks": checks.values(result.checks)} | values)


def _recorded(mask: str | Path | None, regions: Rectangles | Path | None) -> dict[str, str]:
    if regions is None or isinstance(regions, Path):
        return mask_file(mask) | ({} if regions is None else {"labels": str(regions)})
    spans = {
        name: ",".join(f"{s.start or 0}:{'' if s.stop is None else s.stop}" for s in part)
        for name, part in regions.items()
    }
    return mask_file(mask) | {"regions": "; ".join(f"{n}={span}" for n, span in spans.items())}


def _frames(name: str, span: int | str, stack: io.Stack) -> int:
    """A number of frames, or the nearest to a time."""
    if not isinstance(span, str):
        return span
    match = re.fullmatch(r"(\d+)|(\d*\.?\d+)\s*(ms|s|min|h)", span.strip())
    if match is None:
        raise InputError(f"{name} is {span!r}; give frames, as 32, or a time, as 2s or 5min")
    if match[1]:
        return int(match[1])
    if stack.fps is None:
        raise InputError(f"{name} is {span}, but the frame rate is not known; give it (--fps)")
    seconds = float(match[2]) * {"ms": 1e-3, "s": 1, "min": 60, "h": 3600}[match[3]]
    return max(1, round(seconds * stack.fps))


def _roi(reading: Reading) -> tuple[slice, slice]:
    return reading.roi or (slice(None), slice(None))


def _regions(given: Rectangles | Path | None, reading: Reading, stack: io.Stack) -> RegionsLike:
    if given is None:
        return None
    if isinstance(given, Path):
        labels, coloured = read_labels(given)
        labels = labels[_roi(reading)] if labels.shape == stack.frame_shape else labels
        if not coloured or labels.shape != stack.shape[1:] or not labels.any():
            return labels
        if len(colours := np.unique(labels[labels > 0])) > _MOST_COLOURS:
            raise InputError(f"{given} has {len(colours)} colours; paint each region in a flat one")
        return {f"#{colour % 2**24:06x}": labels == colour for colour in colours.tolist()}
    parts = {}
    for name, part in given.items():
        inside = np.zeros(stack.frame_shape, bool)
        inside[place_of(name, part, stack.frame_shape)] = True
        parts[name] = inside[_roi(reading)]
        if not parts[name].any():
            raise InputError(f"the region {name} lies outside --roi; both count in the whole frame")
    return parts
