"""What each class of components holds: the still picture, moving speckle, or only noise."""

import math

import numpy as np
from numpy.typing import NDArray

from kinestack.execution import Context
from kinestack.pca import PrincipalComponents
from kinestack.speckle.descriptors.meanings import VARIANCES, Variance
from kinestack_kernels.decorrelation import MIDDLE_LAG

ONLY_NOISE = 0.8
"""A class is noise if that is more than this share of its variance in time."""

_STILL = 0.5
"""PC1 is the still picture if its course has less than this share of its power in changes."""
_MOST_STILL = 0.2, 0.5
"""Its share of the changes in P1 from which it shows, and from which it overrules given limits."""


class Variances:
    """What each component adds to each `Variance` of a sequence. A GPU is not waited for yet."""

    def __init__(self, context: Context, model: PrincipalComponents) -> None:
        courses, self.model = model.eigenvectors.T, model
        frames = len(model.eigenvalues)
        lags = 1, min(MIDDLE_LAG, frames - 1)
        steps = [courses[:, lag:] - courses[:, :-lag] for lag in lags]
        halves = [context.xp.square(step, out=step).mean(axis=1) / 2 for step in steps]
        self._found = context.later(*halves, courses.var(axis=1))

    @property
    def _weights(self) -> dict[Variance, NDArray[np.float64]]:
        step, lags, time = self._found()
        space = np.full(len(time), 1 / len(time))
        return {"step": step, "lags": lags, "time": time, "space": space}

    @property
    def still(self) -> int:
        """The number of components that are the still picture, which is one or none."""
        time = self._weights["time"]
        return int(time[0] * len(time) < _STILL)

    def without_still(self, slow: range, is_given: bool) -> range:
        """Return the ranks of P1, less the still picture if its maps would show that."""
        changes = (self._weights["time"] * self.model.eigenvalues)[slow]
        shows = len(slow) == 1 or changes[:1].sum() > _MOST_STILL[is_given] * changes.sum()
        return slow[self.still * shows :]

    def noise_shares(
        self, classes: dict[str, range], noise: float, area: float
    ) -> dict[str, dict[Variance, float]]:
        """Return the shares that `noise` has of the original and of each class.

        `area` is the number of pixels for each independent sample.
        """
        values = self.model.eigenvalues
        # The eigenvalues of pure noise scatter up to this edge (Marchenko and Pastur).
        edge = noise * (1 + math.sqrt(len(values) * area / self.model.pixel_count)) ** 2
        of_components = np.where(values <= edge, values, noise)
        # With few pixels that edge is far out, and takes in speckle. There is only so much noise.
        of_components *= min(1, noise / max(of_components.mean(), 1e-300))
        parts = {name: (ranks, of_components) for name, ranks in classes.items() if ranks}
        parts = {"original": (range(len(values)), np.full(len(values), noise)), **parts}
        return {
            name: {
                kind: _share(self._weights[kind][ranks], own[ranks], values[ranks])
                for kind in VARIANCES
            }
            for name, (ranks, own) in parts.items()
        }


def _share(
    weights: NDArray[np.float64], part: NDArray[np.float64], whole: NDArray[np.float64]
) -> float:
    return min(1.0, float(weights @ part) / max(float(weights @ whole), 1e-300))
