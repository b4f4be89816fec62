"""The saturated pixels, for analyses that run none of the other checks of a recording."""

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.errors import positive
from kinestack.execution import Source
from kinestack.pca.pixels import Pixels
from kinestack.speckle import exposure
from kinestack.speckle.checks import SATURATED, as_mapped
from kinestack.speckle.corrections import Corrected

_WORTH_A_NOTE = 0.01
_SAMPLES = 2048


def saturation(
    source: Source, pixels: Pixels, level: float | None, window: int = 1
) -> tuple[NDArray[np.bool_] | None, tuple[str, ...]]:
    """The pixels at which a quarter of the samples in a `window` are saturated, and a note."""
    level = None if level is None else positive("saturation_level", level)
    # The frames' brightness is not known, so they are sampled in a fixed, scattered order.
    order = np.random.default_rng(0).random(source.frame_count)
    counts = exposure.Counts(source, pixels, order, level)
    values = backend.to_host(source.context.xp.concatenate(counts.values))
    found = counts.exposure(values, *_light(source, pixels))
    if found.saturation is None:
        return None, ()
    stack = source.stack
    coding = None if stack is None else stack.lossy_coding
    shifts = stack.shifts if isinstance(stack, Corrected) else None
    shares = backend.to_host(as_mapped(found.saturation, coding, shifts, pixels))
    if window > 1:
        from scipy import ndimage

        shares = ndimage.uniform_filter(shares, window)
    marked = (shares >= SATURATED) & (True if pixels.mask is None else pixels.mask)
    share, count = max(found.saturated.values()), np.count_nonzero(marked)
    note = f"{share:.1%} of the samples are saturated"
    if count:
        note += f", and {count:,} pixels are marked as saturated"
    note += ". Clipping lowers both activity and contrast; shorten the exposure."
    return marked if count else None, (note,) if share >= _WORTH_A_NOTE else ()


def _light(source: Source, pixels: Pixels) -> tuple[float, float]:
    """The mean and the sd of the middle frame, from some of its pixels."""
    frame, places = source.frames([source.frame_count // 2]).ravel(), pixels.sample(_SAMPLES)
    some = backend.to_host(
        frame if places is None else frame.take(source.context.device.put(places))
    )
    some = some[np.isfinite(some)].astype(float)
    return (float(some.mean()), float(some.std())) if some.size else (0.0, np.inf)
