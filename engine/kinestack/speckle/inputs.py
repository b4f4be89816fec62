"""A command's mask, regions and stretches of time, as the speckle functions take them."""

from pathlib import Path
from typing import Any

import numpy as np

from kinestack import io
from kinestack.errors import InputError
from kinestack.io.labels import read_labels
from kinestack.job import Job
from kinestack.pca.pixels import Mask
from kinestack.speckle.regions import RegionsLike, place_of
from kinestack.verbs import units

_MOST_COLOURS = 256


def mask_of(job: Job, mask: Any, stack: io.Stack) -> Mask:
    """Read a mask that is a picture. One of the whole frame is cut to the roi."""
    if not isinstance(mask, Path):
        return mask
    picture = io.read_image(mask)
    picture = picture[job.roi] if picture.shape == stack.frame_shape else picture
    if not picture.any():
        raise InputError(f"the mask {mask} is all black; paint the pixels to use white")
    # Lossy files and soft brushes leave faint values where the user saw black.
    is_drawn = mask.suffix.lower() != ".npy" and picture.dtype.kind == "u"
    return picture > picture.max() // 2 if is_drawn else picture


def regions_of(job: Job, given: Any, stack: io.Stack) -> RegionsLike:
    """Return the regions of a picture, or of rectangles of the whole frame by their names."""
    if given is None:
        return None
    if isinstance(given, Path):
        labels, coloured = read_labels(given)
        labels = labels[job.roi] if labels.shape == stack.frame_shape else labels
        if not coloured or labels.shape != stack.shape[1:] or not labels.any():
            return labels
        if len(colours := np.unique(labels[labels > 0])) > _MOST_COLOURS:
            raise InputError(f"{given} has {len(colours)} colours; paint each region in a flat one")
        return {f"#{colour % 2**24:06x}": labels == colour for colour in colours.tolist()}
    parts = {}
    for name, part in given.items():
        inside = np.zeros(stack.frame_shape, bool)
        inside[place_of(name, part, stack.frame_shape)] = True
        parts[name] = inside[job.roi]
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
