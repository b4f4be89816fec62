"""A convolutional visual microphone, trained on simulated motion of textures."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kinestack import backend
from kinestack.backend import Array, tensors
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import Progress, Source
from kinestack.execution.progress import reporting
from kinestack.learn import listening, patches, textures
from kinestack.learn.models import TrainedNetwork
from kinestack.learn.patches import Network, patches_of
from kinestack.learn.random_tensors import RandomTensors
from kinestack.learn.records import Training
from kinestack.learn.training import Checkpoint, Trainer, untrained
from kinestack.learn.verbs import MICROPHONE_STEPS, MICROPHONE_WIDTH, SEED
from kinestack.verbs import checking
from kinestack.vibration.cells import CELL, CellGrid
from kinestack.vibration.sound.recovery import Heard

_SCENES, _FRAMES = 12, 6
_LEARNING_RATE = 4e-3
_TOLERATED = 0.05
"""An error of this share of the motion counts as much as the noise does."""
_TEST_SCENES, _TEST_MOTION = 96, 0.3


@dataclass(frozen=True, eq=False, repr=False)
class Microphone(TrainedNetwork):
    """A trained microphone, to pass as the `method` of `kinestack.vibration.recover_sound`.

    `train_microphone` makes one, `save` writes it, and `Microphone.load` reads it.

    Attributes
    ----------
    weights : dict of torch.Tensor
        The network's weights, on the host.
    training : Training
        The record of its training.
    """

    name = "microphone"

    @staticmethod
    def design(parameters: dict[str, Any]) -> Network:
        return Network(parameters["width"])

    def displacement(
        self, reference: Array, current: Array, *, device: DeviceName = "auto"
    ) -> Array:
        """Measure how far each 8×8 patch has moved, up to about a pixel.

        Parameters
        ----------
        reference : (H, W)
            The image from which motion is counted.
        current : (H, W) or (T, H, W)
            One or more later images.
        device
            Where PyTorch runs.

        Returns
        -------
        motion : (H // 8, W // 8, 2) or (T, H // 8, W // 8, 2) float32
            Pixels to the right and down.
        """
        home = backend.home_of(current)
        first, later = (backend.to_host(backend.adopt(part)) for part in (reference, current))
        fits = first.ndim == 2 and later.ndim <= 3 and later.shape[-2:] == first.shape
        if not fits or min(first.shape) < CELL or not later.size:
            raise InputError(
                f"the shapes are {first.shape} and {later.shape}; give an image of at least "
                f"{CELL}×{CELL}, and one or a stack of the same size"
            )
        if not all(
            part.dtype.kind in "buif" and np.isfinite(part).all() for part in (first, later)
        ):
            raise InputError("the images hold NaN, infinity or no real numbers; give finite ones")
        rows, columns = (side // CELL for side in first.shape)
        images = np.concatenate([first[None], later.reshape(-1, *first.shape)], dtype=float)
        images = images[:, : rows * CELL, : columns * CELL] - images[0].mean()
        place = tensors.choose(device)
        with tensors.threads(), tensors.allocating():
            scaled = tensors.tensor((images / (np.ptp(images[0]) or 1)).astype(np.float32), place)
            moves = self.network(place)(scaled[:1], scaled[None, 1:]).transpose(0, 1)
            return home.put(moves.reshape(*later.shape[:-2], rows, columns, 2).cpu().numpy())

    def listen(self, source: Source, grid: CellGrid, device: str) -> Heard:
        """The part of `recover_sound` that the network takes over from the pyramid."""
        place = tensors.choose(device, source.context.device.name)
        return listening.local_motion(self.network(place), place, source, grid)


@checking(MICROPHONE_STEPS, MICROPHONE_WIDTH, SEED)
def train_microphone(
    *,
    steps: int = MICROPHONE_STEPS.default,
    width: int = MICROPHONE_WIDTH.default,
    seed: int = SEED.default,
    checkpoint: Checkpoint = None,
    restart: bool = False,
    device: DeviceName = "auto",
    progress: Progress = None,
) -> Microphone:
    """Train a network that measures the small motions from which sound is recovered.

    It needs no data, because each step simulates new textures. It needs the extra ``learn``.

    Parameters
    ----------
    steps
        The number of batches to learn from.
    width
        The number of channels in each convolution.
    seed
        On a CPU, the same seed, PyTorch and number of threads give the same weights.
    checkpoint : path, optional
        A safetensors file that keeps the state: every 20 s, on an interruption and at the end. If
        the file exists, training goes on from it.
    restart
        Whether to replace an existing checkpoint instead.
    device : "auto", "cpu", "cuda" or "cuda:n"
        Where PyTorch runs. A GPU needs a CUDA build of PyTorch, and no CuPy.
    progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    microphone : Microphone
        The weights, with the losses and the test scores in `training`.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> note = np.sin(2 * np.pi * 440 * np.arange(440) / 2200)
    >>> frames = ks.simulate.moving_texture(0.02 * note, (32, 32))
    >>> microphone = ks.learn.train_microphone()  # doctest: +SKIP
    >>> sound = ks.vibration.recover_sound(frames, 2200, method=microphone)  # doctest: +SKIP

    References
    ----------
    - A. Davis, M. Rubinstein, N. Wadhwa, G. J. Mysore, F. Durand and W. T. Freeman, "The visual
      microphone: passive recovery of sound from video", ACM Transactions on Graphics 33(4), 2014.
      doi:10.1145/2601097.2601119
    - S. Baker and I. Matthews, "Lucas-Kanade 20 years on: a unifying framework", International
      Journal of Computer Vision 56(3), 2004. The network starts as this least-squares fit.
    """
    place = tensors.choose(device)
    parameters = {"width": width, "seed": seed}
    with reporting(progress) as report, tensors.threads(), tensors.allocating():
        network = untrained(partial(Microphone.design, parameters), seed).to(place)
        # With these at zero the network starts as plain least squares.
        for layer in (network.last, network.head[-1]):
            torch.nn.init.zeros_(layer.weight)
        trainer = Trainer(network, {"network": Microphone.name, **parameters}, steps)
        trainer.run(partial(loss, network), _LEARNING_RATE, checkpoint, restart, report)
        scores = _scores(network, RandomTensors(place, 0, 2))
    notes = trainer.notes
    if scores["network"] >= scores["gradients"]:
        notes += ("The network is no better than plain least squares; give it more steps.",)
    training = Training(
        Microphone.name,
        scores=scores,
        notes=notes,
        parameters=parameters | {"steps": steps},
        source="simulated textures",
        **trainer.record(),
    )
    return Microphone(trainer.weights(), training)


def loss(network: Network, random: RandomTensors) -> Tensor:
    """Each patch's error against the least that its texture and noise allow, and its trust."""
    scene = textures.scenes(random, _SCENES, _FRAMES)
    reference, ideal = network.reference(scene.reference), _ideal(scene)
    changes = patches_of(scene.current - scene.reference[:, None])
    each = len(changes) // _SCENES
    shifts = scene.shifts.repeat_interleave(each, dim=0)
    errors = network.displacement(patches.readout(reference) @ changes.mT).mT - shifts

    def energy(moves: Tensor) -> Tensor:
        return ((moves @ ideal.information) * moves).sum(dim=2)

    variance = 2 * scene.noise.repeat_interleave(each)[:, None] ** 2
    misses = energy(errors) / (variance + _TOLERATED**2 * energy(shifts))
    # The templates are also the weights by which patches are mixed. The best are the gradients
    # that the noise hides, and so nothing where there is no texture.
    astray = (reference.templates[:, :2] - ideal.templates).square().mean(dim=(1, 2))
    floor = variance[:, 0] / 8 + 0.01 * ideal.templates.square().mean(dim=(1, 2))
    return (misses / 4).log1p().mean() + (4 * astray / floor).log1p().mean()


def _ideal(scene: textures.Scenes) -> patches.Reference:
    return patches.referred(scene.gradients, scene.reference)


def _scores(network: Network, random: RandomTensors) -> dict[str, float]:
    """The median error of a patch, on scenes that no training draws."""
    scene = textures.scenes(random, _TEST_SCENES, _FRAMES, _TEST_MOTION, _TEST_MOTION)
    plain = patches.referred(patches.slopes(scene.reference), scene.reference)
    with torch.no_grad():
        changes = patches_of(scene.current - scene.reference[:, None])
        moves = {
            "network": network(scene.reference, scene.current),
            "gradients": changes @ patches.readout(plain).mT,
        }
    shifts = scene.shifts.repeat_interleave(len(changes) // _TEST_SCENES, dim=0)
    return {name: float((found - shifts).norm(dim=2).median()) for name, found in moves.items()}
