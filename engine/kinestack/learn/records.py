"""The results of the learned methods, which open without PyTorch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kinestack.results import Result
from kinestack.vibration import Sound


@dataclass(frozen=True, eq=False, repr=False)
class Training(Result, kind="learn.Training"):
    """How a network was trained, and how well it does on what it was not trained on.

    Attributes
    ----------
    network : "microphone" or "extension"
    losses : (steps,) float32
    scores : dict
        For a microphone, ``"network"`` and ``"gradients"``: the median error in pixels of one
        patch, and that of plain least squares on image gradients. For an extension, ``"network"``,
        ``"mean"`` and ``"scaled mean"``: log-spectral distances in dB over the missing band.
    seconds : float
        The time of all steps, those before a checkpoint included.
    notes : tuple of str
    skipped : tuple of (name, reason)
        The recordings that could not be used.
    """

    network: str
    losses: NDArray[np.float32]
    scores: dict[str, float]
    seconds: float
    notes: tuple[str, ...] = ()
    skipped: tuple[list[str], ...] = ()

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {score:.3g}" for name, score in self.scores.items())
        return f"Training({self.network}, {len(self.losses)} steps; {scores})"


@dataclass(frozen=True, eq=False, repr=False)
class ExtendedSound(Sound, kind="learn.ExtendedSound"):
    """Recovered speech with a band added above it, which is a plausible guess and no recording.

    `signal` holds both bands. `raw`, at the same rate and scale, holds nothing guessed.

    Attributes
    ----------
    recorded : Sound
        The sound as it was recovered. All above half of its rate is the guess.
    """

    recorded: Sound

    def __repr__(self) -> str:
        return f"Extended{super().__repr__()[:-1]}, guessed above {self.recorded.rate / 2:g} Hz)"
