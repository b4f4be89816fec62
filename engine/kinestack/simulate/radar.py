"""Radar scenes: regions of constant backscatter under fully developed speckle."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError, whole
from kinestack.simulate.checks import checked_sides

_REGION_PIXELS = 512 * 512 / 70
_DISC_SHARE = 0.25
_DISC_RADII = (4.0, 12.0)
_BEND = 9.0
"""The root mean square of the displacement that curves the boundaries, in pixels."""
_BEND_LENGTH = 32
_LEVELS = np.linspace(-9, 9, 361)
"""The backscatter that a region may have, in dB."""
_RIVER_WIDTHS = (2.0, 5.0)
_RIVER_DB = 8.0
"""How much darker a river is than the darkest field that it touches."""
_MEANDER = (8.0, 25.0)
"""The root mean square of a river's swing, and the length over which it turns, in pixels."""
_TEXTURE_LENGTH = 2.0
"""The width of the Gaussian that smooths the texture, in pixels."""


class SarScene(NamedTuple):
    """A simulated radar scene, and its truth.

    Attributes
    ----------
    image : (H, W) or (dates, H, W) float32
        The intensity, with speckle.
    labels : (H, W) int32
        The regions, numbered from 0.
    backscatter : (H, W) or (dates, H, W) float32
        The intensity without speckle.
    """

    image: NDArray[np.float32]
    labels: NDArray[np.int32]
    backscatter: NDArray[np.float32]


def sar_scene(
    shape: tuple[int, int] = (512, 512),
    *,
    looks: float = 3,
    regions: int | None = None,
    contrast: tuple[float, float] = (1.5, 6.0),
    dates: int | None = None,
    correlation: float = 0.0,
    rivers: int = 0,
    texture: float = 0.0,
    resampling: float = 1.0,
    seed: int = 0,
) -> SarScene:
    """Simulate a synthetic aperture radar (SAR) image of fields and small discs.

    Parameters
    ----------
    shape : (H, W)
        The size of the image.
    looks
        The number of looks, which is the order of the speckle's gamma distribution.
    regions
        Roughly the number of regions, a quarter of which are discs. The default is 70 for every
        512×512 pixels. One region gives a flat scene.
    contrast : (least, most)
        The difference between neighbouring regions, in dB.
    dates
        The number of images in a stack, each with backscatter and speckle of its own.
    correlation
        The intensity's correlation between adjacent pixels, from 0 to 0.9. It needs whole `looks`.
    rivers
        The number of rivers, which are 2 to 5 pixels wide, and 8 dB darker than any bank.
    texture
        The largest standard deviation in dB by which two fields in three vary over a few pixels.
    resampling
        The image is formed on a grid that is so many times coarser, and interpolated linearly,
        as in a geocoded product. `looks` and `correlation` are those of the coarse grid.
    seed
        The same seed gives the same scene.

    Returns
    -------
    scene : SarScene
        The float32 intensity, the (H, W) regions and the true backscatter, as a named tuple.

    Examples
    --------
    >>> import kinestack as ks
    >>> scene = ks.simulate.sar_scene((96, 128), dates=2)
    >>> scene.image.shape, scene.labels.shape
    ((2, 96, 128), (96, 128))

    References
    ----------
    - C. Oliver and S. Quegan, "Understanding Synthetic Aperture Radar Images", Artech House, 1998.
    """
    checked_sides(shape, "HW")
    for name, count in (("regions", regions), ("dates", dates)):
        if count is not None:
            whole(name, count, 1)
    whole("rivers", rivers, 0)
    whole("seed", seed, 0)
    if not (0 <= texture <= 10 and 1 <= resampling <= 16):
        raise InputError(
            f"texture is {texture!r} and resampling {resampling!r}; give a texture from 0 to 10 "
            "dB, and a resampling from 1 to 16"
        )
    if not 0 < looks < np.inf or not 0 <= correlation <= 0.9 or (correlation and looks % 1):
        raise InputError(
            f"looks is {looks!r} and correlation {correlation!r}; give positive looks, and a "
            "correlation from 0 to 0.9 with whole looks"
        )
    if not 0 < 3 * contrast[0] <= contrast[1] <= 18:
        raise InputError(
            f"contrast is {contrast!r}; give (least, most) in dB, with most at least three times "
            "least and up to 18, so that all neighbours can differ"
        )
    rng = np.random.default_rng(seed)
    wanted = regions or max(2, round(shape[0] * shape[1] / _REGION_PIXELS))
    labels = _layout(rng, shape, wanted)
    levels = np.stack([_levels(rng, labels, contrast) for _ in range(dates or 1)])
    backscatter = np.take(10 ** (levels / 10).astype(np.float32), labels, axis=1)
    if texture:
        backscatter *= _texture(rng, labels, texture)
    if rivers:
        water = np.any([_river(rng, shape) for _ in range(rivers)], axis=0)
        darkest = levels[:, np.unique(labels[water])].min(axis=1, keepdims=True)
        backscatter[:, water] = 10 ** ((darkest - _RIVER_DB) / 10)
        labels = _pieces(np.where(water, labels.max() + 1, labels))
    image = np.stack([_imaged(rng, layer, looks, correlation, resampling) for layer in backscatter])
    pick = slice(None) if dates else 0
    return SarScene(image[pick], labels, backscatter[pick])


def speckle(
    rng: np.random.Generator, shape: tuple[int, ...], looks: float, correlation: float
) -> NDArray[np.float32]:
    """Intensity of mean one, whose last two axes are the image's."""
    if not correlation:
        return rng.standard_gamma(looks, shape, np.float32) / np.float32(looks)
    powers = (np.abs(field(rng, shape, correlation)) ** 2 for _ in range(int(looks)))
    return np.asarray(sum(powers) / np.float32(looks))


def field(
    rng: np.random.Generator, shape: tuple[int, ...], correlation: float
) -> NDArray[np.complex64]:
    """Circular Gaussian noise of unit power, whose intensity has this correlation at lag one."""
    from scipy import ndimage, optimize

    parts = rng.standard_normal((*shape, 2), np.float32) * np.float32(np.sqrt(0.5))
    if correlation:

        def response(width: float) -> NDArray[np.float64]:
            reach = int(3 * width) + 1
            taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
            return np.asarray(taps / np.linalg.norm(taps))

        def excess(width: float) -> float:
            taps = response(width)
            return float(taps[1:] @ taps[:-1]) ** 2 - correlation

        taps = response(optimize.brentq(excess, 0.01, 5))
        for axis in (-2, -3):
            parts = ndimage.correlate1d(parts, taps, axis, mode="wrap")
    return parts.view(np.complex64)[..., 0]


def _imaged(
    rng: np.random.Generator, truth: NDArray[Any], looks: float, correlation: float, zoom: float
) -> NDArray[np.float32]:
    """The scene in speckle, seen on a grid `zoom` times as coarse and interpolated back."""
    from scipy import ndimage

    if zoom == 1:
        return np.asarray(speckle(rng, truth.shape, looks, correlation) * truth)
    # A coarse pixel gathers what lies in its own area.
    gathered = ndimage.gaussian_filter(truth, zoom / np.sqrt(12))
    places = np.indices([int(size / zoom) + 2 for size in truth.shape]) * zoom - 0.5
    coarse = ndimage.map_coordinates(gathered, places, order=1, mode="nearest")
    coarse *= speckle(rng, coarse.shape, looks, correlation)
    places = (np.indices(truth.shape) + 0.5) / zoom
    return np.asarray(ndimage.map_coordinates(coarse, places, order=1))


def _texture(rng: np.random.Generator, labels: NDArray[np.int32], most: float) -> NDArray[Any]:
    """A log-normal factor of mean one, whose strength differs from region to region."""
    from scipy import ndimage

    noise = ndimage.gaussian_filter(rng.standard_normal(labels.shape), _TEXTURE_LENGTH, mode="wrap")
    shares = rng.permutation(np.resize([1.0, 0.0, 0.5], labels.max() + 1))
    spread = shares[labels] * most * np.log(10) / 10
    return np.asarray(np.exp(spread * noise / (noise.std() or 1) - spread**2 / 2))


def _river(rng: np.random.Generator, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """The pixels of a river that meanders across the scene in any direction."""
    from scipy import ndimage

    angle, reach = rng.uniform(0, np.pi), sum(shape)
    centre = rng.uniform(0.2, 0.8, 2) * shape
    rows, columns = np.indices(shape) - centre[:, None, None]
    along = rows * np.sin(angle) + columns * np.cos(angle) + reach
    across = rows * np.cos(angle) - columns * np.sin(angle)
    swing = ndimage.gaussian_filter1d(rng.standard_normal(2 * reach), _MEANDER[1], mode="wrap")
    swing = (swing - swing[reach]) * _MEANDER[0] * np.sqrt(2 * np.sqrt(np.pi) * _MEANDER[1])
    steps = np.arange(2 * reach)
    offset = across - np.interp(along, steps, swing)
    distance = np.abs(offset) / np.hypot(1, np.interp(along, steps, np.gradient(swing)))
    return np.asarray(distance <= rng.uniform(*_RIVER_WIDTHS) / 2)


def _pieces(labels: NDArray[Any]) -> NDArray[np.int32]:
    """Number each connected piece of each region, from 0."""
    from scipy import ndimage

    numbers, count = np.zeros(labels.shape, np.int32), 0
    for label, box in enumerate(ndimage.find_objects(labels + 1)):
        if box is not None:
            pieces, found = ndimage.label(labels[box] == label)
            numbers[box] += np.where(pieces > 0, pieces + (count - 1), 0)
            count += found
    return numbers


def _layout(rng: np.random.Generator, shape: tuple[int, int], count: int) -> NDArray[np.int32]:
    """Voronoi cells on a bent plane with discs on top, as connected regions from 0."""
    from scipy import ndimage, spatial

    if count == 1:
        return np.zeros(shape, np.int32)
    discs = int(count * _DISC_SHARE)
    knots = rng.normal(0, _BEND, (2, *(n // _BEND_LENGTH + 2 for n in shape)))
    knots = ndimage.gaussian_filter(knots, (0, 0.7, 0.7)) * 2
    bends = [ndimage.zoom(part, _BEND_LENGTH, np.float32, 2) for part in knots]
    places = np.indices(shape, np.float32) + [part[: shape[0], : shape[1]] for part in bends]
    centres = rng.uniform(0, shape, (count - discs, 2))
    labels = spatial.KDTree(centres).query(np.moveaxis(places, 0, -1))[1].astype(np.int32)
    for number in range(count - discs, count):
        (y, x), radius = rng.uniform(0, shape), rng.uniform(*_DISC_RADII)
        box = [slice(max(0, int(c - radius)), int(c + radius) + 2) for c in (y, x)]
        window = labels[box[0], box[1]]
        rows, columns = np.indices(window.shape)
        window[np.hypot(rows + box[0].start - y, columns + box[1].start - x) <= radius] = number

    # A bend or a disc can cut a cell. Its largest piece stays, and the rest joins what is nearest.
    stray = np.zeros(shape, bool)
    for number, box in enumerate(ndimage.find_objects(labels + 1)):
        if box is not None:
            pieces, _ = ndimage.label(labels[box] == number)
            stray[box] |= (pieces > 0) & (pieces != 1 + np.bincount(pieces.ravel())[1:].argmax())
    while stray.any():
        for to, source in _contacts():
            taken = stray[to] & ~stray[source]
            labels[to][taken], stray[to][taken] = labels[source][taken], False
    return np.asarray(np.cumsum(np.bincount(labels.ravel()) > 0, dtype=np.int32)[labels] - 1)


def _contacts() -> list[tuple[Any, Any]]:
    """Pairs of keys that set each pixel beside one of its four neighbours."""
    pairs = [(np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])]
    return [*pairs, *((b, a) for a, b in pairs)]


def _levels(
    rng: np.random.Generator, labels: NDArray[np.int32], contrast: tuple[float, float]
) -> NDArray[np.float64]:
    """Each region's backscatter in dB. Regions choose anew in turn until all neighbours suit."""
    count = int(labels.max()) + 1
    neighbours: list[set[int]] = [set() for _ in range(count)]
    for one, other in _contacts():
        apart = labels[one] != labels[other]
        for a, b in zip(labels[one][apart].tolist(), labels[other][apart].tolist(), strict=True):
            neighbours[a].add(b)
    levels, unsettled = np.zeros(count), set(range(count) if count > 1 else ())
    while unsettled:
        for region in rng.permutation(sorted(unsettled)):
            around = np.array(sorted(neighbours[region]))
            gaps = np.abs(_LEVELS[:, None] - levels[around])
            clashes = (gaps < contrast[0]) | (gaps > contrast[1])
            # A little noise in the count lets a knot of regions find its way out.
            faults = clashes.sum(axis=1)
            allowed = faults.min() + (faults.min() > 0 and rng.random() < 0.2)
            choice = rng.choice(np.flatnonzero(faults <= allowed))
            levels[region] = _LEVELS[choice]
            unsettled.discard(region)
            unsettled.update(around[clashes[choice]].tolist())
    return levels
