"""The extra descriptors of a whole sequence, in one pass over a tile."""

import numpy as np

from kinestack.backend import Array
from kinestack.execution import Source, Tile
from kinestack.pca.projection import Real
from kinestack.speckle.request import EXTRA_DESCRIPTORS, Request
from kinestack_kernels import activity, windows

_FLOAT32_POWER = 4
"""Up to here, the powers of 16-bit steps stay well inside float32."""


class Extras:
    """Those of `EXTRA_DESCRIPTORS` that a request names."""

    def __init__(self, source: Source, request: Request, real: Real) -> None:
        self.names = [name for name in request.descriptors if name in EXTRA_DESCRIPTORS]
        self.power = request.ptd_power if "ptd" in self.names else 1.0
        self.threshold = request.mhi_threshold
        bounded = source.dtype.kind == "u" and self.power <= _FLOAT32_POWER
        self.real: Real = real if bounded else np.float64
        self.anchor = np.zeros(1, np.int32)
        self.pixel_bytes = 8 * (activity.EXTRA_SUMS + 3) * bool(self.names)

    def __call__(self, tile: Tile, rows: Array) -> dict[str, Array]:
        """Maps by name, from `rows` that are centred on about their mean, and a spare one."""
        frames, real = len(rows) - 1, self.real
        sums, steps = tile.rows("extra sums", activity.EXTRA_SUMS, np.float64), frames - 1
        whole = int(self.power) if self.power.is_integer() else 0
        settings = real(self.power), real(self.threshold)
        tile.launch(activity.accumulate_extra, rows, *settings, sums, real, whole)
        maps = {}
        for name in self.names:
            if name in windows.MOMENTS:
                out, kind = tile.rows(name, 1, np.float64), windows.MOMENTS.index(name)
                # Neither depends on the level that the sums are about, so any row stands for it.
                arguments = sums[:4, None], sums, tile.constant(self.anchor), frames, kind, out
                tile.launch(windows.from_moments, *arguments, np.float64)
                maps[name] = out[0]
            elif name == "rvd":
                maps[name] = (rows[steps] - rows[0]) / steps
            elif name == "mhi":
                maps[name] = sums[activity.MOTION] * (255 / (steps * frames / 2))
            else:
                maps[name] = (
                    sums[activity.INERTIA if name == "inertia" else activity.POWERS] / steps
                )
        return maps
