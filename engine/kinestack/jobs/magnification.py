"""Motion magnification, from a file to a video and its report."""

from bisect import bisect_left
from pathlib import Path
from typing import Any

from kinestack.errors import InputError
from kinestack.io.options import Options, checked_region
from kinestack.jobs.folder import Output
from kinestack.jobs.setting import Reading, Running, Summary, write_page
from kinestack.magnify import write
from kinestack.report import magnification as report

Rectangle = tuple[slice, slice]

_SUFFIXES = "mp4", "mkv", "h5", "npy", "tif"


def magnify(
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    *,
    suffix: str = "mp4",
    region: Rectangle | None = None,
    **options: Any,
) -> Summary:
    """Run `kinestack.magnify.write` on a file. `region` counts in the whole frame."""
    if suffix not in _SUFFIXES:
        raise InputError(f"suffix is {suffix!r}; give one of {', '.join(_SUFFIXES)}")
    name = f"magnified.{suffix}"
    with output.staged([name, *report.FILES], [path]) as folder, reading.open(path) as stack:
        if region is not None:
            options["region"] = _within(region, reading.roi, stack.frame_shape)
        record = write(stack, folder / name, **options, **running.keywords)
        names = "fps", "fps_source", "gain", "largest_change"
        values = {key: getattr(record, key) for key in names}
        values |= {"method": record.parameters["method"], "file": name}
        values |= dict(zip(("low", "high"), record.band, strict=True))
        return write_page(report.page(record, name), folder, values)


def _within(region: Rectangle, roi: Rectangle | None, shape: tuple[int, int]) -> Rectangle:
    """A rectangle of the whole frame, counted in the pixels that `roi` keeps."""
    if roi is None:
        return region
    parts = []
    wanted, kept = (
        Options(roi=checked_region(part, "region")).window(*shape) for part in (region, roi)
    )
    for span, used in zip(wanted, kept, strict=True):
        if span.start < used.start or span.stop > used[-1] + used.step:
            raise InputError("the region reaches outside --roi; both count in the whole frame")
        parts.append(slice(bisect_left(used, span.start), bisect_left(used, span.stop)))
    return parts[0], parts[1]
