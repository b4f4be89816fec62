"""Motion magnification, from a file to a video."""

from bisect import bisect_left
from typing import Any

from kinestack.choices import MagnifyMethod
from kinestack.errors import InputError
from kinestack.io.options import Options, checked_region
from kinestack.job import Job
from kinestack.magnify.functions import write
from kinestack.magnify.record import Magnification
from kinestack.magnify.verbs import OF_METHODS
from kinestack.verbs import changed

Rectangle = tuple[slice, slice]


def magnify(
    job: Job,
    recording: str,
    method: MagnifyMethod,
    suffix: str,
    side_by_side: bool,
    playback: float | None,
    screen: bool,
    **options: Any,
) -> Magnification:
    """The option `region` counts in the whole frame."""
    path, stack = job.output.path(f"magnified.{suffix}"), job.open(recording)
    options = changed(OF_METHODS, options)
    if "region" in options:
        options["region"] = _within(options["region"], job.reading.roi, stack.frame_shape)
    options |= {"fps": job.fps, "side_by_side": side_by_side, "playback": playback}
    options["screen"] = screen
    return write(stack, path, method, **options, **job.running).exhibiting(file=path.name)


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
