"""The path of a region through the frames, and the smooth part of that path."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.errors import InputError
from kinestack.execution import Workspace
from kinestack.magnify.footage import Footage, finite_frames
from kinestack.pyramid import isotropic
from kinestack.quality.tracking import Templates, Tracker, grey_limits

_MOST_SAMPLES = 72 * 72
_FEWEST_ACROSS = 12
_BATCH_PIXELS = 2**21


def track(footage: Footage, rows: range, columns: range, model: str) -> NDArray[np.float64]:
    """(T, 2, 3): for each frame, the map from a column and a row of the region to the frame's."""
    context, host = footage.context, backend.choose("cpu")
    source = footage.reading(replace(context, device=host, budget=context.host_room))
    work, start, size = (
        Workspace(host),
        np.array([rows.start, columns.start]),
        np.array([len(rows), len(columns)]),
    )
    # A large region is followed in a coarser level of the Gaussian pyramid.
    level = 0
    while (size >> level).prod() > _MOST_SAMPLES and size.min() >> level + 1 >= _FEWEST_ACROSS:
        level += 1

    def planes(span: range) -> NDArray[np.float32]:
        found = footage.planes(finite_frames(source, span, work), False, work)
        for finer in range(level):
            found = isotropic.reduced(work, found, finer)
        return np.asarray(found)

    reference, box = planes(range(1))[0].copy(), np.append(start, size) >> level
    templates = Templates(reference, box[None], grey_limits(reference), affine=model == "affine")
    tracker = Tracker(reference, [templates], footage.frames, is_robust=True)
    batch = max(1, _BATCH_PIXELS // (source.shape[1] * source.shape[2]))
    for first in range(0, footage.frames, batch):
        tracker.add(planes(range(first, min(first + batch, footage.frames))))
        context.report("tracking", work.span.stop, footage.frames)
    poses = tracker.tracks()[0].poses[:, 0].astype(float)
    if (lost := np.flatnonzero(np.isnan(poses[:, 0]))).size:
        raise InputError(
            f"the region is lost in frame {lost[0]}: it has left the picture, changed its "
            "look or has no texture; choose a region that the object fills, try the affine "
            f"model, or select the frames before it (--frames :{lost[0]})"
        )
    bends = np.pad(poses[:, 2:], ((0, 0), (0, 6 - poses.shape[1]))).reshape(-1, 2, 2)
    centre = (box[:2] + (box[2:] - 1) / 2) * 2**level
    corners = start[::-1] + 2**level * poses[:, :2] + bends @ (start - centre)[::-1]
    return np.concatenate([np.eye(2) + bends, corners[..., None]], axis=2)


def smoothed(maps: NDArray[Any], cutoff: float) -> NDArray[np.float64]:
    """The path without what is faster than `cutoff`, in cycles a frame, by Whittaker's smoother."""
    from scipy import linalg

    # Third differences follow an acceleration to the very ends, but lose all digits if too stiff.
    order = 3 if cutoff > 0.002 else 2
    stiffness = (2 * np.sin(np.pi * max(cutoff, 1e-4))) ** (-2 * order)
    taps, count = np.diff(np.eye(order + 1), order)[:, 0], len(maps)
    bands = np.array(
        [
            np.pad(np.convolve(np.ones(count - order), taps[k:] * taps[: order + 1 - k]), (0, k))
            for k in range(order + 1)
        ]
    )
    bands = stiffness * bands + (np.arange(order + 1) == 0)[:, None]
    flat = maps.reshape(count, -1)
    line = np.linspace(flat[0], flat[-1], count)
    return np.asarray(line + linalg.solveh_banded(bands, flat - line, lower=True)).reshape(
        maps.shape
    )
