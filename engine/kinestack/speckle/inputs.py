"""A command's mask, regions and stretches of time, as the speckle functions take them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kinestack import io
from kinestack.errors import InputError
from kinestack.io import imagej_rois
from kinestack.job import Job
from kinestack.pca.pixels import Mask
from kinestack.speckle.region_files import Frame, read_regions
from kinestack.speckle.regions import Regions, RegionsLike, place_of
from kinestack.verbs import units


def mask_of(job: Job, mask: Any, stack: io.Stack) -> Mask:
    """Read a mask from a picture or Fiji's selections. One of the whole frame is cut to the roi."""
    if not isinstance(mask, Path):
        return mask
    if mask.suffix.lower() in imagej_rois.SUFFIXES:
        return Regions.of_frame(regions_of(job, mask, stack), stack.shape[1:]).cells >= 0
    picture = io.read_image(mask)
    picture = picture[job.roi] if picture.shape == stack.frame_shape else picture
    if not picture.any():
        raise InputError(f"the mask {mask} is all black; paint the pixels to use white")
    # Lossy files and soft brushes leave faint values where the user saw black.
    is_drawn = mask.suffix.lower() != ".npy" and picture.dtype.kind == "u"
    return picture > picture.max() // 2 if is_drawn else picture


def regions_of(job: Job, given: Any, stack: io.Stack) -> RegionsLike:
    """Return the regions of a file, or of rectangles of the whole frame by their names."""
    return regions_in(given, Frame.of(stack.frame_shape, job.roi))


def regions_in(given: Any, frame: Frame) -> RegionsLike:
    """Return `regions_of` for the analysed part of a `frame`."""
    if isinstance(given, Path):
        return read_regions(given, frame)
    if not isinstance(given, Mapping):
        return given
    parts = {}
    for name, part in given.items():
        place = place_of(name, part, frame.bounds)
        if isinstance(place, tuple):
            spans = (range(size)[span] for size, span in zip(frame.bounds, place, strict=True))
            down, across = (
                np.array([pixel in span for pixel in axis])
                for axis, span in zip((frame.rows, frame.columns), spans, strict=True)
            )
            parts[name] = np.outer(down, across)
        else:
            parts[name] = frame.cut(place)
        if not parts[name].any():
            raise InputError(f"the region {name} lies outside --roi; both count in the whole frame")
    return parts


def recorded_regions(regions: Any) -> dict[str, str]:
    """Return the parameter by which a result records its rectangles."""
    if not isinstance(regions, dict):
        return {}
    spans = {
        name: ",".join(f"{s.start or 0}:{'' if s.stop is None else s.stop}" for s in part)
        for name, part in regions.items()
    }
    return {"regions": "; ".join(f"{name}={span}" for name, span in spans.items())}


def frames_in(name: str, stretch: Any, stack: io.Stack) -> Any:
    """Return the number of frames nearest to a time. Any other value is returned as it is."""
    if not isinstance(stretch, str):
        return stretch
    if stack.fps is None:
        raise InputError(f"{name} is {stretch}, but the frame rate is not known; give it (--fps)")
    return max(1, round(units.convert(stretch, "s") * stack.fps))


def require_values(result: Any) -> None:
    """A dark recording gets its report, whose checks say so; one of NaN has nothing to show."""
    shown = result.exhibits["frame"], *result.curves.values()
    if not any(np.isfinite(values).any() for values in shown):
        raise InputError("no pixel is left: all are NaN or infinite; check the file and --dataset")
