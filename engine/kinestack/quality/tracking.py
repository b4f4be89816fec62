"""Following boxes through the frames, by Lucas and Kanade's method (Baker and Matthews, 2004).

Each frame is fitted to the reference, so errors do not add up, and a box that was lost is found
again. That is a chain of small steps and searches, which is the host's work on any device.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import workers
from kinestack.execution import Source
from kinestack.execution.threads import prefetched

Box = tuple[int, int, int, int]
"""The top, the left, the height and the width, in pixels."""

_BORDER = 5
_EDGE_LIKE = 0.02
"""With less than this share of its information in the weaker direction, a box is a plain edge."""
_LEAST_LIKENESS = 0.5
_FADED = 0.7
"""A box is lost below this share of the likeness that it has in its better frames."""
_HEADROOM = 0.3
_BATCH_BYTES = 2**23


class Tracks(NamedTuple):
    """Where some boxes were in each frame."""

    poses: NDArray[np.float32]
    """(T, boxes, 2): pixels right and down, or NaN. An affine map adds its matrix less one."""
    likeness: NDArray[np.float32]
    """(T, boxes): the correlation with the reference."""


def grey_limits(frame: NDArray[Any]) -> tuple[float, float]:
    """Return the range to which frames are held, so that no lone pixel outweighs the picture.

    It is that of the pixels which a neighbour bears out, with room for changes of light.
    """
    pairs = (frame[1:], frame[:-1]), (frame[:, 1:], frame[:, :-1])
    low = min(float(np.fmin.reduce(np.maximum(*pair), axis=None)) for pair in pairs)
    high = max(float(np.fmax.reduce(np.minimum(*pair), axis=None)) for pair in pairs)
    if not high > low:
        low, high = (float(end.reduce(frame, axis=None)) for end in (np.fmin, np.fmax))
    return low - _HEADROOM * (high - low), high + _HEADROOM * (high - low)


class Templates:
    """Boxes of one size in a reference frame, with the filters that turn a change into a motion.

    `weights` (boxes, h, w) say how much each pixel counts; by default they fall towards the edges.
    """

    def __init__(
        self,
        reference: NDArray[Any],
        boxes: Sequence[Box] | NDArray[Any],
        limits: tuple[float, float],
        weights: NDArray[Any] | None = None,
        *,
        affine: bool = False,
    ) -> None:
        from scipy import ndimage

        self.boxes = np.array(boxes, np.int64)
        height, width = self.boxes[0, 2:]
        self.levels = np.array([sum(limits) / 2, 2 / (limits[1] - limits[0] or 1)])
        wider = cut(reference, self.boxes, _BORDER)
        wider = np.nan_to_num((wider - self.levels[0]) * self.levels[1]).clip(-1, 1)
        inner = np.s_[..., _BORDER:-_BORDER, _BORDER:-_BORDER]
        if weights is None:
            weights = np.outer(_taper(height), _taper(width))
        weights = np.broadcast_to(weights, wider[inner].shape)
        self.weights = weights / weights.sum(axis=(1, 2), keepdims=True)
        wider -= self._mean(wider[inner])
        wider /= np.sqrt(self._mean(wider[inner] ** 2)).clip(min=1e-9)
        self.template = wider[inner]

        def slopes(images: NDArray[Any]) -> NDArray[Any]:
            taps = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60
            found = [ndimage.correlate1d(images, taps, axis)[inner] for axis in (2, 1)]
            if affine:
                y, x = np.ogrid[(1 - height) / 2 : height / 2, (1 - width) / 2 : width / 2]
                found += [slope * arm for slope in found for arm in (x, y)]
            return np.stack(found)

        self.slopes = slopes(wider)
        """(unknowns, boxes, h, w): how each template changes with each unknown."""
        # The finest detail is mostly noise and aliasing, so the filters are made of smooth slopes.
        self.probes = slopes(ndimage.gaussian_filter(wider, 1.0, axes=(1, 2), radius=3))
        self.probes *= self.weights
        self.seen = np.empty((len(self.boxes), 2, 2))
        """The projection onto the directions in which each box shows a motion."""

    def tables(self) -> NDArray[np.float32]:
        """Return what the kernel needs of each box."""
        from kinestack_kernels.tracking import MARGIN

        # Neither brightness nor contrast may pass for motion.
        probes = self.probes - self.weights * self.probes.sum(axis=(2, 3), keepdims=True)
        along = (probes * self.template).sum(axis=(2, 3), keepdims=True)
        probes -= self.weights * self.template * along
        response = np.einsum("ibyx,jbyx->bij", probes, self.slopes)
        if len(probes) == 2:
            inverse = np.linalg.pinv(response, _EDGE_LIKE)
        else:
            sizes = np.einsum("bii->bi", response)[..., None] * np.eye(len(probes))
            inverse = np.linalg.pinv(response + 1e-3 * sizes)
        self.seen = (inverse @ response)[:, :2, :2]
        filters = -np.einsum("bij,jbyx->ibyx", inverse, probes)
        rows = np.stack([self.weights, self.template, *filters], axis=1).astype(np.float32)
        rows = np.pad(rows, [(0, 0)] * 3 + [(0, MARGIN)])
        return rows.reshape(*rows.shape[:2], -1)

    def _mean(self, images: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((self.weights * images).sum(axis=(1, 2), keepdims=True))


def cut(frames: NDArray[Any], boxes: NDArray[Any], border: int = 0) -> NDArray[Any]:
    """Return (…, boxes, h, w): boxes of one size with a border. The frames' edges go on."""
    rows, columns = (
        (boxes[:, axis, None] + np.arange(-border, boxes[0, 2 + axis] + border)).clip(0, side - 1)
        for axis, side in enumerate(frames.shape[-2:])
    )
    return np.asarray(frames[..., rows[:, :, None], columns[:, None, :]])


def _on_host(source: Source) -> Source:
    """Return a source that spares the frames a trip to a GPU, unless they are watched there."""
    context = source.context
    if context.device.shares_host_memory or source.watcher is not None:
        return source
    if not backend.home_of(source.data).shares_host_memory:
        return source
    on_host = replace(context, device=backend.choose("cpu"), budget=context.host_room)
    return Source(on_host, source.data, raw=True)


class Tracker:
    """Follows groups of boxes through the `count` frames that it is given, in order.

    A tracker that `is_robust` lets pixels count for little where they do not follow their box.
    """

    def __init__(
        self,
        reference: NDArray[Any],
        groups: Sequence[Templates],
        count: int,
        *,
        is_robust: bool = False,
    ) -> None:
        from kinestack_kernels import tracking

        self.groups, self.is_robust, self.done = groups, is_robust, 0
        self.reach = max(32, min(reference.shape) // 4)
        tables = [group.tables() for group in groups]
        self.found = [np.empty((count, len(t), t.shape[1] - 1), np.float32) for t in tables]
        threads = min(backend.choose("cpu").threads, sum(map(len, tables)))
        self.sums = np.zeros((threads, 2, *np.add(reference.shape, 1)))
        tracking.integrate(reference, groups[0].levels, self.sums[0, 0])
        self.sums[1:, 0] = self.sums[0, 0]
        self.shares: list[list[tuple[Any, ...]]] = [[] for _ in range(threads)]
        """Each thread takes every so-manyth box, since neighbours are equally hard."""
        for (number, table), thread in product(enumerate(tables), range(threads)):
            part = slice((thread + number) % threads, None, threads)
            states = np.zeros((len(table[part]), tracking.STATES))
            states[:, tracking.USUAL], states[:, tracking.BEST] = 0.9, _LEAST_LIKENESS
            if len(states):
                boxes = groups[number].boxes[part].copy()
                self.shares[thread].append((number, part, boxes, table[part].copy(), states))

    def add(self, frames: NDArray[Any]) -> None:
        threads = len(self.shares)
        workers.together(partial(self._follow, frames), threads, threads)
        self.done += len(frames)

    def tracks(self) -> list[Tracks]:
        return [_judged(*pair) for pair in zip(self.found, self.groups, strict=True)]

    def _follow(self, frames: NDArray[Any], threads: slice) -> None:
        from kinestack_kernels.tracking import follow

        for share, sums in zip(self.shares[threads], self.sums[threads], strict=True):
            for number, part, boxes, tables, states in share:
                found, levels = self.found[number], self.groups[number].levels
                out = np.empty((len(frames), len(boxes), found.shape[2]), np.float32)
                follow(frames, levels, boxes, tables, self.reach, self.is_robust, sums, states, out)
                found[self.done : self.done + len(frames), part] = out


def track(
    source: Source,
    reference: NDArray[Any],
    groups: Sequence[Templates],
    watch: Callable[[range, NDArray[Any]], object] | None = None,
) -> list[Tracks]:
    """Follow each group's boxes in one pass over the frames, which `watch` is shown too."""
    source = _on_host(source)
    context, count = source.context, source.frame_count
    tracker = Tracker(reference, groups, count)

    def read(span: range) -> tuple[range, NDArray[Any]]:
        return span, backend.to_host(source.read(span.start, span.stop))

    batch = max(1, min(_BATCH_BYTES, context.host_room // 8) // reference.nbytes)
    spans = [range(start, min(start + batch, count)) for start in range(0, count, batch)]
    reads_ahead = context.device.shares_host_memory and source.stack is not None
    with closing(prefetched(read, spans) if reads_ahead else (read(s) for s in spans)) as batches:
        for span, frames in batches:
            tracker.add(frames)
            if watch is not None:
                watch(span, frames)
            context.report("tracking", span.stop, count)
    return tracker.tracks()


def _judged(values: NDArray[np.float32], group: Templates) -> Tracks:
    poses, likeness = values[..., :-1], values[..., -1]
    if poses.shape[2] == 2:
        poses = (poses.swapaxes(0, 1) @ group.seen.astype(np.float32)).swapaxes(0, 1)
    # A far match must be much better than staying put would be. If not, the box has only changed.
    shifts = poses[..., :2].swapaxes(0, 1)
    squares = (shifts**2).sum(axis=2).T
    if (is_far := squares > 1).any():
        slopes = group.slopes[:2]
        bends = np.einsum("ibyx,jbyx->bij", slopes * group.weights, slopes).astype(np.float32)
        total = np.trace(bends, axis1=1, axis2=2) + 1e-9
        staying = ((shifts @ bends) * shifts).sum(axis=2).T / (2 + squares * total / 2)
        noise = 1 - np.median(np.quantile(likeness[1:], 0.9, axis=0))
        poses[is_far & (1 - likeness > 0.5 * staying + 2 * noise)] = np.nan
    least = (_FADED * np.quantile(likeness, 0.9, axis=0)).clip(min=_LEAST_LIKENESS)
    poses[~(likeness >= least)] = np.nan
    return Tracks(poses, likeness)


def _taper(length: int) -> NDArray[np.float64]:
    """Return weights that rise over four pixels from each end."""
    inwards = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    return np.asarray(np.sin(np.pi / 2 * (inwards / min(4, length / 4)).clip(max=1)) ** 2)
