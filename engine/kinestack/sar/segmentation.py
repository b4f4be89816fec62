"""Regions of constant backscatter or texture: `segment`, `merge` and `segment_texture`."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from kinestack.backend import Array
from kinestack.choices import DeviceName, Preset, RadarScale, TextureMeasure
from kinestack.execution import Context, Memory, Progress, running
from kinestack.sar import significance
from kinestack.sar.annealing import Schedule
from kinestack.sar.laws import Texture, Wishart
from kinestack.sar.mosaic import Mosaic
from kinestack.sar.painting import paint
from kinestack.sar.results import Segmentation, finished
from kinestack.sar.scene import Image, Scene, first_layer, intensities, opened
from kinestack.sar.search import Search
from kinestack.sar.survey import Speckle, survey
from kinestack.sar.user_regions import measured
from kinestack.sar.verbs import ABSOLUTE, CORRELATION, LOOKS, MEASURE, MERGE_PFA, MERGING, PRESET
from kinestack.verbs import checking
from kinestack.verbs.shared import SEED

PRESETS = {
    "fast": Schedule(region_size=36, shape=1.0, cooling=0.89, stopping=0.6, rounds=3, pfa=1e-3),
    "default": Schedule(region_size=30, shape=1.0, cooling=0.955, stopping=0.6, rounds=3, pfa=1e-3),
    "sensitive": Schedule(
        region_size=16, shape=1.3, cooling=0.975, stopping=0.6, rounds=4, pfa=1e-2
    ),
}
_TEXTURE_SIZE = 200


@checking(PRESET, SEED, LOOKS, CORRELATION)
def segment(
    image: Image,
    scale: RadarScale | None = None,
    *,
    looks: float | None = None,
    preset: Preset = PRESET.default,
    merge: bool = MERGING.default,
    pfa: float | None = None,
    region_size: int | None = None,
    shape: float | None = None,
    cooling: float | None = None,
    stopping: float | None = None,
    rounds: int | None = None,
    seed: int = SEED.default,
    correlation: float | None = None,
    nodata: float | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Segmentation:
    """Cut a radar image into connected regions of constant backscatter.

    Boundary pixels move between regions under simulated annealing. The cost is L·Σ N·ln(mean) over
    regions and dates, for L looks and a region of N pixels, plus the boundaries' length over
    `shape`. Annealing alternates with merging the neighbours that do not differ significantly.
    Last, point targets and lines that stand out in the ratio image become regions.

    Parameters
    ----------
    image : array, path, or list of either
        An image (H, W), or (dates, H, W) to be segmented jointly. Polarimetric data are scattering
        vectors ([dates,] H, W, p) or covariance matrices ([dates,] H, W, p, p). NaN, masked pixels
        and borders of zeros are missing. A pixel is judged by the dates that it has.
    scale : {"intensity", "amplitude", "db", "complex", "scattering", "covariance"}, optional
        Real data must name one of the first three. Complex data are known by their shape, but
        vectors of shape (p, H, W) need "scattering".
    looks : float, optional
        The number of looks of one pixel. By default it is estimated.
    preset : {"default", "fast", "sensitive"}
        The source of the defaults for `pfa`, `region_size`, `shape`, `cooling`, `stopping` and
        `rounds`.
    merge : bool
        Whether regions are merged. False gives the raw regions of one anneal.
    pfa : float, optional
        The probability of a false alarm, which is the share of annealed boundaries in pure speckle
        that would pass the test.
    region_size : int, optional
        The number of pixels in each rectangle at the start.
    shape : float, optional
        The divisor of the boundaries' cost. Smaller values give smoother boundaries.
    cooling, stopping : float, optional
        The temperature starts at 1, is multiplied by `cooling` after each sweep, and ends at
        `stopping`.
    rounds : int, optional
        The number of rounds of annealing and merging that follow the first brief one.
    seed : int
        The same seed gives the same regions on any number of threads.
    correlation : float, optional
        The speckle's autocorrelation summed over all lags, which is 1 for independent pixels. By
        default it is estimated, as is the correlation between dates. If it is given, the dates
        count as independent.
    nodata : float, optional
        A further value that marks missing pixels.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Segmentation
        The (H, W) `labels`, the `cartoon` of the regions' means in the input's scale, the `ratio`
        image, and a table of the `regions`.

    Examples
    --------
    >>> import kinestack as ks
    >>> scene = ks.simulate.sar_scene((128, 128), regions=3, contrast=(2, 6))
    >>> segment(scene.image, "intensity").count
    3

    References
    ----------
    - R. Cook, I. McConnell, D. Stewart and C. Oliver, Segmentation and simulated annealing,
      Proceedings of SPIE, 1996.
    - C. Oliver and S. Quegan, Understanding Synthetic Aperture Radar Images, Artech House, 1998.
    - K. Conradsen, A. A. Nielsen, J. Schou and H. Skriver, A test statistic in the complex Wishart
      distribution and its application to change detection in polarimetric SAR data, IEEE
      Transactions on Geoscience and Remote Sensing, 2003. doi:10.1109/TGRS.2002.808066
    """
    schedule = _schedule(preset, region_size, shape, cooling, stopping, rounds, pfa)
    with running(device, memory, progress, first_layer(image)) as context:
        scene, speckle = _surveyed(context, image, scale, nodata, looks, correlation)
        law = _wishart(scene, speckle)
        mosaic = Search(context, scene, law, schedule, seed, merge).run(scene.depth)
        options = {"preset": preset, "merge": bool(merge), **asdict(schedule), "seed": seed}
        return _by_mean(mosaic, scene, speckle, law, options | _given(looks, correlation))


@checking(MERGE_PFA, ABSOLUTE, LOOKS, CORRELATION)
def merge(
    image: Image,
    labels: Any,
    scale: RadarScale | None = None,
    *,
    pfa: float = MERGE_PFA.default,
    absolute: float | None = None,
    annealed: bool | None = None,
    looks: float | None = None,
    correlation: float | None = None,
    nodata: float | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Segmentation:
    """Join neighbouring regions that do not differ significantly, until no such pair is left.

    For fixed regions of one image the test is exact: S₁/(S₁ + S₂) follows Beta(LN₁, LN₂), where S
    is the sum of a region's N intensities of L looks. Several dates and matrices take the corrected
    Wishart test.

    Parameters
    ----------
    image, scale, looks, correlation, nodata
        As in `segment`.
    labels : array-like of shape (H, W), path or Segmentation
        A whole number for each pixel's region. Pixels below 0 are in no region. A `Segmentation`
        brings its scale along.
    pfa : float
        The probability of a false alarm: that two regions of equal backscatter stay apart.
    absolute : float, optional
        Also join neighbours whose means are less than so many dB apart in every layer.
    annealed : bool, optional
        Whether `segment` drew the boundaries on this image, which makes them look significant. The
        test is then calibrated by simulation, and takes any `looks` and `correlation` that
        `segment` was given. By default this is true if `labels` is a result of `segment`.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Segmentation
        The joined regions, as from `segment`.

    Examples
    --------
    >>> image = np.random.default_rng(0).gamma(3, size=(32, 32)).astype(np.float32)
    >>> image[16:] *= 4
    >>> stripes = np.indices((32, 32))[0] // 8
    >>> merge(image, stripes, "intensity", looks=3, correlation=1).count
    2

    References
    ----------
    - K. Conradsen, A. A. Nielsen, J. Schou and H. Skriver, A test statistic in the complex Wishart
      distribution and its application to change detection in polarimetric SAR data, IEEE
      Transactions on Geoscience and Remote Sensing, 2003. doi:10.1109/TGRS.2002.808066
    - C. Oliver and S. Quegan, Understanding Synthetic Aperture Radar Images, Artech House, 1998.
    """
    with running(device, memory, progress, first_layer(image)) as context:
        if isinstance(labels, Segmentation):
            scale = scale or labels.parameters["scale"]
        else:
            labels = opened(context, labels, "the labels")
        earlier = getattr(labels, "parameters", {})
        if annealed is None:
            annealed = "cooling" in earlier
        if annealed:
            looks = earlier.get("looks") if looks is None else looks
            correlation = earlier.get("correlation") if correlation is None else correlation
        search = {f.name: earlier.get(f.name) for f in fields(Schedule)} | {"pfa": pfa}
        schedule = PRESETS["default"].changed(**search)
        scene, speckle = _surveyed(context, image, scale, nodata, looks, correlation)
        law = _wishart(scene, speckle)
        mosaic, _ = measured(context, scene, labels, law.features, scene.depth)
        options = {
            "pfa": float(pfa),
            "absolute": absolute and float(absolute),
            "annealed": bool(annealed),
        }
        if annealed:
            threshold = significance.calibrated(context.device, law, schedule)
            test, options = (
                significance.annealed_test(law, schedule, threshold),
                asdict(schedule) | options,
            )
        else:
            test = significance.fixed_test(law, pfa)
        mosaic.merge(test if absolute is None else significance.or_within(test, law, absolute))
        return _by_mean(mosaic, scene, speckle, law, options | _given(looks, correlation))


@checking(PRESET, SEED, MEASURE, CORRELATION)
def segment_texture(
    image: Image,
    scale: RadarScale | None = None,
    *,
    measure: TextureMeasure = MEASURE.default,
    preset: Preset = PRESET.default,
    merge: bool = MERGING.default,
    pfa: float | None = None,
    region_size: int = _TEXTURE_SIZE,
    shape: float | None = None,
    cooling: float | None = None,
    stopping: float | None = None,
    rounds: int | None = None,
    seed: int = SEED.default,
    correlation: float | None = None,
    nodata: float | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Segmentation:
    """Cut a radar image into regions of constant texture and mean, jointly over its layers.

    Parameters
    ----------
    image, scale, correlation, nodata
        As in `segment`. Each date and each polarimetric channel is a layer.
    measure : {"blacknell-tough", "log"}
        The measure of texture. With ⟨·⟩ for a region's mean and I for the intensity, the first is
        ⟨I ln I⟩/⟨I⟩ − ln⟨I⟩. The second is ⟨I ln I⟩/⟨I⟩ − ⟨ln I⟩, whose mean is 1/ν + 1/L for
        K-distributed clutter of order ν and L looks.
    preset, merge, pfa, shape, cooling, stopping, rounds, seed
        As in `segment`.
    region_size : int
        The number of pixels in each rectangle at the start. A texture needs more than a mean does.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Segmentation
        As from `segment`, with each region's measure in `texture`, of shape ([layers,] H, W).

    Examples
    --------
    >>> image = np.random.default_rng(0).gamma(3, size=(48, 48)).astype(np.float32)
    >>> segment_texture(image, "intensity", merge=False).texture.shape
    (48, 48)

    References
    ----------
    - D. Blacknell and R. J. A. Tough, Parameter estimation for the K-distribution based on z
      log(z), IEE Proceedings - Radar, Sonar and Navigation, 2001.
    - C. Oliver and S. Quegan, Understanding Synthetic Aperture Radar Images, Artech House, 1998.
    """
    schedule = _schedule(preset, region_size, shape, cooling, stopping, rounds, pfa)
    with running(device, memory, progress, first_layer(image)) as context:
        scene, speckle = _surveyed(context, image, scale, nodata, None, correlation)
        layers, xp = scene.layers * scene.channels, context.xp
        shared = scene.floor, speckle.correlation, speckle.redundancy, scene.has_gaps
        law = Texture(layers, *shared, measure=measure)
        mosaic = Search(context, scene, law, schedule, seed, merge).run(3 * layers)
        sums = mosaic.graph.sums
        means, measures = (law.where_seen(part, sums) for part in law.moments(np, sums))
        divisors = context.device.put(np.vstack([means, means[:1] * np.nan]).astype(np.float32))

        def ratio(values: Array, labels: Array) -> Array:
            return intensities(xp, values) / divisors[labels]

        columns = {
            "mean": scene.per_layer(scene.in_own_scale(means)),
            "texture": scene.per_layer(measures),
        }
        colours = {"cartoon": columns["mean"], "texture": columns["texture"]}
        painted = paint(mosaic, scene, colours, ratio)
        options = {"measure": measure, "preset": preset, "merge": bool(merge), **asdict(schedule)}
        options |= {"seed": seed, **_given(None, correlation)}
        return Segmentation(**finished(context, scene, painted, columns, options), speckle=speckle)


def _schedule(preset: str, *options: float | None) -> Schedule:
    """The preset, with those `options` that are not None, in the order of its fields."""
    return PRESETS[preset].changed(**dict(zip(vars(PRESETS[preset]), options, strict=True)))


def _surveyed(
    context: Context,
    image: Image,
    scale: str | None,
    nodata: float | None,
    looks: float | None,
    correlation: float | None,
) -> tuple[Scene, Speckle]:
    scene = Scene(context, image, scale, nodata)
    return scene, survey(scene, looks, correlation)


def _given(looks: float | None, correlation: float | None) -> dict[str, float]:
    """What was not estimated, for a result's parameters."""
    both = {"looks": looks, "correlation": correlation}
    return {name: float(value) for name, value in both.items() if value is not None}


def _wishart(scene: Scene, speckle: Speckle) -> Wishart:
    shared = scene.layers, scene.floor, speckle.correlation, speckle.redundancy, scene.has_gaps
    return Wishart(*shared, looks=speckle.looks, channels=scene.channels)


def mean_columns(scene: Scene, law: Wishart, sums: Array) -> dict[str, Array]:
    """Return the regions' means in the input's scale, or their matrices and determinants."""
    means = law.means(np, sums).transpose(2, 3, 0, 1)
    if scene.channels == 1:
        columns = {"mean": scene.in_own_scale(means[..., 0, 0])}
    else:
        means = means * scene.level
        columns = {"determinant": np.linalg.det(means).real.clip(0), "covariance": means}
    columns = {name: law.where_seen(column, sums) for name, column in columns.items()}
    return {name: column if scene.stacked else column[:, 0] for name, column in columns.items()}


def _by_mean(
    mosaic: Mosaic, scene: Scene, speckle: Speckle, law: Wishart, options: dict[str, Any]
) -> Segmentation:
    context, sums = mosaic.context, mosaic.graph.sums
    columns = mean_columns(scene, law, sums)
    factors = context.device.put(law.inverses(np, sums)[1])

    def ratio(values: Array, labels: Array) -> Array:
        return law.ratios(context.xp, values, labels, factors)

    colours = {"cartoon": next(iter(columns.values()))}
    painted = paint(mosaic, scene, colours, ratio, speckle=1 / (law.looks * law.channels))
    return Segmentation(**finished(context, scene, painted, columns, options), speckle=speckle)
