"""What each class of components holds: the still picture, moving speckle, or only noise."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.execution import Context
from kinestack.pca import PrincipalComponents
from kinestack.pca.model import resolved_rank
from kinestack.speckle.classes.limits import SHARES, Limits, Rule, automatic_limits
from kinestack.speckle.descriptors.meanings import VARIANCES, Variance
from kinestack.speckle.noise import Noise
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
        frames = model.frame_count
        lags = 1, min(MIDDLE_LAG, frames - 1)
        steps = [courses[:, lag:] - courses[:, :-lag] for lag in lags]
        halves = [context.xp.square(step, out=step).mean(axis=1) / 2 for step in steps]
        self._found = context.later(*halves, courses.var(axis=1))

    @functools.cached_property
    def _weights(self) -> dict[Variance, NDArray[np.float64]]:
        """The share of its eigenvalue that each of all N components adds."""
        (step, lags, time), frames = self._found(), self.model.frame_count
        # Whatever their courses, the weights of N orthonormal ones have these sums.
        return {
            "step": _completed(step, 1, frames),
            "lags": _completed(lags, 1, frames),
            "time": _completed(time, 1 - 1 / frames, frames),
            "space": np.full(frames, 1 / frames),
        }

    @functools.cached_property
    def _parts(self) -> dict[Variance, NDArray[np.float64]]:
        """What each of all N components adds."""
        model = self.model
        parts = {kind: weights * model.all_eigenvalues for kind, weights in self._weights.items()}
        if model.frame_variances is not None:
            changes, *steps = backend.to_host(model.frame_variances)
            halves = [steps[lag - 1][:-lag].mean() / 2 for lag in (1, MIDDLE_LAG)]
            for kind, whole in zip(VARIANCES, (*halves, changes.mean()), strict=False):
                held = parts[kind][: model.component_count]
                parts[kind] = _completed(held, whole, model.frame_count)
        return parts

    @property
    def still(self) -> int:
        """The number of components that are the still picture, which is one or none."""
        time = self._weights["time"]
        return int(time[0] * len(time) < _STILL)

    def automatic_limits(
        self, errors: NDArray[np.float64], z: float, noise: Noise
    ) -> tuple[Limits, Rule]:
        """Return the limits that the eigenvalues and their `errors` give, and by which rule."""
        floor = 0 if noise.is_bound else noise.variance(float(self.model.frame_means.mean()))
        return automatic_limits(self.model.all_eigenvalues, errors, z, self.still, floor)

    def without_still(self, slow: range, is_given: bool) -> range:
        """Return the ranks of P1, less the still picture if its maps would show that."""
        changes = self._parts["time"][slow]
        shows = len(slow) == 1 or changes[:1].sum() > _MOST_STILL[is_given] * changes.sum()
        return slow[self.still * shows :]

    def shortfall(self, limit: int) -> list[str]:
        """Return a note if the first `limit` components hold less than P1 and P2 are meant to."""
        values = self.model.all_eigenvalues
        moving, rest = values[self.still : limit].sum(), values[limit:].sum()
        is_cut_short = not self.model.is_complete and limit >= self.model.component_count - 1
        if not is_cut_short or moving >= SHARES[1] * (moving + rest):
            return []
        return [
            f"P1 and P2 hold {moving / (moving + rest):.0%} of the variance that moves, not the "
            f"usual {SHARES[1]:.0%}, since of so long a record only the first {limit} components "
            "are found. For larger classes, give their limits (--classes)."
        ]

    def noise_shares(
        self, classes: dict[str, range], noise: float, area: float
    ) -> dict[str, dict[Variance, float]]:
        """Return the shares that `noise` has of the original and of each class.

        `area` is the number of pixels for each independent sample.
        """
        values = self.model.all_eigenvalues
        # The eigenvalues of pure noise scatter up to this edge (Marchenko and Pastur).
        edge = noise * (1 + math.sqrt(len(values) * area / self.model.pixel_count)) ** 2
        of_components = np.where(values <= edge, values, noise)
        if not self.model.is_complete:
            # The rest has its share of the noise's dimensions, of which few pixels leave fewer.
            held, rank = self.model.component_count, resolved_rank(values)
            of_components[held:] = noise * (1 - held / rank) / (1 - held / len(values))
        # With few pixels that edge is far out, and takes in speckle. There is only so much noise.
        of_components *= min(1, noise / max(of_components.mean(), 1e-300))
        parts = {name: (ranks, of_components) for name, ranks in classes.items() if ranks}
        parts = {"original": (range(len(values)), np.full(len(values), noise)), **parts}
        return {
            name: {
                kind: _share(self._weights[kind][ranks] * own[ranks], self._parts[kind][ranks])
                for kind in VARIANCES
            }
            for name, (ranks, own) in parts.items()
        }


def _completed(held: NDArray[np.float64], total: float, count: int) -> NDArray[np.float64]:
    """Return `held`, filled up to `count` with equal values that bring its sum to `total`."""
    missing = count - len(held)
    return np.append(held, np.full(missing, max(0, total - held.sum()) / max(1, missing)))


def _share(part: NDArray[np.float64], whole: NDArray[np.float64]) -> float:
    return min(1.0, float(part.sum()) / max(float(whole.sum()), 1e-300))
