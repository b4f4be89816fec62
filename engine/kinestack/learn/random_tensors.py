"""Random tensors that leave PyTorch's own generator alone."""

import math

import numpy as np
import torch
from torch import Tensor


class RandomTensors:
    """Random float32 tensors on a device, which depend on the keys alone."""

    def __init__(self, place: torch.device, *keys: int) -> None:
        seed = int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])
        generator = None if place.type == "meta" else torch.Generator(place).manual_seed(seed)
        self.place, self._options = place, {"generator": generator, "device": place}

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.float32, **self._options)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape, dtype=torch.float32, **self._options)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def below(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, **self._options)
