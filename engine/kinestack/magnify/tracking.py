"""Following a region through the frames, by Lucas and Kanade's method (Baker and Matthews, 2004).

Each frame is fitted to the first, so errors do not add up. It starts from where the last two frames
point. That is a chain of small steps, which is the host's work on any device.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.errors import InputError
from kinestack.execution import Workspace
from kinestack.magnify.footage import Footage, finite_frames
from kinestack.magnify.views import is_shift, warped
from kinestack.pyramid import isotropic

MODELS = {"translation": [2, 5], "affine": [0, 1, 2, 3, 4, 5]}
"""Which entries of the 2×3 map are fitted."""

_MOST_SAMPLES = 72 * 72
_FEWEST_ACROSS = 12
_ROUNDS = 12
_SETTLED = 0.02
"""In samples of the level."""
_LEAST_LIKENESS = 0.5
_LEAST_INSIDE = 0.25
_BATCH_BYTES = 2**24


class _Template:
    """The region in the first frame, at one level of the Gaussian pyramid."""

    def __init__(
        self, level: int, plane: Any, size: tuple[int, int], start: NDArray[Any], work: Workspace
    ) -> None:
        self.work, self.scale = work, np.diag([2.0**level, 2.0**level, 1])
        self.shrink, self.level = np.diag([0.5**level, 0.5**level, 1]), level
        self.shape = size[0] >> level, size[1] >> level
        rows, columns = np.indices(self.shape).reshape(2, -1)
        self.points = np.stack([columns, rows, np.ones_like(rows)]).astype(np.float32)
        self.values, _ = self._sample(plane, start)
        down, right = np.gradient(self.values.reshape(self.shape))
        # About the centre and in units of the side, all six unknowns are alike in size.
        self.basis = np.diag([2 / self.shape[1], 2 / self.shape[0], 1.0])
        self.basis[:2, 2] = -1
        centred = (self.basis @ self.points).astype(np.float32)
        self.slopes = np.concatenate([right.ravel() * centred, down.ravel() * centred])

    def fit(self, plane: Any, pose: NDArray[Any], free: list[int]) -> tuple[NDArray[Any], float]:
        """A better `pose`, and the correlation with the template that it reaches."""
        slopes, likeness = self.slopes[free], 0.0
        for _ in range(_ROUNDS):
            values, inside = self._sample(plane, pose)
            if inside.mean() < _LEAST_INSIDE:
                return pose, 0.0
            # Taking out the mean and the contrast allows for changes of light.
            own, seen = ((v - v @ inside / inside.sum()) * inside for v in (self.values, values))
            power, seen_power = float(own @ own), float(seen @ seen)
            if min(power, seen_power) < 1e-12:
                return pose, 0.0
            error = seen * (power / seen_power) ** 0.5 - own
            likeness = 1 - float(error @ error) / (2 * power)
            # Cauchy's weights let background that does not follow count for little.
            weighted = slopes * (inside / (1 + error**2 / (4 * np.abs(error).mean() ** 2 + 1e-12)))
            normal = (weighted @ slopes.T).astype(float)
            normal += 1e-4 * np.trace(normal) * np.eye(len(free))
            step = np.zeros(9)
            step[free] = np.linalg.solve(normal, weighted @ error)
            update = np.linalg.inv(np.eye(3) + step.reshape(3, 3) @ self.basis)
            pose = pose @ self.scale @ update @ self.shrink
            if np.abs(step).max() < _SETTLED:
                break
        return pose, likeness

    def _sample(self, plane: Any, pose: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        own = (self.shrink @ pose @ self.scale)[:2].astype(np.float32)
        values = np.empty((1, *self.shape), np.float32)
        warped(plane, own[None], values, self.work, is_shift(own))
        x, y = own @ self.points
        inside = (x >= 0) & (x <= plane.shape[2] - 1) & (y >= 0) & (y <= plane.shape[1] - 1)
        return values.ravel(), inside.astype(np.float32)


def track(footage: Footage, rows: range, columns: range, model: str) -> NDArray[np.float64]:
    """(T, 2, 3): for each frame, the map from a column and a row of the region to the frame's."""
    context, size = footage.context, (len(rows), len(columns))
    host = backend.choose("cpu")
    source = footage.reading(replace(context, device=host, budget=context.host_room))
    coarsest = max(0, (min(size) // _FEWEST_ACROSS).bit_length() - 1)
    finest = min(coarsest, ((size[0] * size[1] - 1) // _MOST_SAMPLES).bit_length() + 1 >> 1)
    work, templates = Workspace(host), list[_Template]()
    poses = np.empty((footage.frames, 3, 3))
    poses[0] = [[1, 0, columns.start], [0, 1, rows.start], [0, 0, 1]]
    batch = max(1, _BATCH_BYTES // (source.shape[1] * source.shape[2] * source.dtype.itemsize))
    for start in range(0, footage.frames, batch):
        frames = finite_frames(source, range(start, min(start + batch, footage.frames)), work)
        for index, frame in zip(work.span, frames, strict=True):
            levels = [footage.planes(frame[None], False, work)]
            for level in range(coarsest):
                levels.append(isotropic.reduced(work, levels[-1], level))
            if index == 0:
                order = range(coarsest, finest - 1, -1)
                templates = [_Template(j, levels[j], size, poses[0], work) for j in order]
                continue
            pose = poses[index - 1].copy()
            pose[:, 2] += pose[:, 2] - poses[max(0, index - 2), :, 2]
            for template in templates:
                # The coarse levels have too few samples for six unknowns.
                free = MODELS[model if template is templates[-1] else "translation"]
                pose, likeness = template.fit(levels[template.level], pose, free)
            if not likeness >= _LEAST_LIKENESS:
                raise InputError(
                    f"the region is lost in frame {index}: it has left the picture, changed its "
                    "look or has no texture; choose a region that the object fills, try the affine "
                    f"model, or select the frames before it (--frames :{index})"
                )
            poses[index] = pose
        context.report("tracking", work.span.stop, footage.frames)
    return poses[:, :2]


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
