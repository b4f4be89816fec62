"""The main job: PCA over frames, three classes of components, and activity maps of each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from kinestack.backend import Array
from kinestack.execution import Client, Memory, Progress, Source, StackLike, running
from kinestack.io.time_axis import TimeAxis
from kinestack.pca import PrincipalComponents
from kinestack.pca.model import decompose, mask_name
from kinestack.pca.moments import check_size
from kinestack.pca.pixels import Mask, ValidPixels, select
from kinestack.quality.checks import Checks, check, sampled
from kinestack.quality.outliers import exclude_outlier_pixels
from kinestack.results import Result
from kinestack.speckle import time_scales
from kinestack.speckle.classes.eigenvalue_errors import eigenvalue_errors, prepare_errors
from kinestack.speckle.classes.limits import Classes, Limits, classify, given_limits
from kinestack.speckle.classes.verbs import Z
from kinestack.speckle.descriptors.maps import Original, activity_maps
from kinestack.speckle.descriptors.request import Request
from kinestack.speckle.options import (
    DESCRIPTORS,
    LASCA_WINDOW,
    MHI_THRESHOLD,
    OPTICS,
    PTD_POWER,
    SATURATION_LEVEL,
    WGD_WEIGHTS,
)
from kinestack.speckle.time_scales import TimeScales
from kinestack.verbs import chosen

FEWEST_FRAMES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result, kind="speckle.Analysis"):
    """The PCA analysis of a dynamic speckle sequence.

    Attributes
    ----------
    pca : kinestack.pca.PrincipalComponents
    classes : dict of range
        The ranks, from 0, in ``"P1"`` (slow), ``"P2"`` (middle) and ``"P3"`` (fast).
    time_scales : TimeScales
    maps : dict of dict of (H, W) arrays
        ``maps[sequence][descriptor]`` for ``"original"`` and each class; an empty class has an
        empty dict. ``snr``, ``contrast``, ``fujii`` and ``lasca`` have no unit, and the others are
        in grey levels.
    eigenvalue_errors : (N,) float64
        The standard deviation of each eigenvalue, in squared grey levels.
    kurtosis : (N,) float64
        The excess kurtosis of each component image.
    correlation_area : float
        Pixels per independent sample.
    notes : tuple of str
        What a reader should know: how the file was read, and why a class is empty.
    checks : Checks or None
        Saturation, duplicates, flicker and the like. None in a file that was saved without them.
    """

    pca: PrincipalComponents
    classes: dict[str, range]
    time_scales: TimeScales
    maps: dict[str, dict[str, Array]]
    eigenvalue_errors: Array
    kurtosis: Array
    correlation_area: float
    notes: tuple[str, ...]
    checks: Checks | None = None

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

    @classmethod
    def checked(cls, source: Source, given: Mapping[str, Any]) -> Self:
        """Take the options from the arguments of `analyze`, which are `given` by name."""
        check_size(source)
        request = Request.checked(source, given["descriptors"], given)
        fps, classes, mask = given["fps"], given["classes"], given["mask"]
        z = Z.checked(given.get("z", Z.default))
        optional = chosen((*OPTICS, SATURATION_LEVEL), given)
        axis = source.time_axis.at_rate(fps)
        limits = given_limits(classes, source.frame_count, axis.fps and axis.fps / axis.pace)
        grain = time_scales.optional_grain_size(*(optional[each.name] for each in OPTICS))
        recorded = {
            "fps": axis.capture_fps,
            "classes": "auto" if limits is None else list(limits),
            "z": z,
            "mask": mask_name(mask),
            **request.recorded,
            **{name: value for name, value in optional.items() if value is not None},
        }
        return cls(request, axis, limits, z, grain, recorded)


def analyze(
    stack: StackLike,
    fps: float | None = None,
    classes: Classes = "auto",
    descriptors: str | Iterable[str] = DESCRIPTORS,
    mask: Mask = None,
    *,
    z: float = Z.default,
    wgd_weights: Sequence[float] = WGD_WEIGHTS.default,
    lasca_frame: int | None = None,
    lasca_window: int = LASCA_WINDOW.default,
    ptd_power: float = PTD_POWER.default,
    mhi_threshold: float = MHI_THRESHOLD.default,
    wavelength_nm: float | None = None,
    f_number: float | None = None,
    magnification: float | None = None,
    saturation_level: float | None = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> Analysis:
    """Split a speckle sequence into slow, middle and fast dynamics, and map the activity of each.

    Parameters
    ----------
    stack : (N, H, W)
        A `Stack`, a path, or a NumPy, CuPy, DLPack, h5py or Zarr array.
    fps
        The capture rate, whichever frames are selected; the file's by default.
    classes
        ``"auto"`` finds the limits from the eigenvalues' errors. ``(30, 68)`` means PC1–30,
        PC31–68 and the rest, and ``("0.5 Hz", "2 Hz")`` takes the nearest ranks.
    descriptors
        The maps to compute; see `describe`.
    mask : (H, W) bool, "auto" or None
        The pixels to use; ``"auto"`` leaves out unlit areas.
    z
        Neighbouring eigenvalues are linked when their gap is at most z·(sd₁ + sd₂).
    wgd_weights, lasca_frame, lasca_window, ptd_power, mhi_threshold
        As in `describe`.
    wavelength_nm, f_number, magnification
        The optics, for the grain size and the speed limit.
    saturation_level
        The raw value from which a sample counts as saturated; found from the data by default.
    device, memory, progress, client
        As in `kinestack.pca.fit`.

    Examples
    --------
    >>> import kinestack as ks
    >>> stack, relief = ks.simulate.drying_coin((60, 64, 64))
    >>> result = ks.speckle.analyze(stack, fps=25, classes=(4, 12))
    >>> result.classes["P3"], result.maps["P3"]["gd"].shape
    (range(12, 60), (64, 64))
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack, least_frames=FEWEST_FRAMES, fps=fps)
        settings = Settings.checked(source, locals())
        original = Original(source, select(mask, source), settings.request)
        pixels, model = fitted(source, original.pixels, settings, original.make)
        return run(source, pixels, model, settings, settings.limits, original)


def fitted(
    source: Source,
    pixels: ValidPixels,
    settings: Settings,
    meanwhile: Callable[[], object] | None = None,
) -> tuple[ValidPixels, PrincipalComponents]:
    """The PCA, and the pixels that it is of: automatic limits need those without wild samples."""
    settings.request.check_values(pixels)
    prepare_errors(source, pixels)
    model = decompose(source, pixels, settings.recorded["mask"], meanwhile)
    return (
        exclude_outlier_pixels(source, pixels, model)
        if settings.limits is None
        else (pixels, model)
    )


def run(
    source: Source,
    pixels: ValidPixels,
    model: PrincipalComponents,
    settings: Settings,
    limits: Limits | None,
    original: Original | None = None,
) -> Analysis:
    """The steps of the main job after the PCA; `limits` are found if they are None."""
    context, level = source.context, settings.recorded.get("saturation_level")
    # These come from a GPU together with what the errors need.
    samples = sampled(source, pixels, model.frame_means, level)
    errors, kurtosis, area = eigenvalue_errors(source, pixels, model)
    classes, empty = classify(model.eigenvalues, errors, limits, settings.z)
    mapped = {name: range(0) if name in empty else ranks for name, ranks in classes.items()}
    # A GPU works on the maps while the host finds the time scales and judges the recording.
    maps = activity_maps(source, pixels, settings.request, model, mapped, original)
    scales = time_scales.time_scales(
        context, model, classes["P1"], settings.axis, settings.grain, delivered=False
    )
    checks = check(source, pixels, model, area, settings.axis.fps, samples)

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
        notes=(*source.notes, *pixels.notes, *empty.values()),
        checks=replace(checks, **of_checks),
        exhibits=source.exhibits(),
        **source.provenance(**settings.recorded),
    )
