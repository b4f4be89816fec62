"""Simulated annealing of the boundaries in one tile."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.sar.laws import Law
from kinestack.sar.partition import Partition
from kinestack.sar.verbs import ANNEALING
from kinestack.verbs import chosen
from kinestack_kernels import regions

SAMPLES = 8
"""How many states of the boundaries vote on their final place."""
_COLOURS = ((0, 0), (1, 1), (0, 1), (1, 0))
_MOST_SWEEPS = 10_000
_ALLOWANCES = -np.log((np.arange(2**regions.BITS, dtype=np.float32) + 0.5) / 2**regions.BITS)
"""Quantiles of the exponential distribution, which make the rule of Metropolis."""


@dataclass(frozen=True)
class Schedule:
    """How the boundaries are searched for; `kinestack.sar.segment` explains the fields."""

    region_size: int
    shape: float
    cooling: float
    stopping: float
    rounds: int
    pfa: float

    def changed(self, **options: Any) -> "Schedule":
        """With the options that are not None, checked."""
        new = replace(self, **{key: value for key, value in options.items() if value is not None})
        chosen(ANNEALING, vars(new))
        if new.sweeps > _MOST_SWEEPS:
            raise InputError(
                f"cooling by {new.cooling} to {new.stopping} takes {new.sweeps:,} sweeps a round; "
                "give a lower cooling or a higher stopping"
            )
        return Schedule(**{k: type(getattr(self, k))(value) for k, value in vars(new).items()})

    @property
    def sweeps(self) -> int:
        """From the temperature 1, at which states are as probable as the data make them."""
        return 1 + math.ceil(math.log(self.stopping) / math.log(self.cooling))

    @property
    def temperatures(self) -> list[float]:
        return [self.cooling**sweep for sweep in range(self.sweeps)]


class Annealer:
    """Moves the boundary pixels of a partition, to lower the law's cost plus length / shape."""

    def __init__(
        self,
        partition: Partition,
        law: Law,
        schedule: Schedule,
        seed: Iterable[int],
        fixed: tuple[int, int, int, int] = (0, 0, 0, 0),
    ) -> None:
        """`fixed` counts the rows or columns that stay: at the top, bottom, left and right."""
        self.partition, self.law, self.schedule = partition, law, schedule
        self._rng = np.random.default_rng(list(seed))
        self._allowances = partition.device.keep(_ALLOWANCES)
        (height, width), (top, bottom, left, right) = partition.labels.shape, map(int, fixed)
        self._colours = []
        """For each, its numbers of rows and of columns, and its top, left and right."""
        for down, across in _COLOURS:
            y, x, end = top + down, left + across, width - right
            rows, columns = (height - bottom - y + 1) // 2, (end - x + 1) // 2
            self._colours.append((rows, columns, tuple(map(np.int32, (y, x, end)))))

    def anneal(self, sums: Array, temperatures: Sequence[float]) -> None:
        """One sweep at each temperature. `sums` follows the moves."""
        tile, device = self.partition, self.partition.device
        penalty = np.float32(self.law.stiffness / self.schedule.shape)
        single = tile.features.shape[2] == 1
        all_keys = self._rng.integers(
            2**32, size=(len(temperatures), len(_COLOURS)), dtype=np.uint32
        )
        for temperature, keys in zip(map(np.float32, temperatures), all_keys, strict=True):
            weights = self.law.weights(device, sums)
            arrays = tile.rimmed, tile.features, weights, self._allowances, sums
            for (rows, columns, edges), key in zip(self._colours, keys, strict=True):
                if rows > 0 and columns > 0:
                    scalars = *edges, key, penalty, temperature, single
                    device.launch(regions.move_pixels, rows, columns, *arrays, *scalars)

    def settle(self, sums: Array) -> None:
        """Put each boundary where it is most of the time at the temperature 1.

        That is nearer to the truth than the one cheapest state, which follows the speckle.
        """
        tile, device = self.partition, self.partition.device
        samples = device.empty((SAMPLES, *tile.rimmed.shape), np.int32)
        for sample in samples:
            self.anneal(sums, [1.0] * max(1, self.schedule.sweeps // 3))
            sample[...] = tile.rimmed
        device.launch(regions.vote, *tile.labels.shape, samples, tile.rimmed)
