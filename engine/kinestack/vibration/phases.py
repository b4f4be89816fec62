"""From frames to the local phase of each cell and band over time, in one streamed pass.

Each band b is taken at every second sample of its level, which is all that it needs. A cell's phase
change is the angle of Σ b·conj(reference): the mean change of its samples, weighted by their
squared amplitude. The reference is the first frame.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import FrameStep, Source, Workspace, map_frames
from kinestack.execution.resampling import evenly
from kinestack.execution.scratch import ScratchStack
from kinestack.quality.tracking import grey_limits
from kinestack.vibration.cells import CELL, LANES, CellGrid
from kinestack.vibration.signals import Signals
from kinestack_kernels import phase, spectra

_LEAST_COHERENCE = 0.25
"""Below this share of a band's energy in common with the frame before, its phase is noise."""
_CHUNK_PIXELS = 2**17
"""Fewer at a time lose more to their launches than they gain from the cache."""
_BLANK = 1e-8
"""A frame is blank below this share of the typical frame's energy in the bands."""
_SAMPLED_FRAMES = 96
_CLEAR = 10
"""A cell's texture is clear if its energy is so many times that of the noise."""


class Survey(NamedTuple):
    """What the pass over the frames has seen besides the phases."""

    texture: NDArray[np.float32]
    """(K, cells): the weights that the reference alone would give."""
    stale: NDArray[np.bool_]
    """(cells,): whether a cell with a clear texture has at some time lost its likeness to it."""
    is_coherent: bool
    """Whether successive frames share a pattern."""
    frozen: float
    """The share of the frames in which a typical cell that ever changes is the same as before."""
    frames: NDArray[np.intp]
    """A sample of the frames, at random so that no period is missed."""
    brightness: Source
    """(T, rows, columns): the mean of each finest cell, less `level` and over `unit`."""
    level: float
    unit: float


@dataclass(frozen=True)
class Phases:
    """The phase signals, in the order (orientation, cell), and what is known about each."""

    grid: CellGrid
    signals: Signals
    weights: NDArray[np.float32]
    """(K, cells): the energy of the texture, which is inverse to the variance of the phase."""
    gradients: NDArray[np.float32]
    """(2, K, cells): radians for each pixel of motion to the right, and downwards."""
    first_frame: NDArray[Any]

    def weighted(self, weights: NDArray[Any]) -> Self:
        """Return the same signals with other weights."""
        weights = np.asarray(weights / weights.sum(), np.float32)
        return replace(self, weights=weights, signals=Signals(self.signals.source, weights.ravel()))

    def edited(self, edit: Callable[[Array, slice], None]) -> Self:
        """Return the phases after `edit` has changed each run of (frames, signals) in place."""
        source = self.signals.source
        context, store = source.context, source.data
        room = min(context.budget // 8, 4 * context.device.tile_bytes)
        batch = max(1, room // (16 * self.weights.size))
        for start in range(0, source.frame_count, batch):
            frames = slice(start, min(start + batch, source.frame_count))
            values = source.read(frames.start, frames.stop)
            edit(values.reshape(len(values), -1), frames)
            backend.assign(store, frames, values)
        # The old source may hold a copy of what is on disk.
        fresh = Source(context, store)
        fresh.stand_in_for(source, source.time_axis)
        return replace(self, signals=Signals(fresh, self.signals.weights))

    def less(self, courses: NDArray[Any], loads: NDArray[Any]) -> Self:
        """Return the phases less (n, T) `courses` times their (n, signals) `loads`."""
        arrays = [np.ascontiguousarray(array, np.float32) for array in (courses.T, loads)]
        table, factors = self.signals.source.context.device.put_all(arrays)

        def subtract(values: Array, frames: slice) -> None:
            values -= table[frames] @ factors

        return self.edited(subtract)

    def evenly(self, recording: Source) -> Self:
        """Return the phases at even times, if the frames of their `recording` are not."""
        if recording.time_axis.is_even:
            return self
        source = self.signals.source
        source.stand_in_for(recording, recording.time_axis)
        even = evenly(source, pixels=self.signals.places)
        return replace(self, signals=Signals(even, self.signals.weights))

    def normal_matrices(self) -> NDArray[np.float64]:
        """(2, 2, cells): the left side of each cell's least squares for its motion."""
        weighted = self.gradients * self.weights.astype(np.float64)
        return np.asarray(np.einsum("ikc,jkc->ijc", weighted, self.gradients))

    def cell_pulls(self, frames: NDArray[np.intp]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return both sides of the least squares for the motion of the finest cells in `frames`.

        They are (2, 2, rows, columns) and (frames, 2, rows, columns).
        """
        source, finest = self.signals.source, self.grid.levels[:2]
        context, cells = source.context, finest[-1].cells.stop
        pull = context.device.put((self.gradients * self.weights)[..., :cells])
        batch, pulls = max(1, context.budget // (64 * self.weights.size)), []
        for start in range(0, len(frames), batch):
            values = source.frames(frames[start : start + batch])
            values = values.reshape(len(values), *self.weights.shape)[..., :cells]
            both = sum(values[:, None, k] * pull[:, k] for k in range(self.grid.orientations))
            pulls.append(sum(level.image(both) for level in finest))
        matrices = self.normal_matrices()
        left = np.sum([level.image(matrices) for level in finest], axis=0)
        return left, backend.to_host(context.xp.concatenate(pulls))

    def mean_motion(self) -> NDArray[np.float64]:
        """(2, K, cells): the factors that turn all phases into one motion, right and down."""
        # Along parallel edges no motion can be seen, and none is reported.
        inverse = np.linalg.pinv(self.normal_matrices().sum(axis=2), rcond=3e-3, hermitian=True)
        return np.asarray(np.tensordot(inverse, self.gradients * self.weights, 1))


class _Pooling(FrameStep):
    stage = "local phase"
    overlap = 1
    frame_bytes = 0

    def __init__(self, source: Source, grid: CellGrid) -> None:
        context, self.grid = source.context, grid
        self.cells = -(-grid.size[0] // CELL), -(-grid.size[1] // CELL)
        pixels = math.prod(grid.bank.size)
        working = (32 + 12 * grid.orientations) * pixels
        room = max(context.device.tile_bytes, _CHUNK_PIXELS // pixels * working)
        self.chunk = max(1, min(room, context.budget // 8) // working)
        """Frames are transformed this many at a time, so that they stay in the cache."""
        self.least_batch = max(24, self.chunk)
        self.fixed_bytes = (min(self.chunk, source.frame_count) + 1) * working
        self.result_bytes = 4 * (phase.PRODUCTS + 1) * grid.orientations * grid.length
        context.require(5 * working, "the local phase of one frame", "select a smaller region")

        work = Workspace(context.device)
        work.span = range(1)
        first = self.grid.cut(source.read(0, 1), work)
        self.first_frame = backend.to_host(first[0]).copy()
        low, high = grey_limits(self.first_frame)
        if low == high:
            raise InputError(
                "frame 0 is blank where it is analysed, so it has no texture to follow; "
                "select other frames (--frames), another region or another channel"
            )
        self.levels = (low + high) / 2, (high - low) / 2, 1 / (high - low) / pixels
        rows, columns, self.fades = grid.extension
        self.sources = rows + grid.rows.start, columns + grid.columns.start
        self.masks = [context.device.keep(masks) for masks in grid.bank.bands]
        self.reference, self.responses = self._measure_reference(first, work)

    def __call__(self, frames: Array, work: Workspace) -> tuple[Array, Array]:
        """Return the products of all frames but the first, and the brightness of all."""
        self.grid.cut(frames, work)
        cells = self.cells
        brightness = work.device.empty((len(frames), *cells), np.float32)
        products = self._products(len(frames) - 1, work)
        last = None
        for turn, start in enumerate(range(0, len(frames), self.chunk)):
            extended = self._extend(
                frames[start : start + self.chunk], self.sources, self.levels, work
            )
            sums = brightness[start : start + self.chunk]
            groups = len(sums) * cells[0]
            work.device.launch(phase.pool_brightness, groups, cells[1], extended, sums, CELL)
            bands = self._bands(extended, work, turn % 2)
            if last is not None:
                self._pool(
                    [b[:1] for b in bands], last, self.reference, products[start - 1 :], work
                )
            if len(extended) > 1:
                later, earlier = [b[1:] for b in bands], [b[:-1] for b in bands]
                self._pool(later, earlier, self.reference, products[start:], work)
            last = [band[-1:] for band in bands]
        return products, brightness

    def _measure_reference(self, first: Array, work: Workspace) -> tuple[list[Array], Array]:
        """The reference's bands, and their products with themselves and with its two derivatives'.

        Those say how each cell's phase would change if the region moved, at its edges too.
        """
        xp, fft, size = work.xp, work.device.fft, self.grid.bank.size
        own = self.grid.extension[:2]
        image = self._extend(xp.ascontiguousarray(first), own, self.levels, work).copy()
        rates = np.fft.rfftfreq(size[1])[None], np.fft.fftfreq(size[0])[:, None]
        spectrum = fft.rfft2(image[0])
        ramps = work.device.put_all([(2j * np.pi * rate).astype(np.complex64) for rate in rates])
        slopes = fft.irfft2(xp.stack([spectrum * ramp for ramp in ramps]), size)
        slopes = self._extend(xp.ascontiguousarray(slopes), own, (0, np.inf, 1), work)
        bands = self._bands(xp.concatenate([image, slopes]), work, 0)
        reference, products = [band[:1].copy() for band in bands], self._products(3, work)
        self._pool(bands, bands, reference, products, work)
        return reference, xp.concatenate(
            [products[:1, phase.ENERGY], -products[1:, phase.REFERENCE_IM]]
        )

    def _products(self, frames: int, work: Workspace) -> Array:
        shape = frames, phase.PRODUCTS, self.grid.orientations, self.grid.length
        products = work.device.empty(shape, np.float32)
        products[..., self.grid.levels[-1].cells.stop :] = 0
        return products

    def _extend(
        self, frames: Array, sources: tuple[Any, Any], levels: tuple[float, ...], work: Workspace
    ) -> Array:
        real = np.promote_types(frames.dtype, np.float32).type
        out = work.scratch("extended", (len(frames), *self.grid.bank.size), np.float32)
        tables = (work.constant(table) for table in (*sources, self.fades))
        arguments = frames, *tables, self.grid.size[1], *map(real, levels), out, real
        work.device.launch(phase.extend, len(out) * out.shape[1], out.shape[2], *arguments)
        return out

    def _bands(self, images: Array, work: Workspace, slot: int) -> list[Array]:
        spectrum, bands = work.device.half_spectra_of(images), []
        halved = spectrum.shape != images.shape
        for level, masks in enumerate(self.masks):
            count, height, width = masks.shape[0], masks.shape[1] // 2, masks.shape[2] // 2
            shape = len(images), count, height, 2 * width
            folded = work.scratch(f"bands {level} {slot}", shape, np.float32)
            arguments = spectrum.view(np.float32), masks, folded, count, halved
            work.device.launch(spectra.fold_spectra, len(images) * height, width, *arguments)
            bands.append(work.device.inverse(folded.view(np.complex64)).view(np.float32))
        return bands

    def _pool(
        self,
        bands: list[Array],
        earlier: list[Array],
        reference: list[Array],
        products: Array,
        work: Workspace,
    ) -> None:
        for level, *triple in zip(self.grid.levels, bands, earlier, reference, strict=True):
            groups = len(triple[0]) * self.grid.orientations * level.rows
            cells = level.rows, level.columns, level.first, products, level.tall, level.wide
            work.device.launch(phase.pool_products, groups, level.columns, *triple, *cells)


def local_phases(source: Source, grid: CellGrid, sums_steps: bool) -> tuple[Phases, Survey]:
    """Go through the frames once, and keep only the pooled phases.

    With `sums_steps`, a cell that has moved too far from the reference follows the sum of its steps
    from frame to frame. That suits a sound, to which a slip does no harm.
    """
    context, frames = source.context, source.frame_count
    xp, groups = context.xp, grid.length // LANES
    layout = grid.orientations, groups, LANES
    step = _Pooling(source, grid)  # It has the first claim on the budget.
    store = signal_store(source, (frames, grid.orientations * groups, LANES))
    light = signal_store(source, (frames, *step.cells))
    state, energies, repeats = xp.zeros((phase.STATES, *layout), np.float32), [], 0
    energy = step.responses[0].sum(axis=0).reshape(groups, LANES)
    for span, (products, brightness) in map_frames(source, step):
        batch = context.device.empty((len(span), *layout), np.float32)
        by_lane = products.reshape(len(span), -1, *layout)
        arguments = by_lane, energy, state, batch, grid.orientations, sums_steps
        context.device.launch(phase.track, groups, LANES, *arguments)
        batch = batch.reshape(len(span), -1, LANES)
        backend.assign(store, np.s_[span.start + 1 : span.stop + 1], batch)
        energies.append(products[:, phase.ENERGY].sum(axis=(1, 2)))
        backend.assign(light, np.s_[span.start : span.stop + 1], brightness)
        repeats = repeats + (brightness[1:] == brightness[:-1]).sum(axis=0)
    sums, by_frame, responses, repeats = backend.all_to_host(
        state, xp.concatenate(energies), step.responses, repeats
    )
    _refuse_blank(by_frame)

    sums = sums.reshape(phase.STATES, grid.orientations, -1)
    stale = sums[phase.STALE, 0] > 0
    means = sums / (frames - 1)
    weights, texture, is_clear = _weights(grid, means, responses[0], stale & sums_steps)
    gradients = _gradients(grid, responses, stale & sums_steps)
    signals = Signals(Source(context, store), weights.ravel())
    is_coherent = any(
        level.image(sums[phase.STEP_RE]).sum()
        > 2 * _LEAST_COHERENCE * level.image(sums[phase.ENERGY]).sum()
        for level in grid.levels
    )
    sample = np.sort(np.random.default_rng(0).permutation(frames)[:_SAMPLED_FRAMES])
    scale = step.levels[0], 1 / (CELL**2 * step.levels[2])
    changing = repeats[repeats < frames - 1] / (frames - 1)
    frozen = float(np.median(changing)) if changing.size else 0
    survey = Survey(
        texture, stale & is_clear, is_coherent, frozen, sample, Source(context, light), *scale
    )
    return Phases(grid, signals, weights, gradients, step.first_frame), survey


def signal_store(source: Source, shape: tuple[int, int, int]) -> Any:
    """Room for the signals: on the device, or else on disk. The first frame's are zero."""
    context, size = source.context, 4 * math.prod(shape)
    if size <= context.budget // 2:
        context.budget -= size
        store = context.device.empty(shape, np.float32)
    else:
        store = context.cleanup.enter_context(ScratchStack(shape, np.dtype(np.float32)))
    backend.assign(store, np.s_[0:1], context.xp.zeros((1, *shape[1:]), np.float32))
    return store


def _refuse_blank(energies: NDArray[Any]) -> None:
    blank = np.flatnonzero(energies <= _BLANK * np.median(energies)) + 1
    if blank.size:
        raise InputError(
            f"{blank.size} of the frames are blank, from frame {blank[0]} to {blank[-1]}, and "
            "would pass for motion; select a run without them (--frames)"
        )


def _weights(
    grid: CellGrid, means: NDArray[Any], reference: NDArray[Any], is_adrift: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.bool_]]:
    """Return the weights, those of the reference alone, and whether a cell's texture is clear.

    A weight is the energy that lasts from frame to frame, over the cell's area, and less where that
    is a small share of the whole.
    """
    tiny = np.finfo(np.float32).tiny
    lasting = np.hypot(means[phase.STEP_RE], means[phase.STEP_IM])
    coherence = lasting / means[phase.ENERGY].clip(min=tiny)
    # What the reference does not show, such as a lamp that was off, has no phase against it.
    weights = np.where(is_adrift, lasting, np.minimum(lasting, 2 * reference))
    weights = np.where(coherence > _LEAST_COHERENCE, weights * coherence**4, 0)

    areas, noise = np.zeros((2, grid.length), np.float32)
    for level in grid.levels:
        areas[level.cells] = level.spacing**2
        noise[level.cells] = level.tall * level.wide / level.spacing**2
    fleeting = (means[phase.ENERGY] - lasting)[:, grid.levels[0].cells].mean(axis=0)
    noise *= max(np.quantile(fleeting, 0.2), 0) / noise[0]
    texture = reference * (1 - noise / (reference + noise + tiny)) ** 4
    is_clear = reference.mean(axis=0) > _CLEAR * noise
    total = max((weights * areas).sum() or (texture * areas).sum(), tiny)
    return weights * areas / total, texture * areas / total, is_clear


def _gradients(
    grid: CellGrid, measured: NDArray[Any], stale: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """The reference's phase gradients; a cell that has left the reference gets its band's mean."""
    measured = measured.copy()
    for level in grid.levels:
        part = measured[..., level.cells]
        part[...] = np.where(stale[level.cells], part.sum(axis=2, keepdims=True), part)
    return np.asarray(measured[1:] / measured[0].clip(min=np.finfo(np.float32).tiny), np.float32)
