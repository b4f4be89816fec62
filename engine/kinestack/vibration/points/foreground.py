"""The part of a box that moves, such as a thin beam before a textured background.

A fit to the whole box would give the mean of the beam's motion and the background's rest. A sample
of the frames shows which pixels belong to the beam, and how they change as it moves.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.execution import Source
from kinestack.quality.tracking import Templates, Tracks, cut, track

_MARGIN = 32
_MOST_FRAMES, _FEWEST_FRAMES = 192, 12
_SAMPLE_BYTES = 2**27
_UNIFORM = 0.85
"""A box moves as one if a shift of its picture explains this share of the pattern of change."""
_LINEAR = 0.5
"""Up to this root mean square motion, in pixels, each pixel changes in proportion to it."""
_EDGE_LIKE = 0.2
_ROUNDS = 2


class Sample:
    """Keeps some frames as they go by, as far as they lie near the boxes."""

    def __init__(self, source: Source, boxes: NDArray[Any]) -> None:
        self.corner = (boxes[:, :2].min(axis=0) - _MARGIN).clip(min=0)
        ends = np.minimum((boxes[:, :2] + boxes[:, 2:]).max(axis=0) + _MARGIN, source.shape[1:])
        self.window = tuple(map(slice, self.corner, ends))
        size = ends - self.corner
        room = min(_SAMPLE_BYTES, source.context.host_room // 4)
        count = np.clip(room // (size.prod() * source.dtype.itemsize), _FEWEST_FRAMES, _MOST_FRAMES)
        self.numbers = np.sort(np.random.default_rng(0).permutation(source.frame_count)[:count])
        self.frames = np.empty((len(self.numbers), *size), source.dtype)
        self.context = replace(source.context, device=backend.choose("cpu"))

    def add(self, span: range, frames: NDArray[Any]) -> None:
        for index in range(*np.searchsorted(self.numbers, [span.start, span.stop])):
            self.frames[index] = frames[self.numbers[index] - span.start][self.window]

    def steady(self, box: NDArray[Any], shifts: NDArray[Any]) -> NDArray[Any]:
        """Return (frames, h, w): a box, taken (frames, 2) `shifts` further on."""
        from scipy import ndimage

        own = (box - [*self.corner, 0, 0])[None]
        if not shifts.any():
            ((top, left, height, width),) = own
            return self.frames[:, top : top + height, left : left + width].astype(np.float32)
        whole = np.rint(shifts[:, ::-1]).astype(int)
        crops = []
        for frame, step, rest in zip(self.frames, whole, shifts[:, ::-1] - whole, strict=True):
            crop = cut(frame, own + np.pad(step, (0, 2)), 4)[0].astype(np.float32)
            crops.append(ndimage.shift(crop, -rest, mode="nearest") if rest.any() else crop)
        return np.array(crops)[:, 4:-4, 4:-4]


class Foreground(NamedTuple):
    templates: Templates
    shrink: float = 1
    """The factor on the motion in the sample's frames, whose own noise is in the filter."""


class _Change(NamedTuple):
    pattern: NDArray[Any]
    """(h, w): how the pixels change with the main motion; zero where noise hides that."""
    swing: float
    """That motion's root mean square, in pixels."""
    is_uniform: bool
    noise: float
    """The share of the pattern's power that is noise."""


def foregrounds(
    sample: Sample,
    frame: NDArray[Any],
    limits: tuple[float, float],
    group: Templates,
    tracks: Tracks,
    camera: NDArray[Any],
) -> tuple[dict[int, Foreground], list[int]]:
    """Return the moving parts of those of a group's boxes that do not move as one.

    With them come the boxes in which no such part could be told from the rest.
    """
    found, mixed = dict[int, Foreground](), list[int]()
    if len(sample.numbers) < _FEWEST_FRAMES:
        return found, mixed
    camera = np.nan_to_num(camera[sample.numbers])
    poses, likeness = tracks.poses[sample.numbers] - camera, tracks.likeness[sample.numbers]
    for index, box in enumerate(group.boxes):
        crops = np.nan_to_num(sample.steady(box, camera[:, index]), copy=False).clip(*limits)
        moved, mismatch = poses[:, index], np.sort(1 - likeness[:, index])
        is_found = ~np.isnan(moved[:, 0])
        change, is_diluted = None, False
        is_small = is_found.mean() > 0.9 and np.abs(moved[is_found]).max() < 4 * _LINEAR
        if is_small:
            change = _change(crops[is_found], moved[is_found], group.weights[index])
        if change is not None and not change.is_uniform:
            read = np.linalg.norm(moved[is_found].std(axis=0))
            is_diluted = bool(change.swing < _LINEAR or read < 0.85 * change.swing)
        is_large = not is_small or (change is not None and change.swing >= _LINEAR)
        fits_badly = mismatch[9 * len(mismatch) // 10] > 0.02 + 3 * mismatch[1]
        if is_large and (is_diluted or fits_badly):
            if masked := _masked(sample, frame, box, limits, crops, camera[:, index]):
                found[index] = Foreground(masked)
            elif is_diluted:
                mixed.append(index)
        elif change is not None and is_diluted:
            found[index] = Foreground(
                _matched(frame, box, limits, change.pattern), 1 - change.noise
            )
    return found, mixed


def _change(crops: NDArray[Any], moved: NDArray[Any], weights: NDArray[Any]) -> _Change | None:
    """Return the change that goes with the main motion, unless it is lost in the noise."""
    from scipy import ndimage

    mean = crops.mean(axis=0)
    changes = (crops - mean).reshape(len(crops), -1)
    light = np.stack([np.ones_like(mean), mean - mean.mean()]).reshape(2, -1)
    light /= np.linalg.norm(light, axis=1, keepdims=True) + 1e-30
    moved = moved - moved.mean(axis=0)
    course = (moved @ np.linalg.eigh(moved.T @ moved)[1][:, -1]).astype(np.float32)
    # The power method frees the course from the noise of the background.
    for _ in range(2):
        pattern = course @ changes
        course = changes @ (pattern - light @ pattern @ light)
        course /= np.linalg.norm(course) or 1
    pattern = course @ changes
    rest = np.vdot(changes, changes) - pattern @ pattern - np.sum((changes @ light.T) ** 2)
    variance = max(float(rest), 0) / changes.size
    # A pattern that is fitted to noise holds more than one frame's share of it.
    noise = variance * (1 + (len(crops) / mean.size) ** 0.5) ** 2
    weighted = weights.ravel() * pattern
    power = weighted @ pattern - noise
    if not power > 0.5 * noise:
        return None
    taps = np.array([1, -8, 0, 8, -1]) / 12
    slopes = np.stack([ndimage.correlate1d(mean, taps, axis).ravel() for axis in (1, 0)])
    pull, matrix = slopes @ weighted, slopes * weights.ravel() @ slopes.T
    explained = pull @ np.linalg.solve(matrix + (1e-3 * matrix.trace() + 1e-30) * np.eye(2), pull)
    swing = float(power / (np.linalg.norm(pull) + 1e-30) / len(crops) ** 0.5)
    pattern, is_uniform = pattern.reshape(mean.shape), explained > _UNIFORM * power
    if not is_uniform:
        pattern *= ndimage.gaussian_filter(pattern**2, 1.0) > 2.5 * variance
    share = variance * np.count_nonzero(pattern) / (np.vdot(pattern, pattern) + 1e-30)
    return _Change(pattern, swing, bool(is_uniform or not pattern.any()), float(share))


def _matched(
    frame: NDArray[Any], box: NDArray[Any], limits: tuple[float, float], pattern: NDArray[Any]
) -> Templates:
    """Return a template whose filter is the `pattern` of change.

    The background's slopes have nothing in common with that, so they drop out of the filter's gain.
    """
    from scipy import ndimage

    power = ndimage.gaussian_filter(pattern**2, 1.0)
    templates = Templates(frame, box[None], limits, power / (power + 0.1 * power.max()) + 1e-6)
    _keep_across(templates, pattern, 1)
    along = (templates.slopes * pattern).sum(axis=(1, 2, 3))
    along /= np.linalg.norm(along) or 1
    main, other = np.tensordot([along, (-along[1], along[0])], templates.probes, 1)
    main = pattern[None] * np.linalg.norm(main) / np.linalg.norm(pattern)
    templates.probes = np.stack([main, other])
    return templates


def _keep_across(templates: Templates, picture: NDArray[Any], weights: Any) -> None:
    """If the `picture` is of a plain beam, blind the templates to the background along it."""
    slopes = (np.array(np.gradient(picture)[::-1]) * np.sqrt(weights)).reshape(2, -1)
    values, axes = np.linalg.eigh(slopes @ slopes.T)
    if values[0] < _EDGE_LIKE * values[1]:
        across = np.outer(axes[:, 1], axes[:, 1])
        templates.slopes = np.tensordot(across, templates.slopes, 1)
        templates.probes = np.tensordot(across, templates.probes, 1)


def _masked(
    sample: Sample,
    frame: NDArray[Any],
    box: NDArray[Any],
    limits: tuple[float, float],
    crops: NDArray[Any],
    camera: NDArray[Any],
) -> Templates | None:
    """Return a template of something that swings across a background, if the box holds such.

    Its weights start where the reference differs most from the other frames, and then go to the
    pixels that stay the same when the frames follow the motion.
    """
    from scipy import ndimage

    reference = cut(frame, box[None])[0].astype(np.float32)
    squares = (crops - reference) ** 2
    change, totals = ndimage.gaussian_filter(squares.mean(axis=0), 1.0), squares.sum(axis=(1, 2))
    # Where the object was, every displaced frame differs; where it only passes, few do.
    lasting = np.quantile(squares[totals >= np.quantile(totals, 0.5)], 0.3, axis=0)
    lasting = ndimage.gaussian_filter(lasting, 1.0)
    weights = (lasting / (lasting.max() or 1)) ** 2 + 1e-6
    window, own = frame[sample.window], box - [*sample.corner, 0, 0]
    for _ in range(_ROUNDS):
        templates = Templates(window, own[None], limits, weights)
        poses = track(Source(sample.context, sample.frames), window, [templates])[0].poses[:, 0]
        is_found = ~np.isnan(poses[:, 0])
        if is_found.mean() < 0.5:
            return None
        following = sample.steady(box, np.where(is_found[:, None], poses, camera))[is_found]
        left = ndimage.gaussian_filter(((following - reference) ** 2).mean(axis=0), 0.7)
        # A pixel of the background is better explained by staying than by following.
        share = change / (change + left + 1e-30)
        weights = share**4 / (left + 0.05 * change.max() + 1e-30)
    if not share.min() < 0.5 < share.max():
        return None
    templates = Templates(frame, box[None], limits, weights)
    _keep_across(templates, following.mean(axis=0), weights)
    return templates
