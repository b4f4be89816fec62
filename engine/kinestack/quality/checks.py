"""Whether a recording is fit for speckle analysis, and what to tell the user if it is not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import warn_of_recording
from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack.quality import exposure, flicker, frame_steps, grain, saturation
from kinestack.quality.corrections import Corrected
from kinestack.quality.saturation import SATURATED
from kinestack.results import Record

_MOST_UNDEREXPOSED = 0.5
_MOST_FLICKER = 0.01
_COARSE_GRAIN = 6
"""The correlation area looks only three pixels far, so it falls short of wider grains."""


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Record, kind="speckle.Checks"):
    """The quality of a recording, over the pixels that were used.

    Attributes
    ----------
    saturated, underexposed : dict of float
        For each channel, the share of samples at `saturation_level`, and of those in the lowest
        2% of the full scale, counted from the dark level that `correct` was given. Colour that was
        read as luma has "luma", "red", "green" and "blue".
    saturation_level : float or None
        The value at which the sensor clips; None if it was not given and is not reached.
    saturation : (H, W) float32 or None
        Each pixel's share of saturated frames, in its worst channel; None if all are zero.
    duplicates : (n,) int
        The frames, from 0, that the screening left out as repeats of the one before.
    flicker : float or None
        The standard deviation of the frame means about their trend, over their mean, before
        any repair. None for signed data.
    flicker_frequency : float
        Where its spectrum is highest, in Hz or else in cycles per frame.
    grain : float or None
        The width of a grain in pixels: the FWHM of a frame's autocorrelation, at least 1.
    shake : float
        The largest jump of the scene that was seen between two frames, in pixels.
    shifts : (N, 2) float32 or None
        The shake that `correct` removed: down and right, in pixels.
    lossy_coding : str or None
        The file's codec, if that is a lossy one.
    warnings : tuple of str
        What is wrong, what it does to the maps, and the remedy.
    """

    saturated: dict[str, float]
    underexposed: dict[str, float]
    saturation_level: float | None
    saturation: NDArray[Any] | None
    duplicates: NDArray[Any]
    flicker: float | None
    flicker_frequency: float
    grain: float | None
    shake: float
    shifts: NDArray[Any] | None
    lossy_coding: str | None
    warnings: tuple[str, ...]

    @property
    def saturated_pixels(self) -> Array | None:
        """True where a quarter of the frames or more are saturated; None if none is at all."""
        return None if self.saturation is None else self.saturation >= SATURATED

    def blanked(self, image: Array) -> Array:
        """A map with NaN at the `saturated_pixels`, whose activity is understated."""
        if self.saturation is None:
            return image
        home = backend.home_of(image)
        with home.active():
            return home.xp.where(home.put(self.saturated_pixels), image.dtype.type(np.nan), image)


def sampled(
    source: Source, pixels: ValidPixels, means: NDArray[np.float64], level: float | None
) -> tuple[exposure.Counts, grain.Pairs]:
    """What `check` reads from the pixels of frames with these `means`. A GPU is not waited for."""
    counts = exposure.Counts(source, pixels, means, level)
    return counts, grain.Pairs(source, pixels, int(means.argsort()[len(means) // 2]))


def check(
    source: Source,
    pixels: ValidPixels,
    model: frame_steps.Statistics,
    area: float,
    fps: float | None,
    samples: tuple[exposure.Counts, grain.Pairs],
    in_time: bool = True,
) -> Checks:
    """The checks of a source whose model is from `decompose`.

    Without `in_time`, flicker and shake are not looked for. The caller delivers the
    arrays.
    """
    means, stack, flaws = model.frame_means, source.recorded.stack, source.flaws
    gains = None if flaws is None else flaws.gains
    depth, frequency = 0.0, 0.0
    if in_time:
        depth, frequency = flicker.depth_and_frequency(means if gains is None else means * gains)
    counts, pairs = samples
    light = counts.exposure(float(means.mean()), float(np.sqrt(model.all_eigenvalues.mean())))
    width = pairs.grain_width()
    if width is not None and width > _COARSE_GRAIN:
        area = max(area, grain.AREA * width**2)
    shake = frame_steps.shake(source, pixels, model, area) if in_time else 0.0
    coding = None if stack is None else stack.lossy_coding
    shifts = stack.shifts if isinstance(stack, Corrected) else None
    found = Checks(
        saturated=light.saturated,
        underexposed=light.underexposed,
        saturation_level=light.level,
        saturation=saturation.as_mapped(light.saturation, coding, shifts, pixels),
        duplicates=np.empty(0, np.intp) if flaws is None else flaws.repeated,
        flicker=None if pixels.lowest < 0 and means.min() <= means.std() else depth,
        flicker_frequency=frequency * (fps or 1) / source.time_axis.pace,
        grain=width,
        shake=shake,
        shifts=shifts,
        lossy_coding=coding,
        warnings=(),
    )
    saturation.require_range(source, pixels, found.saturated, found.saturation)
    remaining = found if gains is None else replace(found, flicker=None)
    warnings = tuple(_warnings(remaining, pixels, model, area, fps, counts.black != 0))
    warn_of_recording(warnings)
    return replace(found, warnings=warnings)


def _warnings(
    found: Checks,
    pixels: ValidPixels,
    model: frame_steps.Statistics,
    area: float,
    fps: float | None,
    darkened: bool,
) -> Iterator[str]:
    channel = max(found.saturated, key=found.saturated.__getitem__)
    if (share := found.saturated[channel]) >= saturation.WORTH_A_WORD:
        hidden = found.saturated.get("luma", share) < share / 2
        yield (
            f"{share:.1%} of the {_samples(channel)} are saturated{', which luma hides' * hidden}. "
            "Clipped speckle looks inactive, so the worst pixels are left out (magenta in the "
            "report); shorten the exposure."
        )
    channel = min(found.underexposed, key=found.underexposed.__getitem__)
    if (share := found.underexposed[channel]) > _MOST_UNDEREXPOSED and pixels.lowest >= 0:
        yield (
            f"{share:.0%} of the {_samples(channel)} are nearly black, and their activity is "
            f"mostly noise; {'check the dark level, ' * darkened}give more light, or mask what is "
            "unlit."
        )
    if found.flicker is not None and found.flicker > _MOST_FLICKER:
        by_chance = np.sqrt(model.changing_variance * area / pixels.count) / abs(
            model.frame_means.mean()
        )
        if found.flicker > 4 * by_chance:
            unit = "cycles per frame" if fps is None else "Hz"
            yield (
                f"The brightness flickers by {found.flicker:.1%}, mostly at "
                f"{found.flicker_frequency:.3g} {unit}, which the maps count as activity; steady "
                "the laser, shut out room light, and fix the exposure."
            )
    if found.grain is not None and found.grain < grain.FINE:
        yield (
            f"The grains are {found.grain:.1f} pixels wide or less, so each pixel averages several "
            "and contrast is understated; stop the lens down until they span two."
        )
    if found.shake:
        remedy = "name a region that does not change (--static, or static= of correct)"
        if found.shifts is not None:
            remedy = "it moves against the static region, or its grains are too fine to shift"
        yield (
            f"The scene jumps by up to {found.shake:.2f} pixels between frames, which the maps "
            f"count as activity; {remedy}."
        )
    if found.lossy_coding is not None:
        yield (
            f"The file is coded as {found.lossy_coding}, which is lossy unless set otherwise. That "
            "erases faint changes and adds its own; record raw frames if the camera can."
        )


def _samples(channel: str) -> str:
    return "samples" if channel == "grey" else f"{channel} samples"
