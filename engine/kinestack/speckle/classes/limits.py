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
Rule: TypeAlias = Literal["given", "groups", "errors", "shares", "errors and shares"]

SHARES = 0.5, 0.7
"""Of the moving variance: in P1, and in P1 and P2 together."""

_LEEWAYS, _FIRM = (0.7, 2.0), 0.1
"""Groups are firm if errors scaled by these factors move their limits by less than this share."""
_FEWEST_IF_FIRM, _FEWEST = 3, 6
"""The components that a class needs."""
_NOISE_EDGE = 1.25
"""The eigenvalues of noise scatter up to about this multiple of its variance."""


def automatic_limits(
    values: NDArray[np.float64], errors: NDArray[np.float64], z: float, still: int, noise: float = 0
) -> tuple[Limits, Rule]:
    """Return the limits, and the rule that gave them. The first `still` components do not move.

    Linked groups are kept if they stand whatever the exact width of the errors. Otherwise they turn
    on single gaps, which a slight crop can open or close. Each limit is then the later of two that
    change smoothly, so that it makes no jump where one takes over from the other.
    Only the components that have `errors` are held, and P1 and P2 end within those.
    """
    rank, held = resolved_rank(values), len(errors)
    # The components that are not held go on from the last one, as its linked group.
    known, errors = (np.pad(a, (0, max(0, rank - held)), "edge") for a in (values[:held], errors))
    linked = linked_limits(known, errors, z)
    others = [linked_limits(known, errors, z * factor) for factor in _LEEWAYS]
    is_firm = np.allclose(others, linked, rtol=_FIRM, atol=0)
    if is_firm and np.diff([still, *linked, rank]).min() >= _FEWEST_IF_FIRM:
        return linked, "groups"
    if rank <= still:
        return (rank, rank), "shares"

    by_errors = _limits_by_errors(known[:rank], errors[:rank], z)
    by_shares = _limits_by_shares((values[:rank] - _NOISE_EDGE * noise).clip(0), still, held)
    # A slow sample has most of its variance in one or two components, which make no class.
    fewest = max(1, min(_FEWEST, round(rank / 5)))
    first = max(by_errors[0], by_shares[0], fewest)
    second = min(max(by_errors[1], by_shares[1], first + fewest), rank, held)
    rules: list[Rule] = ["shares", "errors and shares", "errors"]
    return (first, second), rules[np.greater(by_errors, by_shares).sum()]


def classify(
    values: NDArray[np.float64], limits: Limits
) -> tuple[dict[str, range], dict[str, str]]:
    """Return the ranks in each class, and for each that has nothing to map, the reason."""
    first, second = limits
    classes = {"P1": range(first), "P2": range(first, second), "P3": range(second, len(values))}
    rank, empty = resolved_rank(values), {}
    for name, ranks in classes.items():
        if not ranks:
            empty[name] = f"{name} is empty: the limits leave it no component."
        elif ranks.start >= rank:
            empty[name] = (
                f"{name} is empty: only {rank} of the {len(values)} components are more than "
                "rounding error, since frames repeat or pixels are few."
            )
    return classes, empty


def _limits_by_shares(values: NDArray[np.float64], still: int, held: int) -> Limits:
    """Return where the moving components reach the `SHARES` of their variance.

    If the first `held` have less than that, they are shared out in the same proportion.
    """
    moving = np.cumsum(values[still:])
    whole = min(moving[-1], moving[: held - still][-1] / SHARES[1])
    first, second = still + 1 + np.searchsorted(moving, np.multiply(SHARES, whole))
    return int(first), int(second)


def _limits_by_errors(values: NDArray[np.float64], errors: NDArray[np.float64], z: float) -> Limits:
    """Return how many gaps exceed z·(sd₁ + sd₂), and half of that. One near it counts in part.

    Many pixels resolve every gap of a short record, so each class is left a third of it.
    """
    gaps, bounds = -np.diff(values), z * (errors[:-1] + errors[1:])
    ratios = gaps / np.maximum(bounds, 1e-12 * values[0])
    first, second = (np.sum(1 - 1 / (1 + (ratios / share) ** 4)) for share in (1, 0.5))
    return round(min(first, len(values) / 3)), round(min(second, 2 * len(values) / 3))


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
