"""A volume beside what a core and its factors make of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution import Workspace
from kinestack.io.volumes.storage import Storage
from kinestack.tensor import modes
from kinestack.tensor.volume import Volume
from kinestack_kernels import volumes

_LANES = 1024


class Errors(NamedTuple):
    """Each frame's squared error and largest error, and its squared error before any rounding."""

    squares: NDArray[np.float64]
    peaks: NDArray[np.float64]
    unrounded: NDArray[np.float64]

    @property
    def loss(self) -> float:
        return float(self.squares.sum())


def errors(
    volume: Volume, core: Volume, factors: Sequence[Any], storage: Storage | None = None
) -> Errors:
    """Measure the model's errors, after rounding its values to `storage` if that is given.

    The factors need only give their rows when they are sliced.
    """
    device, xp, real = volume.context.device, volume.context.xp, volume.real
    given = [None, *(np.ascontiguousarray(factor[:], real) for factor in factors[1:])]
    # Along a long axis, all slices would take far more room than the core that gives them.
    by_batch = volume.is_long(0) and core.block is not None
    slices = None if by_batch else core.times([factors[0][:], None, None]).stored

    def compare(frames: Array, work: Workspace) -> Array:
        count, span = len(frames), slice(work.span.start, work.span.stop)
        there = [None if m is None else work.constant(m) for m in given]
        if slices is None:
            there[0] = device.put(np.ascontiguousarray(factors[0][span], real))
        made = modes.products(xp, core.block if slices is None else device.put(slices[span]), there)
        host.release(slices)

        def measured(values: Array) -> Array:
            sums = work.scratch("sums", (count, 3, min(_LANES, frames[0].size)), real)
            flat = frames.reshape(count, -1), values.reshape(count, -1)
            device.launch(volumes.compare, count, sums.shape[2], *flat, sums, real)
            totals = sums[:, :2].sum(axis=2, dtype=np.float64)
            return xp.concatenate([totals, sums[:, 2:].max(axis=2).astype(np.float64)], axis=1)

        plain = measured(made)
        is_exact = storage is None or storage == Storage(np.dtype(real))
        final = plain if storage is None or is_exact else measured(storage.rounded(xp, made))
        return xp.concatenate([final, plain[:, 1:2]], axis=1)

    step = volume.frame_products("error", compare, given, volume.shape)
    step.frame_bytes += 2 * core.shape[0] * np.dtype(real).itemsize * by_batch
    energy, *found = backend.to_host(xp.concatenate(list(volume.run(step)))).T
    volume.note_energy(energy.sum())
    return Errors(*found)
