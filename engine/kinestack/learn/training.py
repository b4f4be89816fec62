"""The loop that trains a network, and can stop and go on without changing its course."""

import math
import os
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.learn import storage
from kinestack.learn.random_tensors import RandomTensors

Checkpoint: TypeAlias = str | os.PathLike[str] | None

_SECONDS_TO_A_CHECKPOINT = 20
_WARM_UP = 0.05
_WEIGHT_DECAY = 0.05
_ADAM_STATE = "step", "exp_avg", "exp_avg_sq"


def untrained(design: Callable[[], nn.Module], seed: int) -> nn.Module:
    """A network whose weights are uniform within 1/√(their inputs), and whose biases are zero."""
    with torch.device("meta"):
        network = design()
    random, weights = RandomTensors(torch.device("cpu"), seed, 0), {}
    for name, tensor in network.state_dict().items():
        reach = math.prod(tensor.shape[1:]) ** -0.5 if tensor.ndim > 1 else 0
        weights[name] = random.uniform(-reach, reach, *tensor.shape)
    network.load_state_dict(weights, assign=True)
    return network


class Trainer:
    """AdamW with a warm-up and a cosine decay.

    A step's batch depends on the seed and on the step's number only, so a checkpoint needs no
    state of a generator. `settings` are all that must be the same for a run to go on from one.
    """

    def __init__(self, network: nn.Module, settings: dict[str, Any], steps: int) -> None:
        self.network, self.settings = network, settings
        self.place = next(network.parameters()).device
        self.optimizer = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True
        )
        # The losses stay on the device, so that no step waits for it.
        self.losses = torch.zeros(steps, dtype=torch.float32, device=self.place)
        self.done, self.seconds = 0, 0.0
        self.notes: tuple[str, ...] = ()

    def run(
        self,
        loss: Callable[[RandomTensors], Tensor],
        learning_rate: float,
        checkpoint: Checkpoint,
        restart: bool,
        report: Callable[[str, int, int], object],
    ) -> None:
        if checkpoint is not None and not restart and expanded(checkpoint).exists():
            self._resume(checkpoint)
        steps, saved = len(self.losses), self.done
        started = last_saved = time.monotonic()
        earlier, updating = self.seconds, False
        try:
            while self.done < steps:
                self.optimizer.zero_grad()
                with torch.enable_grad():
                    value = loss(RandomTensors(self.place, self.settings["seed"], 1, self.done))
                    value.backward()
                nn.utils.clip_grad_norm_(self.network.parameters(), 1)
                self.optimizer.param_groups[0]["lr"] = learning_rate * _share(self.done, steps)
                updating = True
                self.optimizer.step()
                self.losses[self.done] = value.detach()
                self.done, self.seconds = self.done + 1, earlier + time.monotonic() - started
                updating = False
                # The first is early, so that a path that cannot be written wastes no training.
                if not saved or time.monotonic() - last_saved > _SECONDS_TO_A_CHECKPOINT:
                    saved, last_saved = self.done, time.monotonic()
                    self._save(checkpoint)
                report("training", self.done, steps)
        finally:
            # Weights that an interruption caught in mid-update belong to no step.
            if self.done > saved and not updating:
                self._save(checkpoint)

    def weights(self) -> dict[str, Tensor]:
        return {name: tensor.cpu().clone() for name, tensor in self.network.state_dict().items()}

    def record(self) -> dict[str, Any]:
        """The fields of a `Training` that the loop knows."""
        losses = self.losses.cpu().numpy()
        return {"losses": losses, "seconds": self.seconds, "device": str(self.place)}

    def _save(self, path: Checkpoint) -> None:
        if not self.losses[: self.done].isfinite().all():
            raise ArithmeticError("the training diverged; try another seed")
        if path is None:
            return
        tensors = self.network.state_dict() | {"losses": self.losses[: self.done]}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": state[name] for name in _ADAM_STATE}
        about = {"settings": self.settings, "seconds": self.seconds}
        storage.write(expanded(path), "a checkpoint", tensors, about, overwrite=True)

    def _resume(self, path: str | os.PathLike[str]) -> None:
        remedy = "start anew with restart=True (--overwrite)"
        with storage.read(expanded(path), "a checkpoint", remedy) as (tensors, about):
            for name, value in self.settings.items():
                if (theirs := about["settings"].get(name)) != value:
                    raise InputError(
                        f"{path} is from a training whose {name} was {theirs}, not {value}; "
                        f"give the same input and options, or {remedy}"
                    )
            if (done := len(tensors["losses"])) > len(self.losses):
                raise InputError(f"{path} is already at step {done}; ask for more, or {remedy}")
            self.network.load_state_dict({name: tensors[name] for name in self.weights()})
            states = {
                index: {name: tensors[f"adam.{index}.{name}"] for name in _ADAM_STATE}
                for index, _ in enumerate(self.network.parameters())
            }
            for state, weight in zip(states.values(), self.network.parameters(), strict=True):
                if [part.shape for part in state.values()] != [(), weight.shape, weight.shape]:
                    raise ValueError("the optimiser's state does not fit the network")
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": states})
            self.losses[:done] = tensors["losses"]
            self.done, self.seconds = done, float(about["seconds"])
        self.notes = (f"The training went on from a checkpoint at step {done}.",)


def _share(step: int, steps: int) -> float:
    """The share of the full learning rate."""
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
