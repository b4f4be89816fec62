"""The co-occurrence matrix of a time history, and the measures of activity that are made of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import Context, Memory, Progress, running
from kinestack.execution.arrays import as_array
from kinestack.results import Result
from kinestack.speckle.history.verbs import BINS, MOST_LEVELS
from kinestack_kernels import histories as kernels

SCALARS = ("avd", "inertia", "avd_variance", "rvd", "rvd_variance", "numad", "numad_squared")
_BINS = 256
_BATCH = 2**30
"""So many steps cannot overflow a count."""


@dataclass(frozen=True, eq=False, repr=False)
class Cooccurrence(Result, kind="speckle.Cooccurrence"):
    """How often each grey level i is followed by the level j.

    Attributes
    ----------
    levels : (K,) float64
        The grey level of each row and column of the matrix, or the middle of its bin.
    entries : (3, M) int64
        The row, column and count of each entry that is not zero.
    scalars : dict of float
        Means over all steps: ``avd`` of |i − j|, ``inertia`` of (i − j)², ``rvd`` of j − i,
        ``numad`` of r = |i − j|/(i + j) and ``numad_squared`` of r²; and ``avd_variance`` and
        ``rvd_variance``. The two of r are NaN for a history with negative values.
    row_scalars : dict of float
        The same without the variances, with each row of the matrix divided by its own sum. They
        are sums over rows, so they grow with the number of levels in use.
    """

    levels: NDArray[Any]
    entries: NDArray[Any]
    scalars: dict[str, float]
    row_scalars: dict[str, float]

    @property
    def matrix(self) -> Array:
        """(K, K) int64 counts, not symmetrised."""
        if (size := len(self.levels)) > MOST_LEVELS:
            raise InputError(
                f"a matrix of {size} levels is too large to hold; use its entries, or pass "
                "bins=256 to cooccurrence"
            )
        home = backend.home_of(self.entries)
        with home.active():
            counts = home.xp.zeros((size, size), np.int64)
            counts[self.entries[0], self.entries[1]] = self.entries[2]
        return counts


def cooccurrence(
    history: Array,
    bins: int | None = None,
    *,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Cooccurrence:
    """Count the steps between grey levels in a time history, and measure their size.

    No value is clipped or rounded, whatever its type. A step from or to a NaN is left out.

    Parameters
    ----------
    history : (points, N) array
        The grey levels of some pixels through time, as from `time_history`.
    bins : int, optional
        The side of the matrix, whose equal bins then span the values. By default whole numbers get
        a row each, from 0 or from the least if that is negative, and other values get 256 bins. Of
        the measures, only ``row_scalars`` depend on the bins.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Cooccurrence
        The ``matrix`` of counts, and its measures in ``scalars`` and ``row_scalars``.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> found = ks.speckle.cooccurrence(np.uint8([[0, 2, 2, 1]]))
    >>> found.matrix[:3, :3]
    array([[0, 0, 1],
           [0, 0, 0],
           [0, 1, 1]])
    >>> found.scalars["avd"], found.row_scalars["avd"]
    (1.0, 2.5)

    References
    ----------
    - R. Arizaga, M. Trivi and H. Rabal, "Speckle time evolution characterization by the
      co-occurrence matrix analysis", Optics and Laser Technology 31, 163–169 (1999).
    - R. A. Braga and others, "Evaluation of activity through dynamic laser speckle using the
      absolute value of the differences", Optics Communications 284, 646–650 (2011).
    - R. R. Cardoso and R. A. Braga, "Enhancement of the robustness on dynamic speckle laser
      numerical analysis", Optics and Lasers in Engineering 63, 19–24 (2014).
    """
    with running(device, memory, progress, history) as context:
        bins = BINS.checked(bins)
        found = count_steps(context, checked_history(history), bins)
        return Cooccurrence(**found, parameters={"bins": bins}, device=context.device.name)


def checked_history(history: Any) -> Array:
    history = as_array(history)
    if history.ndim != 2 or history.shape[0] < 1 or history.shape[1] < 2:
        raise InputError(
            f"a time history has shape (points, frames), with two frames or more, but this has "
            f"{history.shape}; make one with time_history"
        )
    if history.dtype.kind not in "buif":
        raise InputError(f"the history's type is {history.dtype}; give real numbers")
    return history


def count_steps(context: Context, history: Array, bins: int | None) -> dict[str, Any]:
    """The fields of a `Cooccurrence`."""
    xp = context.xp
    context.require(2 * history.nbytes, "the time history", "take fewer points")
    values = context.device.put(history)
    if bins is None and values.dtype.kind in "bui" and (span := _span(values)) is not None:
        low, size = span
        if values.dtype != np.uint8:
            values = (values.astype(np.int32) - low).astype(np.uint16)
        entries = _counted(context, xp.ascontiguousarray(values), size)
        levels = xp.arange(low, low + size, dtype=np.float64)
        steps = levels[entries[0]], levels[entries[1]], entries[2], entries[0]
    else:
        context.require(
            96 * history.size, "counting steps between many levels", "take fewer points"
        )
        levels, entries, steps = _sorted(xp, values.astype(np.float64), bins)
    context.report("co-occurrence", 1, 1)
    scalars, row_scalars = _scalars(xp, *steps)
    arrays = {"levels": context.deliver(levels), "entries": context.deliver(entries)}
    return arrays | {"scalars": scalars, "row_scalars": row_scalars}


def _span(values: Array) -> tuple[int, int] | None:
    """The first level and the number of levels, if a matrix of them is small enough to count in."""
    if values.dtype == np.uint8:
        return 0, 256
    low = min(0, int(values.min()))
    size = int(values.max()) - low + 1
    return (low, size) if size <= MOST_LEVELS and size**2 <= max(2**16, 64 * values.size) else None


def _counted(context: Context, codes: Array, size: int) -> Array:
    xp, frames = context.xp, codes.shape[1]
    context.require(12 * size**2, f"a matrix of {size} levels", "pass bins=256 with few points")
    rows, total = max(1, _BATCH // frames), None
    for first in range(0, len(codes), rows):
        counts, part = xp.zeros((size, size), np.int32), codes[first : first + rows]
        context.device.launch(kernels.count_steps, len(part), frames, part, counts)
        total = counts if total is None else total.astype(np.int64) + counts
    assert total is not None
    places = xp.flatnonzero(total != 0)
    return xp.stack([places // size, places % size, total.ravel()[places].astype(np.int64)])


def _sorted(xp: Any, values: Array, bins: int | None) -> tuple[Array, Array, tuple[Array, ...]]:
    """The levels, the entries, and each step for itself, for values of any kind."""
    known = xp.isfinite(values[:, :-1]) & xp.isfinite(values[:, 1:])
    before, after = values[:, :-1][known], values[:, 1:][known]
    if not before.size:
        raise InputError("the history has no two finite values in a row; choose other points")
    both = xp.concatenate([before, after])
    low, high = float(both.min()), float(both.max())
    if bins is None and bool((both == xp.rint(both)).all()):
        if high - min(0, low) < 2**17:
            levels = xp.arange(min(0, low), high + 1, dtype=np.float64)
            codes = (both - min(0, low)).astype(np.int64)
        else:
            levels = xp.unique(both)
            codes = xp.searchsorted(levels, both)
    else:
        bins = bins or _BINS
        width = (high - low) / bins or 1.0
        levels = low + width * (xp.arange(bins) + 0.5)
        codes = ((both - low) / width).astype(np.int64).clip(0, bins - 1)
    rows, size = codes[: len(before)], len(levels)
    places, counts = xp.unique(rows * size + codes[len(before) :], return_counts=True)
    entries = xp.stack([places // size, places % size, counts.astype(np.int64)])
    return levels, entries, (before, after, xp.ones(len(before)), rows)


def _scalars(
    xp: Any, before: Array, after: Array, counts: Array, rows: Array
) -> tuple[dict[str, float], dict[str, float]]:
    change, light, counts = after - before, after + before, counts.astype(np.float64)
    size = xp.abs(change)
    relative = size / xp.where(light > 0, light, np.inf)
    terms = xp.stack([size, change * change, change, relative, relative * relative])
    weights = xp.stack([counts / counts.sum(), counts / xp.bincount(rows, weights=counts)[rows]])
    sums: NDArray[np.float64] = backend.to_host(weights @ terms.T)
    if float(xp.minimum(before, after).min()) < 0:
        sums[:, 3:] = np.nan
    names = "avd", "inertia", "rvd", "numad", "numad_squared"
    means, by_row = (dict(zip(names, row, strict=True)) for row in sums.tolist())
    for name in ("avd", "rvd"):
        means[f"{name}_variance"] = max(0.0, means["inertia"] - means[name] ** 2)
    return {name: means[name] for name in SCALARS}, by_row
