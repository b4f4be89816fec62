"""Regions grouped into a few classes of backscatter, such as water and land: `classify`."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.choices import DeviceName, RadarScale
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress, running
from kinestack.sar.laws import Wishart
from kinestack.sar.painting import paint
from kinestack.sar.results import Classification, Segmentation, finished
from kinestack.sar.scene import Image, Scene, first_layer
from kinestack.sar.segmentation import mean_columns, segment
from kinestack.sar.survey import sample
from kinestack.sar.user_regions import measured
from kinestack.sar.verbs import CLASSES, THRESHOLDS
from kinestack.verbs import checking

_BINS = 200
_PRIOR = 0.5
"""The weight of a class's share in its likelihood. With none, as in Otsu's method, a little water
is lost in a split of the land. With all of it, a few bright roofs become a class."""
_LEAST_VARIANCE = 1e-4
_MOST_STEPS = 100


@checking(CLASSES, THRESHOLDS)
def classify(
    image: Image,
    labels: Any = None,
    scale: RadarScale | None = None,
    *,
    classes: int = CLASSES.default,
    thresholds: float | Sequence[float] | None = None,
    nodata: float | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Classification:
    """Group regions into classes by their backscatter, numbered from the darkest.

    Regions are compared by their mean intensities in dB, over the layers that they have, and each
    weighs as much as its pixels. Covariance matrices are compared by their logarithms.

    Parameters
    ----------
    image, scale, nodata
        As in `segment`.
    labels : array-like of shape (H, W), path or Segmentation, optional
        The regions, as in `merge`. By default, `segment` finds them.
    classes : int
        How many classes to find. There are fewer if the regions have fewer levels.
    thresholds : float or sequence of float, optional
        The limits between the classes, in place of `classes`. They apply to a region's intensity in
        dB, averaged over its layers.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Classification
        The (H, W) map `classes`, and a `table` of each class's pixels, share and level in dB.

    Examples
    --------
    >>> image = np.array([[-21.0, -19.0], [-9.0, -6.0]])
    >>> classify(image, [[0, 1], [2, 3]], "db").classes.tolist()
    [[0, 0], [1, 1]]

    References
    ----------
    - N. Otsu, A threshold selection method from gray-level histograms, IEEE Transactions on
      Systems, Man, and Cybernetics, 1979.
    - J. Kittler and J. Illingworth, Minimum error thresholding, Pattern Recognition, 1986.
    """
    limits = None if thresholds is None else np.unique(thresholds)
    if limits is not None and classes not in (CLASSES.default, len(limits) + 1):
        raise InputError(f"the thresholds make {len(limits) + 1} classes; leave classes out")
    options: dict[str, Any] = {"classes": classes}
    if limits is not None:
        options = {"classes": len(limits) + 1, "thresholds": limits.tolist()}
    if labels is None:
        labels = segment(
            image, scale, nodata=nodata, device=device, memory=memory, progress=progress
        )
        options = labels.parameters | options
    if scale is None and isinstance(labels, Segmentation):
        scale = labels.parameters.get("scale")
    with running(device, memory, progress, first_layer(image)) as context:
        scene = Scene(context, image, scale, nodata)
        sample(scene)
        law = Wishart(
            scene.layers, scene.floor, gaps=scene.has_gaps, looks=1, channels=scene.channels
        )
        mosaic, names = measured(context, scene, labels, law.features, scene.depth)
        sums = mosaic.graph.sums
        pixels = sums[:, 0]
        powers = law.powers(np, sums).reshape(len(sums), law.layers, -1).clip(law.floor)
        levels = np.nanmean(law.where_seen(10 * np.log10(powers * scene.level), sums), axis=(1, 2))
        points = _logarithms(law, sums)
        if limits is None:
            groups = _grouped(points, pixels, options["classes"])
            found = _from_darkest(groups, levels, pixels)
        else:
            found = np.digitize(levels, limits)
        table = _class_table(found, levels, pixels, 0 if limits is None else len(limits) + 1)
        painted = paint(mosaic, scene, {"classes": found.astype(np.int16)}, names=names)
        columns = {"class": found, "dB": levels} | mean_columns(scene, law, sums)
        table = {name: context.deliver(column) for name, column in table.items()}
        fields = finished(context, scene, painted, columns, options)
        shown = {"least_gap": _least_gap(points, pixels, found)}
        return Classification(**fields, table=table, exhibits=shown)


def _logarithms(law: Wishart, sums: NDArray[Any]) -> NDArray[Any]:
    """Return each region's mean matrices in dB as a row, with NaN in the layers that it lacks."""
    values, vectors = np.linalg.eigh(law.conditioned(np, sums).transpose(2, 3, 0, 1))
    decibels = 10 * np.log10(values.clip(law.floor))
    matrices = (vectors * decibels[..., None, :]) @ vectors.conj().swapaxes(2, 3)
    return law.where_seen(matrices.real + matrices.imag, sums).reshape(len(sums), -1)


def _grouped(points: NDArray[Any], pixels: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Cut the points along their principal axis, and then move each to its most likely class."""
    is_known = ~np.isnan(points)
    weights = is_known * (pixels / pixels.sum())[:, None]
    points = np.nan_to_num(points)
    points = (points - _mean(points, weights)) * is_known
    axis = np.linalg.eigh((points * weights).T @ points)[1][:, -1]
    # A region that lacks layers is placed by those that it has.
    places = points @ axis / (is_known @ axis**2).clip(1e-9)
    groups, variance = _cut(places, pixels / pixels.sum(), count)
    for _ in range(_MOST_STEPS * (points.shape[1] > 1)):
        costs = []
        for members in (groups == group for group in np.unique(groups)):
            distances = (points - _mean(points[members], weights[members])) ** 2 * is_known
            share = pixels[members].sum() / pixels.sum()
            costs.append(distances.sum(axis=1) / (2 * variance) - _PRIOR * np.log(share))
        groups, before = np.argmin(costs, axis=0), groups
        if np.array_equal(groups, before):
            break
    return groups


def _least_gap(points: NDArray[Any], pixels: NDArray[Any], classes: NDArray[Any]) -> float:
    """Return how far apart the two most alike classes are, in dB, where they differ most."""
    known = np.ma.masked_invalid(points)
    members = (classes == each for each in np.unique(classes))
    centres = [np.ma.average(known[own], axis=0, weights=pixels[own]) for own in members]
    gaps = (np.ma.filled(abs(a - b).max(), np.inf) for a, b in combinations(centres, 2))
    return float(min(gaps, default=np.inf))


def _mean(points: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((points * weights).sum(axis=0) / weights.sum(axis=0).clip(1e-300))


def _cut(places: NDArray[Any], shares: NDArray[Any], count: int) -> tuple[NDArray[np.intp], float]:
    """Return the most likely cut of a line into classes of one variance, and that variance.

    For a given variance, the cost is a sum over the classes, which dynamic programming minimises.
    """
    bins = np.digitize(places, np.linspace(places.min(), places.max(), _BINS + 1)[1:-1])
    bins = np.unique(bins, return_inverse=True)[1]
    running_sums = (np.r_[0, np.bincount(bins, shares * places**k).cumsum()] for k in range(3))
    # Element (i, j) is of the class from bin i up to bin j.
    share, total, squares = (sums[None] - sums[:, None] for sums in running_sums)
    is_class = share > 0
    share = np.where(is_class, share, 1)
    scatter = np.where(is_class, squares - total**2 / share, np.inf)
    entropy = -_PRIOR * share * np.log(share)

    trials = []
    for assumed in (scatter[0, -1] + _LEAST_VARIANCE) * np.geomspace(1, 1e-3, 24):
        costs = scatter / (2 * assumed) + entropy
        best, starts = costs[0], []
        for _ in range(min(count, len(costs) - 1) - 1):
            starts.append((best[:, None] + costs).argmin(axis=0))
            best = (best[:, None] + costs).min(axis=0)
        ends = [len(costs) - 1]
        for start in reversed(starts):
            ends.insert(0, int(start[ends[0]]))
        chosen = [0, *ends[:-1]], ends
        variance = max(float(scatter[chosen].sum()), _LEAST_VARIANCE)
        trials.append((np.log(variance) / 2 + entropy[chosen].sum(), variance, ends))
    _, variance, ends = min(trials)
    return np.digitize(bins, ends), variance


def _from_darkest(groups: NDArray[Any], levels: NDArray[Any], pixels: NDArray[Any]) -> NDArray[Any]:
    groups = np.unique(groups, return_inverse=True)[1]
    return np.asarray(_class_table(groups, levels, pixels, 0)["dB"].argsort().argsort()[groups])


def _class_table(
    classes: NDArray[Any], levels: NDArray[Any], pixels: NDArray[Any], least: int
) -> dict[str, NDArray[Any]]:
    """Return a row for each class, and at `least` so many."""
    sizes = np.bincount(classes, pixels, least)
    return {
        "class": np.arange(len(sizes)),
        "regions": np.bincount(classes, minlength=least),
        "pixels": sizes.astype(np.int64),
        "share": sizes / sizes.sum(),
        "dB": np.bincount(classes, pixels * levels, least) / np.where(sizes > 0, sizes, np.nan),
    }
