"""The steps from frames to the object's own motion, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError, warn_of_recording
from kinestack.execution import Source
from kinestack.quality.screening import VIBRATION, screened_pass
from kinestack.verbs.shared import ORIENTATIONS
from kinestack.vibration.cells import CellGrid, Region
from kinestack.vibration.motion import camera, large, lighting, shutter
from kinestack.vibration.phases import Phases, Survey, local_phases

_Mode = TypeVar("_Mode", bound=Any)

_MOST_FROZEN = 0.15
_MOST_LOST = 0.1
"""With a larger share of the frames bridged, the modes are in doubt."""


@dataclass(frozen=True)
class Motion:
    """The phases of the object's own motion, and what the user must know about them."""

    source: Source
    """The screened frames."""
    phases: Phases
    lost: NDArray[np.bool_]
    """(T,): the frames in which the object was not found. Their phases are interpolated."""
    notes: tuple[str, ...]
    is_lossy: bool
    """Whether a codec has held blocks of the picture back."""
    may_be_camera: bool = False
    """Whether the picture wanders as if the camera were held by hand, and that is left in."""
    is_one_way: bool = False
    """Whether that shows in one direction only. A cable in wind wanders so too, but its own lines
    are narrower than a tremor's."""

    def displacement(self) -> Array:
        """(T, 2) on the device: the mean motion, which is NaN where the object is lost."""
        mean = self.phases.signals.sums(self.phases.mean_motion())
        if self.lost.any():
            gaps = np.where(self.lost, np.nan, 0)[:, None]
            mean += self.phases.signals.source.context.device.put(gaps)
        return mean

    def flagged(self, modes: Sequence[_Mode]) -> list[_Mode]:
        """Return the modes, with flags on those that the way of filming puts in doubt."""
        flagged = []
        for mode in modes:
            flags = dict(mode.flags)
            is_broad = (mode.damping or 0) > camera.LEAST_TREMOR_DAMPING or not self.is_one_way
            is_tremor = is_broad and mode.frequency < camera.FASTEST_TREMOR
            if self.may_be_camera and is_tremor and camera.is_rigid(mode.motion):
                flags["camera"] = "the whole picture moves in it, and wanders as if held by hand"
            if self.lost.mean() > _MOST_LOST:
                flags["tracking"] = f"the object is lost in {self.lost.mean():.0%} of the frames"
            flagged.append(replace(mode, flags=flags))
        if any("camera" in mode.flags for mode in flagged):
            warn_of_recording([camera.AMBIGUOUS])
        return flagged


def measure_motion(
    source: Source,
    grid: CellGrid,
    screen: bool = True,
    static: Region = None,
    line_delay: float | None = None,
    *,
    is_plain: bool = False,
) -> Motion:
    """Measure the motion of each cell at even times, less that of the camera.

    Without a `static` region, the camera's motion is that of the part of the scene that moves as
    one. A motion that `is_plain` keeps that, and has only the frames that were recorded.
    """

    def measure(source: Source) -> Motion:
        return _measured(source, grid, static, shutter.frames_per_row(source, line_delay), is_plain)

    _, motion = screened_pass(source, VIBRATION, screen, measure)
    return replace(motion, notes=motion.notes + large.warn_of_loss(motion.lost))


def _measured(
    source: Source, grid: CellGrid, static: Region, row_time: float, is_plain: bool
) -> Motion:
    evenly = not is_plain
    if static is not None:
        path, unseen = static_path(source, static, grid.size, row_time, evenly)
    motion, sample = _own_and_camera(source, grid, row_time, evenly)
    if static is not None:
        motion = replace(motion, lost=motion.lost | unseen)
        motion = _steadied(motion, path, "the static region")
    elif not is_plain:
        blocks = camera.Blocks(*sample)
        if camera.wanders_across_edges(motion.phases):
            notes = (*motion.notes, camera.AMBIGUOUS)
            motion = replace(motion, notes=notes, may_be_camera=True, is_one_way=True)
        elif blocks.share_a_motion() and (blocks.may_wander() or blocks.show_an_object(False)):
            path = camera.path_of(motion.phases, blocks.background(), grid.size)
            wanders = camera.wanders(path.courses[:2])
            if blocks.show_an_object(wanders):
                path = path.less_own_lines(motion.phases, blocks.background())
                motion = _steadied(motion, path, "the part of the scene that moves as one")
            elif wanders:
                notes = (*motion.notes, camera.AMBIGUOUS)
                motion = replace(motion, notes=notes, may_be_camera=True)
    return motion


def static_path(
    source: Source, static: Region, size: tuple[int, int], row_time: float, evenly: bool
) -> tuple[camera.Path, NDArray[np.bool_]]:
    """Return the camera's motion over a picture of `size`, and the frames that do not show it."""
    try:
        grid = CellGrid.checked(source.shape[1:], static, None, ORIENTATIONS.default)
        still, sample = _own_and_camera(source, grid, row_time, evenly)
    except InputError as error:
        raise InputError(f"in the static region, {error}") from None
    return camera.path_of(still.phases, camera.Blocks(*sample).background(), size), still.lost


def sound_phases(source: Source, grid: CellGrid) -> tuple[Phases, tuple[str, ...]]:
    """Return the phases from which a sound is mixed, and any notes."""
    phases, survey = local_phases(source, grid, sums_steps=True)
    _require_texture(survey)
    notes: tuple[str, ...] = ()
    if not grid.strips:
        phases, notes = lighting.steadily_lit(phases, survey, phases.cell_pulls(survey.frames))
    return phases, notes + _codec_note(survey)


def _own_and_camera(
    source: Source, grid: CellGrid, row_time: float, evenly: bool
) -> tuple[Motion, tuple[NDArray[Any], NDArray[Any]]]:
    """Return the motion in the picture, and `Phases.cell_pulls` in a sample of the frames."""
    phases, survey = local_phases(source, grid, sums_steps=False)
    tracked = large.tracked(source, phases, survey)
    if tracked is None:
        _require_texture(survey)
        tracked = phases, np.zeros(source.frame_count, bool), ()
    phases, lost, notes = tracked
    sample = phases.cell_pulls(survey.frames)
    phases, lit = lighting.steadily_lit(phases, survey, sample)
    if lit:
        sample = phases.cell_pulls(survey.frames)
    axis = source.time_axis
    if evenly and not axis.is_even:
        phases = phases.evenly(source)
        lost = np.interp(np.arange(axis.span), axis.positions, lost) > 0.01
    if row_time:
        phases = shutter.simultaneous(phases, row_time)
    coded = _codec_note(survey)
    return Motion(source, phases, lost, notes + lit + coded, bool(coded)), sample


def _steadied(motion: Motion, path: camera.Path, origin: str) -> Motion:
    note = path.note(origin)
    phases = path.removed_from(motion.phases)
    return replace(motion, phases=phases, notes=(*motion.notes, note))


def _codec_note(survey: Survey) -> tuple[str, ...]:
    if survey.frozen < _MOST_FROZEN:
        return ()
    return (
        f"Blocks of the picture stay exactly the same in {survey.frozen:.0%} of the frames, as a "
        "lossy codec leaves them. Motion of 0.1 px or less reads low, or is not resolved.",
    )


def _require_texture(survey: Survey) -> None:
    if not survey.is_coherent:
        raise InputError(
            "the region has no texture: successive frames share no pattern, only noise, or it "
            "moves too far between them; choose a region with edges or texture, or more levels"
        )
