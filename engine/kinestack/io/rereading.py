"""A second reading of a stack's selection, which may keep its colours."""

from typing import Any

import numpy as np

from kinestack.io.options import as_slice
from kinestack.io.reader import Array, Reader


class Rereader(Reader):
    """Reads `ranges` through the format's `twin` if it has one, and otherwise from `channels`.

    These are three stacks of one colour each, which it closes, or `stack` alone.
    """

    def __init__(
        self,
        stack: Any,
        twin: Reader | None,
        channels: list[Any],
        ranges: tuple[range, ...],
        colour: bool,
    ) -> None:
        frames, height, width = stack.shape
        self.shape = frames, height, width * (3 if colour else 1)
        self.dtype, self.chunk_frames = stack.dtype, stack.batch_frames
        self._twin, self._ranges, self._colour = twin, ranges, colour
        self._channels = channels or [stack]
        self._opened = [twin] if twin else channels

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        is_whole = out.shape[2] == self.shape[2]
        block = out if is_whole else np.empty((*out.shape[:2], self.shape[2]), self.dtype)
        pixels = block.reshape(*block.shape[:2], -1, 3) if self._colour else block
        if self._twin is not None:
            parts = self._ranges[0][frames], self._ranges[1][rows], self._ranges[2]
            first, second, third = map(as_slice, parts)
            self._twin.read(first, second, third, pixels)
        else:
            for index, channel in enumerate(self._channels):
                (pixels[..., index] if self._colour else pixels)[...] = channel[frames, rows]
        if not is_whole:
            out[...] = block[..., columns]

    def close(self) -> None:
        for part in self._opened:
            part.close()
