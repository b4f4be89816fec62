"""Textures that move by known amounts before a simulated camera, to train on."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kinestack.learn.random_tensors import RandomTensors

SIDE = 40
_FINER = 2
"""The scene has so many points to a pixel, so that sharp edges alias as they do in a camera."""


class Scenes(NamedTuple):
    reference: Tensor
    """(scenes, H, W), in grey levels."""
    current: Tensor
    """(scenes, frames, H, W)."""
    shifts: Tensor
    """(scenes, frames, 2): pixels to the right and down."""
    gradients: Tensor
    """(scenes, 2, H, W): those of the reference without its noise."""
    noise: Tensor
    """(scenes,): the sensor's standard deviation."""


def scenes(
    random: RandomTensors, count: int, frames: int, least: float = 0.01, most: float = 1.5
) -> Scenes:
    """Random surfaces, lenses and sensors. Each frame moves by `least` to `most` pixels."""
    fine, each = _FINER * SIDE, (count, 1, 1)
    down = torch.fft.fftfreq(fine, 1 / _FINER, dtype=torch.float32, device=random.place)[:, None]
    right = down[: fine // 2 + 1].T.abs()

    def field(gain: Tensor) -> Tensor:
        spectrum = torch.view_as_complex(random.normal(count, fine, fine // 2 + 1, 2)) * gain
        image = torch.fft.irfft2(spectrum, (fine, fine))
        image = image - image.mean(dim=(1, 2), keepdim=True)
        return image / image.std(dim=(1, 2), keepdim=True)

    # From grain to clouds, round or streaked; clipped, they become print and edges.
    turn, streak = random.uniform(0, math.pi, *each), 1 + 7 * random.uniform(0, 1, *each) ** 3
    along, across = right * turn.cos() + down * turn.sin(), down * turn.cos() - right * turn.sin()
    rough = field((torch.hypot(along * streak, across) + 0.03) ** -random.uniform(0.5, 2.5, *each))
    surface = (random.log_uniform(0.2, 12, *each) * (rough + random.uniform(-1, 1, *each))).tanh()
    # Parts of a picture are plain, and the network must learn to ignore them.
    clouds = field((-300 * (right**2 + down**2)).exp())
    surface = surface - surface.mean(dim=(1, 2), keepdim=True)
    surface = surface * (3 * clouds + random.uniform(0, 8, *each)).sigmoid()
    surface = surface / (surface.std(dim=(1, 2), keepdim=True) + 0.01)

    blur = random.log_uniform(0.3, 2, *each)
    lens = (-2 * (math.pi * blur) ** 2 * (right**2 + down**2)).exp() * right.sinc() * down.sinc()
    spectrum = (torch.fft.rfft2(surface * random.log_uniform(3, 60, *each)) * lens)[:, None]

    def filmed(factor: Tensor) -> Tensor:
        return torch.fft.irfft2(spectrum * factor, (fine, fine))[..., ::_FINER, ::_FINER]

    heading = random.uniform(0, 2 * math.pi, count, frames)
    shifts = torch.stack([heading.cos(), heading.sin()], dim=2)
    shifts = shifts * random.log_uniform(least, most, count, frames, 1)
    x, y = torch.nn.functional.pad(shifts, (0, 0, 1, 0))[..., None, None].unbind(dim=2)
    images = filmed((-2j * math.pi * right * x).exp() * (-2j * math.pi * down * y).exp())
    gradients = filmed(2j * math.pi * torch.stack(torch.broadcast_tensors(right, down)))
    noise = random.log_uniform(0.4, 4, count)
    images = images + noise[:, None, None, None] * random.normal(*images.shape)
    return Scenes(images[:, 0], images[:, 1:], shifts, gradients, noise)
