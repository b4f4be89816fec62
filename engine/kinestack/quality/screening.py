"""One screening below all analyses: it finds a camera's flaws, and leaves them out or repairs them.

An analysis names its `Treatment`, and gets a source without the flaws. That source's notes say what
was done, and its results record it as ``flaws``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.errors import InputError, warn_of_recording
from kinestack.execution import Source
from kinestack.execution.repair import repaired
from kinestack.execution.staging import batch_bytes
from kinestack.io.reader import listing
from kinestack.pca.moments import frame_means
from kinestack.pca.pixels import Mask, given, select
from kinestack.quality import bad_pixels, flicker, frame_steps, grain
from kinestack.quality.bad_frames import blank_frames, stretches, torn_frames
from kinestack.quality.inspection import grain_width
from kinestack.quality.probes import Box, Probes, can_be_probed
from kinestack.quality.repeats import repeated_frames, retimed
from kinestack.results.flaws import UNSCREENED, Flaws

_Outcome = TypeVar("_Outcome")

_MOST_LOST = 0.2
_FEW_PIXELS = 0.005
"""Speckle leaves out the pixels that hold a NaN, unless they are more than this share."""
_MOST_SHAKE = 0.15
_LEAST_AREA = 5
"""Of the pixels that change as one."""
_SHORT_END = 2
_NONE = np.empty(0, np.intp)


@dataclass(frozen=True)
class Treatment:
    """How an analysis wants flaws dealt with."""

    is_motion: bool
    """Motion needs every pixel, so bad ones are filled in. Speckle leaves them out."""
    steadies: bool = False
    """Whether flicker is divided out, and shake refused, since both would count as activity."""
    drops_frames: bool = True
    judges_pixels: bool = True
    keeps_length: bool = False
    """Whether a bad frame at an end gives way to its neighbour, so that time starts as it did."""
    channels: int = 1
    """How many values of each pixel lie side by side in a row."""


SPECKLE = Treatment(is_motion=False, steadies=True)
SPATIAL_SPECKLE = Treatment(is_motion=False)
VIBRATION = Treatment(is_motion=True, keeps_length=True)
FLOW = Treatment(is_motion=True)
PAIRS = Treatment(is_motion=True, drops_frames=False)


def screened(source: Source, treatment: Treatment, screen: bool, mask: Mask = None) -> Source:
    """Return `source` without its flaws. It is staged, as for a pass over its pixels."""
    return screened_alike([source], treatment, screen, mask)[0]


def screened_alike(
    sources: list[Source], treatment: Treatment, screen: bool, mask: Mask = None
) -> list[Source]:
    """`screened` for sources of one shape, which are all cut to the fewest sound frames."""
    if not (screen and can_be_probed(sources[0], treatment.channels)):
        return sources
    screenings = [_Screening(source, treatment, mask) for source in sources]
    probes = [screening.judge_whole() for screening in screenings]
    fewest = min(len(screening.shown) for screening in screenings)
    for screening in screenings:
        screening.cut_to(fewest)
    return [each.concluded(own) for each, own in zip(screenings, probes, strict=True)]


def within_sound_frames(count: int, source: Source) -> int:
    """Return a number of frames that the given stack holds, cut to those that are left of it."""
    is_cut = isinstance(count, int) and source.frame_count < count <= source.recorded.frame_count
    return source.frame_count if is_cut else count


def screened_pass(
    source: Source,
    treatment: Treatment,
    screen: bool,
    work: Callable[[Source], _Outcome],
    mask: Mask = None,
) -> tuple[Source, _Outcome]:
    """Return `source` without its flaws, and the outcome of `work`, which reads that in order.

    A file is decoded once. Its pixels are judged by its first frames, and its frames as `work`
    reads them. Only if one of those is bad is the work done again.
    """
    screening = None
    if screen and can_be_probed(source, treatment.channels) and not source.is_at_hand:
        screening = _Screening(source, treatment, mask)
        screening.judge_opening()
    # Filling in lost samples would spread a bad frame into those beside it, and so hide it.
    if screening is None or screening.lost:
        source = screened(source, treatment, screen, mask)
        return source, work(source)
    hoped = screening.mended()
    probes = screening.probes_of(hoped)
    if (bad := screening.bad_map) is not None:
        probes.leave_out(bad)
    hoped.watcher = probes.add
    try:
        outcome: _Outcome | InputError = work(hoped)
    except InputError as error:
        outcome = error  # A flaw may be its cause.
    batch = max(1, batch_bytes(source.context) // _frame_bytes(source))
    for first, stop in stretches(~probes.seen).tolist():
        for start in range(first, stop, batch):
            hoped.read(start, min(start + batch, stop))
    hoped.watcher = None
    screening.judge_frames(probes)
    screening.judge_losses(probes, screening.kept)
    source = screening.concluded(probes, None if screening.lost else hoped)
    if source is not hoped:
        return source, work(source)
    if isinstance(outcome, InputError):
        raise outcome
    return source, outcome


class _Screening:
    """What is known so far about the flaws of one source."""

    def __init__(self, source: Source, treatment: Treatment, mask: Mask) -> None:
        self.source = _with_scattered_mask_as_nan(source)
        self.treatment, self.given_mask = treatment, mask
        self.mask = given(None if isinstance(mask, str) else mask, self.source).mask
        self.kept = self.shown = np.arange(source.frame_count)
        self.axis = source.time_axis
        self.is_lossy = source.stack is not None and source.stack.lossy_coding is not None
        self.blank = self.torn = self.repeated = _NONE
        self.were_inserted = self.is_mosaic = self.is_cut = False
        self.pixels = bad_pixels.BadPixels(*np.empty((2, 0, 2), np.intp))
        self.lost = 0.0
        self.gains: NDArray[np.float64] | None = None

    def probes_of(self, source: Source, box: Box | None = None) -> Probes:
        return Probes(source, self.mask, box, self.treatment.is_motion, self.treatment.channels)

    def judge_whole(self) -> Probes:
        """Judge the frames and the pixels of a source that can be staged."""
        probes = self.probes_of(self.source)
        probes.gather()
        if not self.treatment.is_motion and (box := probes.lit_box()) is not None:
            probes = self.probes_of(self.source, box)
            probes.gather()
        self.judge_frames(probes)
        self.judge_pixels(self.source, probes, self.kept)
        if (bad := self.bad_map) is not None and probes.leave_out(bad):
            self.judge_frames(probes)
        return probes

    def cut_to(self, count: int) -> None:
        if count < len(self.shown):
            self.is_cut, self.axis = True, self.axis[:count]
            self.kept = self.shown = self.kept[:count]

    def judge_frames(self, probes: Probes) -> None:
        source, treatment = self.source, self.treatment
        if not treatment.drops_frames:
            return
        with np.errstate(all="ignore"):
            self.blank = blank_frames(probes)
            kept = np.delete(np.arange(source.frame_count), self.blank)
            unit = bad_pixels.grey_level(source, probes, kept)
            # Beside a tear all steps look small, and amid repeats a tear may not stand out.
            self.torn = torn_frames(probes, kept)
            kept = np.setdiff1d(kept, self.torn, assume_unique=True)
            self.repeated = repeated_frames(probes, kept, treatment.is_motion, unit, self.is_lossy)
            if len(self.repeated):
                # An end has one side to be judged by, and after repeats any new frame is a jump.
                self.torn = self.torn[(self.torn > kept[0]) & (self.torn < kept[-1])]
                bad = np.concatenate([self.blank, self.torn, self.repeated])
                kept = np.delete(np.arange(source.frame_count), bad)
                self.torn = np.union1d(self.torn, torn_frames(probes, kept))
                kept = np.setdiff1d(kept, self.torn, assume_unique=True)
        self.kept = self.shown = kept
        self.axis = source.time_axis
        if len(self.kept) == source.frame_count:
            return
        self.axis, self.were_inserted = retimed(self.axis, probes, self.kept, self.repeated)
        early, late = self.kept[0], source.frame_count - 1 - self.kept[-1]
        if treatment.keeps_length and max(early, late) <= _SHORT_END:
            self.shown = np.pad(self.kept, (early, late), "edge")
            ticks, step = self.axis.ticks, self.axis.step
            before, after = step * np.arange(-early, 0), step * np.arange(1, late + 1)
            ticks = np.concatenate([ticks[0] + before, ticks, ticks[-1] + after])
            self.axis = replace(self.axis, ticks=ticks)
        self.axis = self.axis.coarsened()

    def judge_opening(self) -> None:
        """Judge the pixels of a file by its first frames."""
        source = self.source
        count = min(bad_pixels.SAMPLED_FRAMES, source.context.budget // (4 * _frame_bytes(source)))
        frames = source.read(0, max(1, min(count, source.frame_count)))
        opening = Source(replace(source.context), frames, raw=True)
        probes = self.probes_of(opening)
        probes.gather()
        with np.errstate(all="ignore"):
            sound = np.delete(np.arange(len(frames)), blank_frames(probes))
            sound = np.setdiff1d(sound, torn_frames(probes, sound))
        self.judge_pixels(opening, probes, sound)

    def judge_pixels(self, source: Source, probes: Probes, frames: NDArray[np.intp]) -> None:
        if not self.treatment.judges_pixels:
            return
        sample = bad_pixels.spread_over(frames)
        with np.errstate(all="ignore"):
            # A codec smears a bad pixel into the picture, and holds sound ones constant.
            if not self.is_lossy:
                unit = bad_pixels.grey_level(source, probes, frames)
                self.pixels = bad_pixels.bad_pixels(source, probes, sample, unit, self.mask)
            corner = bad_pixels.mosaic_corner(probes, sample)
        self.is_mosaic = corner is not None
        if corner is not None and not self.treatment.is_motion:
            raise InputError(
                f"{self.source.name} is the raw mosaic of a colour sensor (a Bayer pattern), whose "
                "filters would count as contrast; use only the pixels of the laser's colour, with "
                f"{_every_other(self.source, corner)}"
            )
        self.judge_losses(probes, frames)

    def judge_losses(self, probes: Probes, frames: NDArray[np.intp]) -> None:
        if self.source.dtype.kind != "f" or self.lost or not self.treatment.judges_pixels:
            return
        share = bad_pixels.lost_share(probes, frames)
        if share > _MOST_LOST:
            raise InputError(
                f"{share:.0%} of the samples are NaN, all over the frames, and at most "
                f"{_MOST_LOST:.0%} can be filled in; check how the recording was saved"
            )
        if self.treatment.is_motion or share * self.source.frame_count > _FEW_PIXELS:
            self.lost = share

    @property
    def bad_map(self) -> NDArray[np.bool_] | None:
        """True at the bad pixels; None if there are none."""
        if not len(places := np.concatenate(self.pixels)):
            return None
        bad = np.zeros(self.source.shape[1:], bool)
        bad[tuple(places.T)] = True
        return bad

    def mended(self) -> Source:
        """Return a source without the flaws that are known."""
        source, bad = self.source, self.bad_map
        is_filled = bad is not None and self.treatment.is_motion
        has_gains = self.gains is not None
        if len(self.kept) < source.frame_count or any(
            (is_filled, self.lost, has_gains, self.is_mosaic)
        ):
            source = repaired(
                source,
                self.shown,
                self.axis,
                bad=bad if is_filled else None,
                has_lost=bool(self.lost),
                gains=self.gains,
                is_mosaic=self.is_mosaic,
            )
        if bad is not None and not is_filled:
            source.excluded = bad if source.excluded is None else bad | source.excluded
        return source

    def concluded(self, probes: Probes, mended: Source | None = None) -> Source:
        """Return the source without all flaws; `mended` if that has none left."""
        if len(self.kept) < min(self.source.least_frames, self.source.frame_count):
            raise InputError(
                f"too few frames: {len(self.kept)} of {self.source.frame_count} are neither blank, "
                f"torn nor repeated, and {self.source.least_frames} are needed; {UNSCREENED}"
            )
        if self.treatment.steadies:
            with np.errstate(all="ignore"):
                self._judge_light(probes)
        if mended is None or len(self.kept) < self.source.frame_count or self.gains is not None:
            mended = self.mended()
        mended.is_screened = True
        if notes := tuple(self._notes()):
            mended.flaws = Flaws(
                given=self.source.frame_count,
                frames=self.shown,
                blank=self.blank,
                torn=self.torn,
                repeated=self.repeated,
                stuck=self.pixels.stuck,
                stamped=self.pixels.stamped,
                lost=self.lost,
                gains=self.gains,
                mosaic=self.is_mosaic,
                notes=notes,
            )
            warn_of_recording(notes)
        return mended

    def _judge_light(self, probes: Probes) -> None:
        """Find the flicker, and refuse a shake that would pass for activity."""
        source, runs = self.source, probes.runs_of(self.kept)
        is_steadied = source.stack is not None and "static" in source.stack.selection
        steps = runs.step_variances[1:].mean(axis=(1, 2))
        if not is_steadied and frame_steps.may_shake(steps):
            pixels = given(self.mask, source)
            area = max(_LEAST_AREA, grain.AREA * (grain_width(source, pixels) or 0) ** 2)
            share, size = frame_steps.shaken_share(source, pixels, self.kept, steps, area)
            if share > _MOST_SHAKE:
                raise InputError(
                    f"the camera or the sample shakes by about {size:.2g} pixels between frames, "
                    f"which is {share:.0%} of all change and would count as activity; name a "
                    f"still region (--static, or static= of correct), or else {UNSCREENED}"
                )
        if flicker.may_flicker(runs):
            budget = source.context.budget
            # Counts are finite, so their means need no repair.
            whole = source if source.dtype.kind == "u" else self.mended()
            means = backend.to_host(frame_means(whole, select(self.given_mask, whole).places))
            self.gains = flicker.gains(means[self.kept] if whole is source else means, runs)
            source.context.budget = budget if whole is not source else source.context.budget

    def _notes(self) -> list[str]:
        count, notes = self.source.frame_count, []
        fate = "filled in from those around" if self.treatment.is_motion else "left out"
        for kind, places in zip(("stuck", "stamped"), self.pixels, strict=True):
            if len(places):
                where = _located(places, self.source.shape[1:])
                notes.append(f"{_so_many(places, kind + ' pixel')} {fate}: {where}.")
        for kind, frames in (("blank", self.blank), ("torn", self.torn)):
            if len(frames):
                notes.append(f"{_so_many(frames, kind + ' frame')} left out: {_listed(frames)}.")
        if len(self.repeated):
            time = "The camera had stalled, so the others keep their times"
            if self.were_inserted:
                rate = f", at {self.axis.fps:.4g} a second" if self.axis.fps else ""
                how = "follow each other evenly" if self.axis.is_even else "move up"
                time = f"They were extra, so the others {how}{rate}"
            notes.append(
                f"{_so_many(self.repeated, 'repeated frame')} left out, of {count:,}: "
                f"{_listed(self.repeated)}. {time}."
            )
        if self.is_cut:
            notes.append(
                f"Only {len(self.kept):,} frames were used, as the other recording has no more."
            )
        if self.lost:
            share = f"About {self.lost:.2%}" if self.lost >= 1e-4 else "Under 0.01%"
            notes.append(f"{share} of the samples were NaN, and were filled in.")
        if self.gains is not None:
            notes.append(f"Flicker of {self.gains.std():.1%} was divided out of the frames.")
        if self.is_mosaic:
            notes.append("The raw mosaic of a colour sensor was smoothed to grey.")
        return notes


def _with_scattered_mask_as_nan(source: Source) -> Source:
    """Return the source of a masked array as NaN, if it masks samples and not whole pixels."""
    array: Any = source.given
    if source.excluded is None or not isinstance(array, np.ma.MaskedArray):
        return source
    if source.excluded.mean() <= max(_FEW_PIXELS, 2 * np.ma.getmaskarray(array).mean()):
        return source
    stack = source.context.cleanup.enter_context(io.wrap(array))
    with_nan = Source(source.context, stack, least_frames=source.least_frames)
    with_nan.stand_in_for(source, source.time_axis)
    with_nan.excluded = None
    return with_nan


def _frame_bytes(source: Source) -> int:
    return source.shape[1] * source.shape[2] * source.dtype.itemsize


def _every_other(source: Source, corner: tuple[int, int]) -> str:
    """Return the option that selects one pixel of each 2×2."""
    if source.stack is None or source.stack.path is None:
        return f"stack[:, {corner[0]}::2, {corner[1]}::2]"
    spans = ",".join(
        f"{span.start + first}:{span.stop}:2"
        for span, first in zip(source.stack.roi, corner, strict=True)
    )
    return f"roi=np.s_[{spans}] (--roi {spans})"


def _so_many(items: NDArray[np.intp], noun: str) -> str:
    return f"One {noun} was" if len(items) == 1 else f"{len(items):,} {noun}s were"


def _located(places: NDArray[np.intp], size: tuple[int, ...]) -> str:
    """Return where pixels lie: the lines that they fill, and the first few of the others."""
    parts = []
    for name, axis in (("column", 1), ("row", 0)):
        lines = np.flatnonzero(np.bincount(places[:, axis]) >= max(16, size[1 - axis] // 8))
        if 0 < len(lines) <= 4:
            parts.append(f"in {name}{'s' * (len(lines) > 1)} {_listed(lines)}")
            places = places[~np.isin(places[:, axis], lines)]
    if len(places):
        first = listing([f"({row}, {column})" for row, column in places[:4]], 4)
        parts.append(f"at {first}" + f" and {len(places) - 4:,} more" * (len(places) > 4))
    return "; ".join(parts)


def _listed(frames: NDArray[np.intp]) -> str:
    return listing([str(frame) for frame in frames], 6)
