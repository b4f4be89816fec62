"""A second reading of a stack's selection, which may keep its colours."""

from dataclasses import replace

import numpy as np

from kinestack.io.opening import open_with
from kinestack.io.options import as_slice
from kinestack.io.reader import Array, Reader
from kinestack.io.stack import Stack


class Rereader(Reader):
    """Reads through the format's `twin` if it has one, and otherwise channel by channel."""

    def __init__(
        self, stack: Stack, twin: Reader | None, ranges: tuple[range, ...], colour: bool
    ) -> None:
        frames, height, width = stack.shape
        self.shape = frames, height, width * (3 if colour else 1)
        self.dtype, self.chunk_frames = stack.dtype, stack.batch_frames
        self._twin, self._ranges, self._colour = twin, ranges, colour
        self._channels = [stack]
        self._opened: list[Stack | Reader] = [twin] if twin else []
        if colour and twin is None:
            path, options = stack.recipe()
            self._channels = [open_with(path, replace(options, channel=c)) for c in range(3)]
            self._opened += self._channels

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
