"""The three classes of components: P1 (slow), P2 (middle) and P3 (fast)."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.pca.model import resolved_rank
from kinestack.speckle.classes.verbs import CLASSES
from kinestack.verbs import units

Classes: TypeAlias = Literal["auto"] | Sequence[int | str]
"""``"auto"``, or the last members of P1 and P2: ``(30, 68)`` or ``("0.5 Hz", "2 Hz")``."""
Limits: TypeAlias = tuple[int, int]
"""How many components lie in P1, and in P1 and P2 together."""

_SET_LIMITS = "set the limits yourself, as in classes=({0}, {1}) or --classes {0},{1}"


def classify(
    values: NDArray[np.float64], errors: NDArray[np.float64], limits: Limits | None, z: float
) -> tuple[dict[str, range], dict[str, str]]:
    """The ranks in each class, and for each that has nothing to map, the reason."""
    first, second = limits or linked_limits(values, errors, z)
    classes = {"P1": range(first), "P2": range(first, second), "P3": range(second, len(values))}
    return classes, _explain_empty(classes, resolved_rank(values), automatic=limits is None)


def linked_limits(values: NDArray[np.float64], errors: NDArray[np.float64], z: float) -> Limits:
    """The end of the leading unlinked run, and the start of the largest linked group.

    Neighbours are linked when their gap is at most z·(sd₁ + sd₂). Null components, which repeated
    frames add, are all alike and would form the largest group, so they are not counted.
    """
    rank = resolved_rank(values)
    values, errors = values[:rank], errors[:rank]
    linked = -np.diff(values) <= z * (errors[:-1] + errors[1:])
    if not linked.any():
        return rank, rank
    edges = np.flatnonzero(np.diff(linked, prepend=False, append=False))
    starts, lengths = edges[::2], edges[1::2] - edges[::2]
    return int(starts[0]), int(starts[lengths == lengths.max()][-1])


def given_limits(classes: Classes, frames: int, fps: float | None) -> Limits | None:
    """The user's limits as ranks, or None for ``"auto"``."""
    if (classes := CLASSES.checked(classes)) == "auto":
        return None
    first, second = (_as_rank(limit, frames, fps) for limit in classes)
    if not 0 <= first <= second <= frames:
        raise InputError(
            f"the class limits are the ranks {first} and {second}; "
            f"they must be in order and lie between 0 and {frames}, the number of frames"
        )
    return first, second


def _explain_empty(classes: dict[str, range], rank: int, automatic: bool) -> dict[str, str]:
    """Why a class has nothing to map. The first `rank` components are not null."""
    frames = classes["P3"].stop
    reasons = {
        "P1": "not even the first eigenvalue stands clear of the next, as in white noise",
        "P2": "the largest group of linked eigenvalues begins right after the unlinked ones; "
        "fewer pixels give wider errors and so fewer distinct components",
        "P3": "no two eigenvalues are linked, as happens with few frames of many pixels",
    }
    if classes["P3"].start >= rank:
        reasons["P2"] = reasons["P3"]
    advice = _SET_LIMITS.format(max(1, rank // 13), max(2, rank // 4))
    empty = {
        name: f"{name} is empty: {reasons[name]}. To map it, {advice}."
        if automatic
        else f"{name} is empty: the given limits leave it no component."
        for name, ranks in classes.items()
        if not ranks
    }
    return empty | {
        name: f"{name} is empty: only {rank} of the {frames} components are more than rounding "
        f"error, since frames repeat or pixels are few. To map it, {advice}."
        for name, ranks in classes.items()
        if ranks and ranks.start >= rank
    }


def _as_rank(limit: Any, frames: int, fps: float | None) -> int:
    if isinstance(limit, Integral):
        return int(limit)
    hertz = units.convert(limit, "Hz")
    if fps is None:
        raise InputError("class limits in Hz need the frame rate; give fps= (--fps)")
    if hertz > fps / 2:
        raise InputError(
            f"the class limit {limit} lies above {fps / 2:g} Hz, the most that {fps:g} frames a "
            "second can show; lower it or correct fps="
        )
    return round(2 * frames * hertz / fps)
