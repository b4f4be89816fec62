"""The network's pass through a video. Its signals are then mixed just as local phases are."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, tensors
from kinestack.errors import InputError
from kinestack.execution import FrameStep, Source, Workspace, map_frames
from kinestack.learn import patches
from kinestack.learn.products import Head, Products
from kinestack.vibration.cells import CELL, LANES, CellGrid
from kinestack.vibration.phases import Phases, signal_store
from kinestack.vibration.signals import Signals
from kinestack.vibration.sound.recovery import Heard
from kinestack_kernels.templates import BLOCK

_DIRECTIONS = 4
_BATCH_PIXELS = 2**22
"""Smaller batches spend their time in Python, where threads wait for each other."""
_CACHE_LINE = 64
_NO_TEXTURE = 0.15
"""Below this likeness between the first two frames, the templates were drawn from noise."""
_LOST, _FADED = 0.25, 0.6
"""Shares of the second frame's likeness to the first."""
_REFERENCE_BYTES = 120, 20
"""For each pixel: in all, and further for each channel of the convolutions."""


class _Patches(FrameStep):
    stage = "patch motion"

    def __init__(
        self, network: patches.Network, place: torch.device, source: Source, grid: CellGrid
    ):
        self.grid = grid
        pixels, context = grid.size[0] * grid.size[1], source.context
        self.frame_bytes, self.result_bytes = 4 * pixels, 4 * _DIRECTIONS * grid.length
        self.least_batch = max(32, _BATCH_PIXELS // pixels)
        each = _REFERENCE_BYTES[0] + _REFERENCE_BYTES[1] * network.first.out_channels
        context.require(each * pixels, "the network's templates", "select a smaller region (--roi)")

        work = Workspace(context.device)
        work.span = range(1)
        self.first_frame = backend.to_host(grid.cut(source.read(0, 1), work)[0]).copy()
        values = self.first_frame.astype(float)
        if not (swing := float(np.ptp(values))) > 0:
            raise InputError(
                "frame 0 is blank where it is analysed, so it has no texture to follow; "
                "select other frames (--frames), another region or another channel"
            )
        image = tensors.tensor(((values - values.mean()) / swing).astype(np.float32)[None], place)
        reference = network.reference(image)

        # A frame's product with the templates' divergence says how well they still fit it.
        rows, columns = (side // CELL for side in grid.size)
        drawn = reference.templates[:, :2].reshape(rows, columns, 2, CELL, CELL)
        bends = patches.slopes(drawn.permute(2, 0, 3, 1, 4).reshape(2, *grid.size))
        fit = patches.patches_of(-(bends[0, 0] + bends[1, 1])[None, None])
        fit = fit - fit.mean(dim=2, keepdim=True)
        self.own_fit = (fit * patches.patches_of(image[None])).sum(dim=(1, 2)).cpu().numpy()
        templates = (torch.cat([patches.readout(reference), fit], dim=1) / swing).cpu().numpy()
        self.products = Products(context.device, grid, self.first_frame, templates)

        self.weights, self.gradients, projection = _directions(reference.information.cpu().numpy())
        layers = [torch.column_stack([one.weight, one.bias]).cpu().numpy() for one in network.head]
        self.head = Head(context.device, layers, projection, grid.length)
        context.budget -= templates.nbytes + values.nbytes

    def __call__(self, frames: Array, work: Workspace) -> tuple[Array, Array, Array]:
        """The signals, and how much less the templates fit in each frame and in each patch."""
        region = self.grid.cut(frames, work)
        if region.shape[2] < BLOCK * CELL:
            # A block then lies in several rows of patches, whose order no cache would foresee.
            # Reading a value of each cache line in plain order first saves a quarter of the time.
            region[..., :: _CACHE_LINE // frames.dtype.itemsize].max()
        room = work.scratch("products", (len(frames), *self.products.shape), np.float32)
        products = self.products(frames, room)
        fits = products[:, -1, : len(self.own_fit)]
        return self.head(products), fits.sum(axis=1), fits.sum(axis=0)


def local_motion(
    network: patches.Network, place: torch.device, source: Source, grid: CellGrid
) -> Heard:
    """Each patch's motion from the first frame, along four directions in the place of bands."""
    if min(grid.size) < CELL:
        raise InputError(f"the network needs a region of at least {CELL}×{CELL} pixels; enlarge it")
    rows, columns = (axis[: len(axis) // CELL * CELL] for axis in (grid.rows, grid.columns))
    grid = replace(grid, rows=rows, columns=columns, octaves=1, orientations=_DIRECTIONS)
    with tensors.threads(), tensors.allocating():
        step = _Patches(network, place, source, grid)
    frames = source.frame_count
    store = signal_store(source, (frames, _DIRECTIONS * grid.length // LANES, LANES))
    by_frame, by_patch = np.empty(frames), np.zeros(len(step.own_fit))
    for span, (signals, frame_fits, patch_fits) in map_frames(source, step):
        batch = signals.reshape(len(span), -1, LANES)
        backend.assign(store, slice(span.start, span.stop), batch)
        by_frame[span.start : span.stop] = backend.to_host(frame_fits)
        by_patch += backend.to_host(patch_fits)

    own = step.own_fit.astype(float).clip(min=1e-30)
    notes = _checked_likeness(1 + by_frame / own.sum())
    # Plain patches, and those that have moved away, lose their fit.
    weights = step.weights * (1 + by_patch / (frames - 1) / own).clip(0, 1) ** 2
    spare = grid.length - weights.shape[1]
    weights = np.pad(weights / weights.sum(), ((0, 0), (0, spare))).astype(np.float32)
    gradients = np.pad(step.gradients, ((0, 0), (0, 0), (0, spare)))
    found = Signals(Source(source.context, store), weights.ravel())
    return Heard(Phases(grid, found, weights, gradients, step.first_frame), notes)


def _directions(information: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """The signals' weights (K, patches), and what a pixel of true and of found motion adds to each.

    The directions are spread evenly once the whole picture's noise is made round. Those at right
    angles then share no noise, and their agreement tells sound from silence.
    """
    values, vectors = np.linalg.eigh(information.sum(axis=0, dtype=float))
    values = (values / values[1].clip(min=1e-300)).clip(min=1e-6)
    turns = np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
    axes = (vectors / np.sqrt(values)) @ np.stack([np.cos(turns), np.sin(turns)])
    axes /= np.linalg.norm(axes, axis=0)
    pulls = np.einsum("pij,jk->ikp", information, axes)
    weights = np.einsum("ikp,ik->kp", pulls, axes).clip(min=0)
    # The ridge that shrinks the motion along an edge is undone, since it would bend the noise.
    unshrunk = pulls + patches.RIDGE * np.einsum("pii->p", information) * axes[..., None]
    sizes = weights + 1e-9 * weights.max() + 1e-300
    return weights, (pulls / sizes).astype(np.float32), (unshrunk / sizes).astype(np.float32)


def _checked_likeness(likeness: NDArray[Any]) -> tuple[str, ...]:
    if not likeness[1] > _NO_TEXTURE:
        raise InputError(
            "the region has no texture: its first two frames share no pattern, only noise; "
            "choose a region with edges or texture, or other frames (--frames)"
        )
    kept = likeness / likeness[1]
    if (lost := np.flatnonzero(kept < _LOST)).size:
        raise InputError(
            f"frame {lost[0]} is blank, or has moved further from frame 0 than the pixel or so "
            "that the network follows; use the phase method, or the frames before it (--frames)"
        )
    if kept.min() < _FADED:
        return (
            "The picture moves or dims almost too far for the network, so the loudness may waver. "
            "The phase method follows larger motion.",
        )
    return ()
