"""A coin under drying paint, lit by a laser."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import DeviceName
from kinestack.execution import Memory, Progress, running, scan
from kinestack.simulate.checks import checked_shape
from kinestack.simulate.fields import fields, pupil
from kinestack_kernels import speckle_field

_GRAIN = 3.0
"""The width of a speckle grain, in pixels."""
_MEAN_LEVEL = 48.0
_STILL_SHARE = 0.15
_READ_NOISE = 1.5
_WET_TIME = 15.0
"""The field's correlation time in frames, over flat metal at the start."""
_RELIEF_SLOWING = 2.1
_DRYING_SLOWING = 1.5


class DryingCoin(NamedTuple):
    """A simulated recording, and the relief that is hidden in it.

    Attributes
    ----------
    stack : (T, H, W) uint8
        The frames, in grey levels.
    relief : (H, W) bool
        True where the coin is raised.
    """

    stack: NDArray[np.uint8]
    relief: NDArray[np.bool_]


def drying_coin(
    shape: tuple[int, int, int] = (398, 512, 512),
    *,
    seed: int = 0,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> DryingCoin:
    """Simulate dynamic speckle on paint that hides a coin.

    The light is a complex Gaussian field, band-limited by a round pupil. One part of it is still,
    and the other changes as a first-order autoregressive process. That change slows as the paint
    dries, and is slower over the relief, where the paint is thinner. The camera adds noise and
    records 8 bits. No single frame shows the relief.

    Parameters
    ----------
    shape : (T, H, W)
        The size of the recording.
    seed
        The same seed gives the same recording, on any device to within rounding.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    coin : DryingCoin
        The (T, H, W) uint8 stack and the (H, W) bool relief, as a named tuple.

    Examples
    --------
    >>> import kinestack as ks
    >>> stack, relief = ks.simulate.drying_coin((20, 48, 64))
    >>> stack.shape, stack.dtype.name, relief.shape
    ((20, 48, 64), 'uint8', (48, 64))

    References
    ----------
    - D. D. Duncan and S. J. Kirkpatrick, "Algorithms for simulation of speckle (laser and
      otherwise)", Proceedings of SPIE 6855, 2008.
    """
    frames, height, width = checked_shape(shape, seed)
    with running(device, memory, progress) as context:
        xp, put = context.xp, context.device.put
        relief = _relief(height, width)
        rate = put(np.where(relief, 1 / _RELIEF_SLOWING, 1).astype(np.float32) / _WET_TIME)
        drying = put(1 / np.geomspace(1, _DRYING_SLOWING, frames, dtype=np.float32)[:, None, None])
        opening = put(pupil(height, width, _GRAIN))
        keys = put(np.random.SeedSequence(seed).generate_state(2 * frames + 2))

        def light(first: int, count: int, share: float) -> Array:
            """Independent speckle fields that carry `share` of the light, as pairs of floats."""
            aperture = opening * np.float32(np.sqrt(share * _MEAN_LEVEL))
            return fields(context, keys[first : first + count], aperture)

        stack = np.empty((frames, height, width), np.uint8)
        still = light(2 * frames, 1, _STILL_SHARE)[0]

        def record(moving: Array, batch: range) -> Array:
            part = slice(batch.start, batch.stop)
            fresh = light(frames + batch.start, len(batch), 1 - _STILL_SHARE)
            kept = xp.exp(-drying[part] * rate)
            images = context.device.empty(kept.shape, np.uint8)
            arguments = fresh, kept, keys[part], moving, still, _READ_NOISE, images
            context.launch(speckle_field.expose, height, width, *arguments)
            backend.assign(stack, part, images)
            return moving

        moving = light(2 * frames + 1, 1, 1 - _STILL_SHARE)[0]
        scan(context, "simulating", frames, 32 * height * width, record, moving)
    return DryingCoin(stack, relief)


def _relief(height: int, width: int) -> NDArray[np.bool_]:
    """A rim, a ring of beads and a five-pointed star."""
    y, x = np.ogrid[:height, :width]
    place = ((height - 1) / 2 - y + 1j * (x - (width - 1) / 2)) / (min(height, width) / 2)
    radius, angle = np.abs(place), np.angle(place)

    def folded(count: int) -> NDArray[np.complex128]:
        """Places turned and mirrored into the first half of one of `count` equal sectors."""
        sector = 2 * np.pi / count
        return np.asarray(radius * np.exp(1j * np.abs((angle + sector / 2) % sector - sector / 2)))

    rim = np.abs(radius - 0.88) < 0.05
    beads = np.abs(folded(20) - 0.71) < 0.055
    star = (0.58 - folded(5).real) * np.tan(np.pi / 8) > folded(5).imag
    return np.asarray(rim | beads | star)
