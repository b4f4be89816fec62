"""The frames to magnify: grey or colour, read several times over, and turned into planes."""

import math
from dataclasses import replace

import numpy as np

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.execution import Context, Source, StackLike, Workspace
from kinestack.execution.inputs import accepted
from kinestack.execution.interleaving import interleaved
from kinestack.execution.repair import repaired_alike
from kinestack.execution.resampling import evenly
from kinestack.io.channels import LUMA_NOTE
from kinestack.io.time_axis import Fps
from kinestack.pyramid.framewise import require_finite
from kinestack.quality.screening import VIBRATION, screened_pass
from kinestack_kernels.magnify import planes as kernels

FEWEST_FRAMES = 8
_SAMPLES = 5


def extremes(frame: Array) -> tuple[float, float]:
    """A frame's least and greatest value, but for lone pixels far outside, such as hot ones."""
    low, high = float(frame.min()), float(frame.max())
    if len(frame) < 2:
        return low, high
    xp = backend.home_of(frame).xp
    least = float(xp.maximum(frame[1:], frame[:-1]).min())
    most = float(xp.minimum(frame[1:], frame[:-1]).max())
    if (spread := most - least) <= 0:
        return low, high
    return least if low < least - spread else low, most if high > most + spread else high


def finite_frames(source: Source, span: range, work: Workspace) -> Array:
    """Read the frames of `span`, which becomes that of `work`, and refuse NaN among them."""
    work.span = span
    require_finite(frames := source.read(span.start, span.stop), work)
    return frames


class Footage:
    """A stack of shape (T, H, W) or (T, H, W, 3), or a file whose colours are then kept."""

    def __init__(
        self, context: Context, data: StackLike, fps: Fps = None, screen: bool = True
    ) -> None:
        is_plain = not hasattr(data, "coords")
        self.is_interleaved = is_plain and tuple(getattr(data, "shape", ()))[3:] == (3,)
        self.context, self.screen = context, screen
        self.given = backend.adopt(data) if self.is_interleaved else accepted(context, data)
        self._data = interleaved(self.given) if self.is_interleaved else self.given
        self.source = Source(context, self._data, least_frames=FEWEST_FRAMES, fps=fps, raw=True)
        if self.is_interleaved and hasattr(data, "attrs"):
            self.source.time_axis = io.wrap(data, axes="THWC", channel=0).time_axis.at_rate(fps)
        stack = self._stack = self.source.stack
        has_colour = self.is_interleaved or (stack is not None and stack.has_colour)
        # The colours of a pixel lie side by side, so there only whole frames are judged.
        side_by_side = 3 if self.is_interleaved else 1
        treatment = replace(VIBRATION, judges_pixels=not has_colour, channels=side_by_side)
        self.source, _ = screened_pass(self.source, treatment, screen, lambda source: None)
        self._mended: Source | None = self.source
        self.recorded = self.source
        """The source of the sound frames, before those that are missing are filled in."""
        if not self.source.time_axis.is_even:
            self.is_interleaved = has_colour
            colours = self.reading(context, colour=True)
            colours.stand_in_for(self.source, self.source.time_axis)
            self.source = evenly(colours)
            self._data, self._stack, self._mended = self.source.data, None, None
        self.channels = 3 if has_colour else 1
        self.frames, height, width = self.source.shape
        self.size = height, width // (3 if self.is_interleaved else 1)
        self.colour_axis = (3,) * (self.channels > 1)
        """What follows the rows and the columns in the shape of a frame."""
        self.dtype = self.source.dtype
        self.real = np.promote_types(self.dtype, np.float32).type
        self.notes = tuple(n for n in self.source.notes if self.channels == 1 or n != LUMA_NOTE)
        self.limits = self._limits()
        """The `extremes` of a few frames."""
        self.range = (self.limits[1] - self.limits[0]) or 1.0

    def reading(self, context: Context, colour: bool = False) -> Source:
        """A source with a place of its own in the file. Without `colour`, it may give luma."""
        data = self._data
        if (stack := self._stack) is not None:
            data = self.context.cleanup.enter_context(stack.reread(colour and stack.has_colour))
        source = Source(context, data, raw=True)
        return source if self._mended is None else repaired_alike(source, self._mended)

    def planes(self, frames: Array, colour: bool, work: Workspace) -> Array:
        """Each channel or the luma of some frames, centred and scaled to a range of about one."""
        count, (height, width) = len(frames), self.size
        channels = frames.shape[2] // width
        mixed = channels > 1 and not colour
        out = work.scratch("planes", (count * (1 if mixed else channels), *self.size), np.float32)
        levels = self.real(sum(self.limits) / 2), self.real(1 / self.range)
        arguments = frames, *levels, out, self.real, channels, mixed
        work.device.launch(kernels.split, count * height, width, *arguments)
        return out

    def add(self, frames: Array, change: Array, work: Workspace, out: Array) -> None:
        """Write the frames plus a change of their planes."""
        is_whole = out.dtype.kind == "u"
        top = self.real(np.iinfo(out.dtype).max if is_whole else 0)
        types = self.real, out.dtype.type, self.channels, len(change) // len(frames), is_whole
        arguments = frames, change, self.real(self.range), top, out, *types
        work.device.launch(kernels.add_change, len(frames) * self.size[0], self.size[1], *arguments)

    def as_bytes(self, frames: Array) -> Array:
        """The frames with `limits` as black and white."""
        levels = (frames - self.real(self.limits[0])) * self.real(255 / self.range)
        return (levels + self.real(0.5)).clip(0, 255).astype(np.uint8)

    def _limits(self) -> tuple[float, float]:
        if self.dtype == np.uint8:
            return 0.0, 255.0
        work, low, high = Workspace(self.context.device), math.inf, -math.inf
        source = self.reading(replace(self.context), colour=True)
        for index in np.linspace(0, self.frames - 1, _SAMPLES).astype(int).tolist():
            least, most = extremes(finite_frames(source, range(index, index + 1), work)[0])
            low, high = min(low, least), max(high, most)
        return low, high
