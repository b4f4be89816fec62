"""What the trained networks share: their weights, their record and their file."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from kinestack.files import expanded
from kinestack.learn import storage
from kinestack.learn.records import Training
from kinestack.vibration.sound.verbs import WEIGHTS


@dataclass(frozen=True, eq=False, repr=False)
class TrainedNetwork(ABC):
    """A trained network.

    Attributes
    ----------
    weights : dict of torch.Tensor
        On the host.
    training : Training
    """

    name: ClassVar[str]
    weights: dict[str, Tensor]
    training: Training

    def __repr__(self) -> str:
        count = sum(tensor.numel() for tensor in self.weights.values())
        return f"{type(self).__name__}({count:,} weights, {len(self.training.losses)} steps)"

    @staticmethod
    @abstractmethod
    def design(parameters: dict[str, Any]) -> nn.Module:
        """The network that the parameters of a training describe."""

    def network(self, place: torch.device | str = "cpu") -> nn.Module:
        """A PyTorch module with a copy of the weights."""
        # A module on "meta" takes no memory, and draws none of the program's random numbers.
        with torch.device("meta"):
            network = self.design(self.training.parameters)
        own = {name: tensor.to(torch.float32, copy=True) for name, tensor in self.weights.items()}
        network.load_state_dict(own, assign=True)
        return network.to(place).requires_grad_(False).eval()

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the weights as a safetensors file, with the record of their training.

        Parameters
        ----------
        path
            The file to write.
        overwrite
            Whether to replace an existing file.
        """
        record = self.training.contents()
        tensors = self.weights | {"losses": torch.tensor(record.pop("losses"))}
        storage.write(expanded(path), f"{self.name} weights", tensors, record, overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a trained network.

        Parameters
        ----------
        path
            A file that `save` wrote, or the output folder of ``kinestack train``.
        """
        file = expanded(path) / WEIGHTS if expanded(path).is_dir() else expanded(path)
        remedy = f"give the {WEIGHTS} that kinestack train {cls.name} wrote"
        with storage.read(file, f"{cls.name} weights", remedy) as (tensors, about):
            record = {key: value for key, value in about.items() if key not in ("kind", "format")}
            record |= {key: tuple(record[key]) for key in ("notes", "skipped")}
            losses = np.asarray(tensors.pop("losses"), np.float32)
            model = cls(tensors, Training(losses=losses, **record))
            model.network()  # It raises unless the weights fit the design.
        return model
