"""What a model says about its frames, from all components or from the leading ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.pca.lanczos import RESOLVED


class Summary(NamedTuple):
    """All that the host needs to know of a model, which is fetched with one wait."""

    eigenvalues: NDArray[np.float64]
    frame_means: NDArray[np.float64]
    step_variances: NDArray[np.float64]
    changing_variance: float
    own_variances: NDArray[np.float64]
    all_eigenvalues: NDArray[np.float64]


def of_all(eigenvalues: Array, eigenvectors: Array, frame_means: Array) -> Summary:
    """Return the summary of a model that holds every component."""
    home = backend.home_of(eigenvectors)
    with home.active():
        values = home.put(eigenvalues)
        steps = eigenvectors[1:] - eigenvectors[:-1]
        steps *= steps
        steps = steps @ values
        resolved = home.xp.where(values > RESOLVED * values[0], values, np.inf)
        inverse = home.xp.square(eigenvectors) @ (1 / resolved)
        arrays = eigenvalues, frame_means, steps, eigenvectors.var(axis=0), inverse
        values, means, steps, spreads, inverse = backend.all_to_host(*arrays)
    return Summary(values, means, steps, float(values @ spreads), 1 / _positive(inverse), values)


def of_leading(
    eigenvalues: Array, eigenvectors: Array, frame_means: Array, variances: Array, pixels: int
) -> Summary:
    """Return the summary of a model that has its frames' `variances` for the other components."""
    with backend.home_of(eigenvectors).active():
        arrays = eigenvalues, frame_means, variances, eigenvectors.var(axis=0)
        values, means, variances, spreads = backend.all_to_host(*arrays)
    frames, held = len(means), len(values)
    changing, steps, double_steps = variances[0].mean(), variances[1, :-1], variances[2, :-2]
    # The variance of a frame less the mean of its neighbours, scaled to be that of white noise.
    inner = (2 * (steps[:-1] + steps[1:]) - double_steps) / 6
    own = _positive(np.concatenate([steps[:1] / 2, inner, steps[-1:] / 2]))

    # The rest is taken from what changes, since a bright still picture would drown it in the trace.
    rest_spread = max(1 - 1 / frames - spreads.sum(), RESOLVED) / (frames - held)
    rest = (changing - values @ spreads) / rest_spread
    rank = min(frames, pixels - 1)
    padded = np.pad(values, (0, frames - held))
    padded[held:rank] = np.clip(rest / max(1, rank - held), 0, values[-1])
    return Summary(values, means, steps, float(changing), own, padded)


def _positive(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values.clip(min=max(1e-9 * values.max(), np.finfo(float).tiny))
