"""Interlaced video, whose even and odd rows are two pictures taken one after the other."""

import itertools
from collections.abc import Iterable
from fractions import Fraction

import av
import av.filter
import numpy as np

from kinestack.io.reader import Array

_JUDGED_FRAMES = 24
_JUDGED_COLUMNS = 512


def field_order(frames: Iterable[av.VideoFrame]) -> tuple[int, int] | None:
    """Return the first row of the earlier and of the later field; None if they are one picture.

    The frames are marked as interlaced. But camcorders mark whole pictures so, to suit the formats
    of television, and programs get the order wrong. Motion in the first frames shows both faults:
    true fields differ as much within a frame as from the later one to the next frame's earlier.
    """
    frames = iter(frames)
    first = next(frames)
    earlier = 0 if first.height % 2 or _top_field_is_first(first) else 1
    marked = earlier, 1 - earlier

    def fields(frame: av.VideoFrame) -> list[Array]:
        narrow = frame.reformat(min(first.width, _JUDGED_COLUMNS), first.height, "gray")
        pixels = narrow.to_ndarray().astype(np.float32)
        return [spread(pixels[row::2], row, first.height) for row in marked]

    pictures = map(fields, itertools.chain([first], itertools.islice(frames, _JUDGED_FRAMES)))
    changes = []
    for before, after in itertools.pairwise(pictures):
        within = (_change(*before) + _change(*after)) / 2
        across = _change(before[1], after[0]), _change(before[0], after[1])
        changes.append([across[0] - within, across[1] - within, _change(before[0], after[0])])
    if len(changes) < 3:
        return marked
    as_marked, as_swapped, per_frame = np.transpose(changes)
    if np.mean(np.minimum(as_marked, as_swapped) > 0.4 * per_frame) > 0.6:
        return None
    # Lossy coding alone gives either order a misfit of some hundredths of a frame's change.
    floor = max(3 * abs(as_swapped.mean()), 0.1 * per_frame.mean())
    return (marked[1], marked[0]) if abs(as_marked.mean()) > floor else marked


def spread(field: Array, first_row: int, height: int, top: int | None = None) -> Array:
    """Return a field at the frame's height, with the rows between its own from a cubic.

    Pixels so keep their shape and place, where bare fields would jump by a row. Whole numbers are
    rounded, and kept between 0 and `top`.
    """
    out = np.empty((height, *field.shape[1:]), field.dtype)
    out[first_row::2] = field
    rows = np.concatenate([field[:1], field[:1], field, field[-1:], field[-1:]], dtype=np.float32)
    rows = rows[1 - first_row :][: height - len(field) + 3]
    between = (9 * (rows[1:-2] + rows[2:-1]) - rows[:-3] - rows[3:]) / 16
    out[1 - first_row :: 2] = between if top is None else np.rint(between).clip(0, top)
    return out


def _top_field_is_first(frame: av.VideoFrame) -> bool:
    """PyAV does not show this flag, but FFmpeg's filter hands out views of the fields in order."""
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add("separatefields"), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull().planes[0].buffer_ptr == frame.planes[0].buffer_ptr


def _change(before: Array, after: Array) -> float:
    return float(np.mean(np.square(after - before)))
