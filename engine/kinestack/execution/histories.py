"""A few pixels of a stack through all frames, wherever the stack is held."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution.source import Source


def histories(source: Source, places: NDArray[np.int32]) -> NDArray[Any]:
    """Return the pixels at rising `places` on the host, as (frames, pixels) in the stored type.

    Only their rows are read, and those do not go to a GPU for it.
    """
    source = source.on_host()
    found = np.empty((source.frame_count, len(places)), source.dtype)
    for band, first in _bands(source, np.unique(places // source.shape[2])):
        inside = slice(*np.searchsorted(places, [first, first + band.shape[1]]).tolist())
        columns = backend.home_of(band).put(places[inside] - first)
        found[:, inside] = backend.to_host(band.take(columns, axis=1))
    return found


def _bands(source: Source, rows: NDArray[Any]) -> Iterator[tuple[Array, int]]:
    """Yield (frames, pixels) matrices that hold the `rows`, each with its first place."""
    count, _, width = source.shape
    if source.whole is not None:
        yield source.whole.reshape(count, -1), 0
        return
    # Rows of one chunk of a file are read together, so that it is decoded once.
    most = source.context.budget // (8 * width * source.history_bytes)
    together = max(1, min(most, getattr(source.nearest_copy, "batch_rows", 1)))
    groups = np.split(rows, 1 + np.flatnonzero(np.diff(rows // together)))
    spans = [range(group[0], group[-1] + 1) for group in groups]
    if source.shares is None:
        yield from source.bands(spans)
        return
    for span in spans:
        band = source.frames(range(count), slice(span.start, span.stop))
        yield band.reshape(count, -1), span.start * width
