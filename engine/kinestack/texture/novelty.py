"""How far a motion lies from all examples, and from what distance on it is unknown."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.texture.neighbours import nearest, standardised

_SHRINKAGE = 0.3
"""The weight of the identity in the covariance, which few examples estimate poorly."""
_COVERED, _MARGIN = 0.95, 1.25
"""The limit is this quantile of the held-out distances, times a margin for small sets."""
_LEAST_LIMIT = 3.0


def distances(known: NDArray[Any], asked: NDArray[Any], names: Sequence[str]) -> NDArray[Any]:
    """Return each asked row's Mahalanobis distance from the nearest known one.

    By the covariance, a new blend of familiar values is far, such as a fast motion that is rigid.
    """
    known, asked = standardised(known, known, names), standardised(known, asked, names)
    covariance = (1 - _SHRINKAGE) * known.T @ known / len(known) + _SHRINKAGE * np.eye(len(names))
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    return nearest(known @ whitening, asked @ whitening)[1]


def limit(held_out: NDArray[Any], recognised: NDArray[np.bool_]) -> float | None:
    """Return the distance beyond which a clip is unknown, from those of held-out clips.

    Only those that were `recognised` count, since the others show no reach of the model.
    """
    if not np.isfinite(held_out).any():
        return None
    reached = held_out[recognised & np.isfinite(held_out)]
    usual = float(np.quantile(reached, _COVERED)) if len(reached) else 0.0
    return max(_LEAST_LIMIT, _MARGIN * usual)
