"""The main job: PCA over frames, three classes of components, and activity maps of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import Descriptors, DeviceName
from kinestack.errors import InputError
from kinestack.execution import Client, Context, Memory, Progress, Source, StackLike, running
from kinestack.io.time_axis import TimeAxis
from kinestack.pca import PrincipalComponents
from kinestack.pca.fitting import decompose
from kinestack.pca.moments import frame_means
from kinestack.pca.pixels import Mask, ValidPixels, mask_name, select
from kinestack.pca.solvers import check_size, held_count
from kinestack.quality import saturation
from kinestack.quality.checks import Checks, check, sampled
from kinestack.quality.outliers import exclude_outlier_pixels
from kinestack.quality.screening import SPECKLE, screened
from kinestack.results import Result
from kinestack.speckle import time_scales
from kinestack.speckle.classes.eigenvalue_errors import eigenvalue_errors, prepare_errors
from kinestack.speckle.classes.limits import (
    Classes,
    Limits,
    Rule,
    classify,
    given_limits,
)
from kinestack.speckle.classes.variances import ONLY_NOISE, Variances
from kinestack.speckle.classes.verbs import Z
from kinestack.speckle.descriptors.decorrelation import Camera
from kinestack.speckle.descriptors.maps import Original, activity_maps
from kinestack.speckle.descriptors.meanings import VARIANCE_OF
from kinestack.speckle.descriptors.request import Request
from kinestack.speckle.noise import Noise
from kinestack.speckle.options import (
    LASCA_WINDOW,
    MHI_THRESHOLD,
    NAMES,
    OPTICS,
    PTD_POWER,
    SATURATION_LEVEL,
    WGD_WEIGHTS,
)
from kinestack.speckle.region_levels import Footprint, Levels, regional_levels
from kinestack.speckle.regions import Regions, RegionsLike
from kinestack.speckle.time_scales import TimeScales
from kinestack.verbs import chosen

FEWEST_FRAMES = 3
BAND = 0.1, 0.9
"""A class's band lies between these shares of its power."""

_SAME_MEANS = 1e-6
_PIXELS_OF_PCA = "The pixels used are those that the earlier PCA was fitted to."
_ONLY_STILL = "P1 is only the still picture, which is no activity, and so is not mapped."
_WITHOUT_STILL = (
    "The maps of P1 leave out PC1. That is the still picture, and it changes enough, as under a "
    "drifting light, to pass for slow activity."
)


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result, kind="speckle.Analysis"):
    """The PCA analysis of a dynamic speckle sequence.

    Attributes
    ----------
    pca : kinestack.pca.PrincipalComponents
        It holds K components: all N, or for a long record the leading ones. P3 takes in the rest.
    classes : dict of range
        The ranks, from 0, in ``"P1"`` (slow), ``"P2"`` (middle) and ``"P3"`` (fast).
    time_scales : TimeScales
        The frequencies and spectra of the components.
    maps : dict of dict of (H, W) arrays
        ``maps[sequence][descriptor]`` for ``"original"`` and each class; an empty class has an
        empty dict. ``snr``, ``contrast``, ``fujii`` and ``lasca`` have no unit, and the others are
        in grey levels. Only the original has ``decorrelation``, which is per frame.
    eigenvalue_errors : (K,) float64
        The standard deviation of each eigenvalue, in squared grey levels.
    kurtosis : (K,) float64
        The excess kurtosis of each component image.
    correlation_area : float
        Pixels per independent sample.
    notes : tuple of str
        What a reader should know: how the file was read, and why a class is empty.
    checks : Checks or None
        Saturation, duplicates, flicker and the like. None in a file that was saved without them.
    noise : Noise or None
        The camera's noise. Like the following, it is missing in a file that was saved without it.
    noise_shares : dict of dict of float
        ``noise_shares[sequence][descriptor]``: how much of the variance that a classic descriptor
        measures is noise. If ``noise.is_bound``, these are upper bounds.
    noise_classes : tuple of str
        The classes that hold only noise.
    rule : str or None
        What set the limits: ``"given"``; firm ``"groups"`` of eigenvalues; the count of those that
        their ``"errors"`` tell apart; ``"shares"`` of the variance; or ``"errors and shares"``.
    regions, levels : Regions and Levels, or None
        The regions that were given, and the mean of every map in each, with a 95% interval.
    """

    pca: PrincipalComponents
    classes: dict[str, range]
    time_scales: TimeScales
    maps: dict[str, dict[str, NDArray[Any]]]
    eigenvalue_errors: NDArray[Any]
    kurtosis: NDArray[Any]
    correlation_area: float
    notes: tuple[str, ...]
    checks: Checks | None = None
    noise: Noise | None = None
    noise_shares: dict[str, dict[str, float]] = field(default_factory=dict)
    noise_classes: tuple[str, ...] = ()
    rule: Rule | None = None
    regions: Regions | None = None
    levels: Levels | None = None

    def __repr__(self) -> str:
        classes = ", ".join(f"{name} {label(ranks)}" for name, ranks in self.classes.items())
        count = len(self.checks.warnings) if self.checks else 0
        return (
            f"Analysis({self.classes['P3'].stop} frames, {self.pca.pixel_count} pixels; {classes}; "
            f"maps: {', '.join(self.maps['original']) or 'none'}"
            f"{f'; {count} in checks.warnings' if count else ''})"
        )

    @property
    def mask(self) -> Array | None:
        """The pixels used; None if that is all of them."""
        return self.pca.mask

    @property
    def bands(self) -> dict[str, tuple[float, float]]:
        """The measured frequencies between which each class has 80% of its changes' power.

        A class has none if the model does not hold all of its components.
        """
        scales, bands = self.time_scales, {}
        arrays = self.pca.eigenvalues, scales.spectra, scales.spectrum_frequencies
        values, spectra, frequencies = backend.all_to_host(*arrays)
        # The still picture's spectrum peaks at zero.
        still = int(spectra[0].argmax() == 0)
        for name, ranks in self.classes.items():
            moving = slice(max(still, ranks.start), ranks.stop)
            power = np.cumsum(values[moving] @ spectra[moving])
            if power[-1] > 0 and (ranks.stop <= len(values) or self.pca.is_complete):
                low, high = frequencies[np.searchsorted(power, np.multiply(BAND, power[-1]))]
                bands[name] = float(low), float(high)
        return bands


def label(ranks: range) -> str:
    """A class as reports name it, counting from PC1."""
    if len(ranks) < 2:
        return f"PC{ranks.stop}" if ranks else "empty"
    return f"PC{ranks.start + 1}–{ranks.stop}"


@dataclass(frozen=True)
class Settings:
    """The options of the main job, checked before any pixel is read."""

    request: Request
    axis: TimeAxis
    limits: Limits | None
    z: float
    grain: float | None
    recorded: dict[str, Any]
    rule: Rule = "given"
    """What set the `limits`, if there are any."""

    @classmethod
    def checked(cls, source: Source, given: Mapping[str, Any]) -> Self:
        """Take the options from the arguments of `analyze`, which are `given` by name."""
        request = Request.checked(source, given["descriptors"], given)
        fps, classes, mask = given["fps"], given["classes"], given["mask"]
        z = Z.checked(given.get("z", Z.default))
        optional = chosen((*OPTICS, SATURATION_LEVEL), given)
        axis = source.time_axis.at_rate(fps)
        limits = given_limits(classes, source.frame_count, axis.fps and axis.fps / axis.pace)
        check_size(source, held_count(source, limits or ()))
        grain = time_scales.optional_grain_size(*(optional[each.name] for each in OPTICS))
        recorded = {
            "fps": axis.capture_fps,
            "classes": "auto" if limits is None else list(limits),
            "z": z,
            "mask": mask_name(mask),
            **request.recorded,
            "lasca_frame": int(source.frame_numbers[request.lasca_frame]),
            **{name: value for name, value in optional.items() if value is not None},
        }
        return cls(request, axis, limits, z, grain, recorded)

    def decompose(
        self, source: Source, pixels: ValidPixels, meanwhile: Callable[[], object] | None = None
    ) -> PrincipalComponents:
        """Return a model that holds the components of every class but the last."""
        count = held_count(source, self.limits or ())
        return decompose(source, pixels, self.recorded["mask"], count, meanwhile)


def analyze(
    stack: StackLike,
    fps: float | None = None,
    classes: Classes = "auto",
    descriptors: Descriptors = NAMES.default,
    mask: Mask = None,
    *,
    regions: RegionsLike = None,
    z: float = Z.default,
    wgd_weights: Sequence[float] = WGD_WEIGHTS.default,
    lasca_frame: int | None = None,
    lasca_window: int = LASCA_WINDOW.default,
    ptd_power: float = PTD_POWER.default,
    mhi_threshold: float = MHI_THRESHOLD.default,
    gain: float | None = None,
    wavelength_nm: float | None = None,
    f_number: float | None = None,
    magnification: float | None = None,
    saturation_level: float | None = None,
    screen: bool = True,
    pca: PrincipalComponents | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> Analysis:
    """Split a speckle sequence into slow, middle and fast dynamics, and map the activity of each.

    Principal component analysis orders the recording's changes from slow to fast. The components
    are grouped into the classes P1, P2 and P3, and the descriptors are mapped for the original
    sequence and for the sequence filtered to each class.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes. A path to colour is read in the laser's channel.
    fps : float, optional
        The camera's frames per second, whichever frames are selected. By default it is the file's.
    classes : "auto", or a pair of ranks or of frequencies
        Where P1 and P2 end. ``"auto"`` finds the limits from the eigenvalues' errors, or else from
        shares of the variance. ``(30, 68)`` means PC1–30, PC31–68 and the rest, and
        ``("0.5 Hz", "2 Hz")`` takes the nearest ranks. Maps of a class compare between recordings
        only under equal limits.
    descriptors : str or sequence of str
        The maps to compute, as `describe` defines them, or ``"all"``. The default is
        ``decorrelation`` and the ten of `DESCRIPTORS`.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    regions : optional
        The parts of the frame to measure in: rectangles such as ``np.s_[10:60, 20:90]``, in a list
        or by name; boolean images by name; an (H, W) image of whole labels, where 0 is no region;
        the result of `segment`; or the path of a label picture or of Fiji's selections.
    z : float
        For automatic classes, neighbouring eigenvalues are linked when their gap is at most z times
        the sum of their standard errors.
    wgd_weights, lasca_frame, lasca_window, ptd_power, mhi_threshold, gain
        As in `describe`.
    wavelength_nm, f_number, magnification : float, optional
        The optics, as in `grain_size`, for the grain size and the speed limit.
    saturation_level : float, optional
        The raw value at which the sensor clips. By default it is found from the data.
    screen : bool
        Whether to leave out or repair bad pixels and bad frames.
    pca : kinestack.pca.PrincipalComponents, optional
        The ``pca`` of an earlier analysis of the same frames, to try other `classes` on its
        components and pixels without fitting them again.
    device, memory, progress, client
        As in `kinestack.pca.fit`.

    Returns
    -------
    Analysis
        Its ``maps[sequence][descriptor]`` are (H, W) arrays.

    Examples
    --------
    >>> import kinestack as ks
    >>> stack, relief = ks.simulate.drying_coin((60, 64, 64))
    >>> result = ks.speckle.analyze(stack, fps=25, classes=(4, 12))
    >>> result.classes["P3"], result.maps["P3"]["gd"].shape
    (range(12, 60), (64, 64))

    References
    ----------
    - J. M. López-Alonso, E. Grumel, N. L. Cap, M. Trivi, H. Rabal and J. Alda, "Characterization of
      spatial–temporal patterns in dynamic speckle sequences using principal component analysis",
      Optical Engineering 55, 121705 (2016). doi:10.1117/1.OE.55.12.121705
    - J. M. López-Alonso and others, "Dynamic speckle analysis using multivariate techniques",
      Journal of Optics 17, 035609 (2015). doi:10.1088/2040-8978/17/3/035609
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack, least_frames=FEWEST_FRAMES, fps=fps, laser=True)
        given = dict(locals())
        Settings.checked(source, given)  # A wrong option is refused before any pixel is read.
        parts = None if regions is None else Regions.of_frame(regions, source.shape[1:])
        source = screened(source, SPECKLE, screen, mask)
        settings = Settings.checked(source, given)
        original = Original(source, select(mask, source), settings.request)
        if pca is None:
            pixels, model = fitted(source, original.pixels, settings, original.make)
        else:
            pixels, model = reused(source, original.pixels, settings, pca)
        result = run(source, pixels, model, settings, original)
        return result if parts is None else in_regions(context, [result], parts, pixels)[0]


def in_regions(
    context: Context, results: list[Analysis], parts: Regions, pixels: ValidPixels
) -> list[Analysis]:
    """Return the results with their levels, over the pixels that are saturated in none of them."""
    parts = Regions.checked(parts, pixels)
    for checks in (result.checks for result in results):
        if checks is not None and checks.saturation is not None:
            parts = parts.without(backend.to_host(checks.saturated_pixels))
    return [
        replace(
            result,
            regions=parts,
            levels=regional_levels(context, result.maps, parts, Footprint.of(result)),
            notes=(*result.notes, *parts.notes),
        )
        for result in results
    ]


def fitted(
    source: Source,
    pixels: ValidPixels,
    settings: Settings,
    meanwhile: Callable[[], object] | None = None,
) -> tuple[ValidPixels, PrincipalComponents]:
    """The PCA, and the pixels that it is of: automatic limits need those without wild samples."""
    settings.request.check_values(pixels)
    prepare_errors(source, pixels)
    model = settings.decompose(source, pixels, meanwhile)
    return (
        exclude_outlier_pixels(source, pixels, model)
        if settings.limits is None
        else (pixels, model)
    )


def reused(
    source: Source, pixels: ValidPixels, settings: Settings, model: PrincipalComponents
) -> tuple[ValidPixels, PrincipalComponents]:
    """Return what `fitted` does, from an earlier PCA. Its frames are known by their means."""
    other = InputError(
        "the PCA is of other frames than these; give the recording that it was fitted to, with "
        "the same selection and corrections"
    )
    model = model.to_host()
    shape = pixels.shape if model.mask is None else model.mask.shape
    if (model.frame_count, *shape) != tuple(source.shape):
        raise other
    if not np.array_equal(np.asarray(model.mask), np.asarray(pixels.mask)):
        pixels = replace(select(model.mask, source), notes=(_PIXELS_OF_PCA,))
    means = backend.to_host(frame_means(source, pixels.places))
    rounding = _SAME_MEANS * (np.abs(means).max() + np.sqrt(model.eigenvalues.mean()))
    if pixels.count != model.pixel_count or np.abs(means - model.frame_means).max() > rounding:
        raise other
    held = model.component_count
    if any(held < limit < source.frame_count for limit in settings.limits or ()):
        raise InputError(
            f"the PCA holds only the first {held} components; keep the class limits within those, "
            "or analyse the recording anew"
        )
    settings.request.check_values(pixels)
    prepare_errors(source, pixels)
    return pixels, model.moved(eigenvectors=source.context.device.put(model.eigenvectors))


def run(
    source: Source,
    pixels: ValidPixels,
    model: PrincipalComponents,
    settings: Settings,
    original: Original | None = None,
) -> Analysis:
    """The steps of the main job after the PCA."""
    context, level = source.context, settings.recorded.get("saturation_level")
    # These come from a GPU together with what the errors need.
    samples = sampled(source, pixels, model.frame_means, level)
    camera, variances = Camera(source, pixels, settings.request.gain), Variances(context, model)
    errors, kurtosis, area = eigenvalue_errors(source, pixels, model)
    limits, rule = settings.limits, settings.rule
    if limits is None:
        limits, rule = variances.automatic_limits(errors, settings.z, camera.noise)
    classes, empty = classify(model.all_eigenvalues, limits)
    mapped = {name: range(0) if name in empty else ranks for name, ranks in classes.items()}
    notes = list(empty.values())
    if rule != "given":
        notes += variances.shortfall(limits[1])
    if (moving := variances.without_still(mapped["P1"], rule == "given")) != mapped["P1"]:
        mapped["P1"] = moving
        notes.insert(0, _WITHOUT_STILL if moving else _ONLY_STILL)
    # A GPU works on the maps while the host finds the noise, the time scales and the checks.
    maps = activity_maps(source, pixels, settings.request, camera, model, mapped, original)
    noise = camera.noise
    shares = variances.noise_shares(mapped, noise.variance(float(model.frame_means.mean())), area)
    noisy = [name for name in classes if name in shares and shares[name]["time"] > ONLY_NOISE]
    measured = [name for name in settings.request.descriptors if name in VARIANCE_OF]
    scales = time_scales.time_scales(
        context, model, classes["P1"], settings.axis, settings.grain, delivered=False
    )
    checks = check(source, pixels, model, area, settings.axis.fps, samples)

    if saturation.is_acted_on(source, checks.saturated):
        saturation.blank(maps, checks.saturated_pixels)

    of_model, of_scales, of_checks, own = context.deliver_fields(
        *(record.contents() for record in (model, scales, checks)),
        {"errors": errors, "kurtosis": kurtosis},
    )
    return Analysis(
        pca=model.moved(**of_model),
        classes=classes,
        time_scales=replace(scales, **of_scales),
        maps=maps,
        eigenvalue_errors=own["errors"],
        kurtosis=own["kurtosis"],
        correlation_area=area,
        notes=(*source.notes, *pixels.notes, *notes, *noise.notes(shares["original"]["step"])),
        checks=replace(checks, **of_checks),
        noise=noise,
        noise_shares={
            sequence: {name: own[VARIANCE_OF[name]] for name in measured}
            for sequence, own in shares.items()
        },
        noise_classes=() if noise.is_bound else tuple(noisy),
        rule=rule,
        exhibits=source.exhibits(),
        **source.provenance(**settings.recorded),
    )
