"""The network from a reference and a current patch to their displacement.

Sound moves a patch by thousandths of a pixel, far below the noise, and only the mean over many
patches shows it. That mean works only if the answer is linear in so small a change. So the
convolutions see the reference alone, and draw *templates* from it. The change to the current patch
is multiplied by those, and a small head turns the products into the displacement.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kinestack.vibration.cells import CELL

TEMPLATES = 6
"""Two for the motion to the right and down, and the rest for the head."""
RIDGE = 0.01


class Reference(NamedTuple):
    """What the network has made of a reference. Patches run row by row, scene after scene."""

    templates: Tensor
    """(patches, TEMPLATES, pixels)."""
    information: Tensor
    """(patches, 2, 2): in proportion to the inverse covariance of the displacement."""


def patches_of(images: Tensor) -> Tensor:
    """(scenes, n, H, W) as (patches, n, pixels). The sides are whole numbers of patches."""
    scenes, count, height, width = images.shape
    split = images.reshape(scenes, count, height // CELL, CELL, width // CELL, CELL)
    return split.permute(0, 2, 4, 1, 3, 5).reshape(-1, count, CELL * CELL)


def referred(drawn: Tensor, images: Tensor) -> Reference:
    """Templates (scenes, n, H, W), made blind to the brightness and the contrast of `images`."""
    templates, own = patches_of(drawn), patches_of(images[:, None])
    own = nn.functional.normalize(own - own.mean(dim=2, keepdim=True), dim=2, eps=1e-20)
    templates = templates - templates.mean(dim=2, keepdim=True)
    templates = templates - (templates * own).sum(dim=2, keepdim=True) * own
    return Reference(templates, templates[:, :2] @ templates[:, :2].mT)


def readout(reference: Reference) -> Tensor:
    """The templates, scaled so that the first two give the least-squares displacement in pixels."""
    (xx, xy), (_, yy) = (row.unbind(dim=1) for row in reference.information.unbind(dim=1))
    trace = (xx + yy).clamp(min=1e-12)
    # Along an edge no motion can be seen, and the ridge makes it zero.
    xx, xy, yy = xx / trace + RIDGE, xy / trace, yy / trace + RIDGE
    inverse = torch.stack([-yy, xy, xy, -xx], dim=1) / (xx * yy - xy * xy)[:, None]
    scaled = reference.templates / trace[:, None, None]
    return torch.cat([inverse.reshape(-1, 2, 2) @ scaled[:, :2], scaled[:, 2:]], dim=1)


def slopes(images: Tensor) -> Tensor:
    """(…, H, W) as (…, 2, H, W): central differences to the right and down."""
    return torch.stack(torch.gradient(images, dim=(-1, -2)), dim=-3)


class Network(nn.Module):  # type: ignore[misc]
    """No convolution has a bias, and the first sees slopes, so any unit of brightness will do."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(2, width, 5, padding=2, bias=False)
        self.hidden = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=step, dilation=step, bias=False)
            for step in (1, 2, 1)
        )
        self.last = nn.Conv2d(width, TEMPLATES, 3, padding=1, bias=False)
        self.head = nn.ModuleList([nn.Linear(TEMPLATES, 8), nn.Linear(8, 4)])

    def reference(self, images: Tensor) -> Reference:
        """The convolutional part, for (scenes, H, W). It runs once for a whole video."""
        plain = slopes(images)
        features = self.first(plain.contiguous(memory_format=torch.channels_last))
        for layer in self.hidden:
            features = layer(features.relu()).add_(features)
        drawn = self.last(features)
        drawn[:, :2] += plain
        return referred(drawn, images)

    def displacement(self, products: Tensor) -> Tensor:
        """(n, 2, m) from a change's products (n, TEMPLATES, m) with the `readout`.

        The first two are right for small motion, and the head corrects them for larger motion.
        """
        gains = products
        for layer in self.head:
            gains = torch.baddbmm(
                layer.bias[:, None], layer.weight.expand(len(gains), -1, -1), gains
            ).tanh()
        right, down = products[:, :1], products[:, 1:2]
        return products[:, :2] + gains[:, :2] * right + gains[:, 2:] * down

    def forward(self, reference: Tensor, current: Tensor) -> Tensor:
        """(patches, frames, 2) from (scenes, H, W) and (scenes, frames, H, W)."""
        changes = patches_of(current - reference[:, None])
        return self.displacement(readout(self.reference(reference)) @ changes.mT).mT
