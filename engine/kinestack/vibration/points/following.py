"""Following the boxes of virtual sensors through a recording."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.errors import InputError
from kinestack.execution import Source
from kinestack.io.reader import listing
from kinestack.quality.tracking import Box, Templates, grey_limits, track
from kinestack.vibration.cells import Region
from kinestack.vibration.motion.measurement import static_path
from kinestack.vibration.points.foreground import Foreground, Sample, foregrounds

_LEAST_FOUND = 0.02


class Followed(NamedTuple):
    pixels: NDArray[np.float64]
    """(T, P, 2): the displacement, or NaN."""
    directions: NDArray[np.float64]
    frame: NDArray[Any]
    notes: tuple[str, ...]


def follow(
    source: Source, names: Collection[str], boxes: Sequence[Box], static: Region
) -> Followed:
    """Track all boxes in one pass. Those that hold a still background too take a second one."""
    corners, notes = np.array(boxes), list[str]()
    camera = np.zeros((source.frame_count, len(boxes), 2))
    if static is not None:
        path, unseen = static_path(source, static, source.shape[1:], 0, evenly=False)
        camera = path.at((corners[:, :2] + (corners[:, 2:] - 1) / 2).T[::-1])
        camera[unseen] = np.nan
        notes.append(path.note("the static region"))

    frame = backend.to_host(source.read(0, 1))[0].copy()
    limits = grey_limits(frame)
    by_size = defaultdict(list)
    for number, box in enumerate(boxes):
        by_size[box[2:]].append(number)
    members = list(by_size.values())
    groups = [Templates(frame, corners[numbers], limits) for numbers in members]
    sample = Sample(source, corners)
    pixels, seen = np.empty_like(camera), np.empty((len(boxes), 2, 2))
    own, mixed = dict[int, Foreground](), list[int]()
    tracked = track(source, frame, groups, sample.add)
    for numbers, group, tracks in zip(members, groups, tracked, strict=True):
        pixels[:, numbers], seen[numbers] = tracks.poses, group.seen
        found, unclear = foregrounds(sample, frame, limits, group, tracks, camera[:, numbers])
        own |= {numbers[index]: part for index, part in found.items()}
        mixed += [numbers[index] for index in unclear]
    if own:
        tracked = track(source, frame, [part.templates for part in own.values()])
        for (number, part), tracks in zip(own.items(), tracked, strict=True):
            pixels[:, number], seen[number] = tracks.poses[:, 0], part.templates.seen[0]
    pixels -= np.einsum("tpi,pij->tpj", camera, seen)
    for number, part in own.items():
        pixels[sample.numbers, number] *= part.shrink

    named = np.array(list(names))
    if (is_plain := np.isfinite(pixels[1:, :, 0]).mean(axis=0) < _LEAST_FOUND).any():
        cause = (
            f"no texture can be followed at {listing(named[is_plain].tolist())}; choose a place "
            "with an edge or a pattern, or a larger box"
        )
        if is_plain.all():
            raise InputError(cause)
        pixels[:, is_plain] = np.nan
        notes.append(f"Some displacements are NaN, as {cause}.")
    if own:
        notes.append(
            f"At {listing(named[list(own)].tolist())}, only the part of the box that moves was "
            "measured, and not its background."
        )
    if mixed:
        notes.append(
            f"At {listing(named[mixed].tolist())}, the box holds parts that move differently, so "
            "the motion may read low. Choose a box that one part fills."
        )
    is_edge = (np.trace(seen, axis1=1, axis2=2) < 1.5) & ~is_plain
    turns = np.degrees(np.arctan2(2 * seen[:, 0, 1], seen[:, 0, 0] - seen[:, 1, 1]) / 2)
    if is_edge.any():
        notes.append(
            f"At {listing(named[is_edge].tolist())} there is a plain edge, so only the motion "
            "across it is measured. That along it is unknown."
        )
    return Followed(pixels, np.where(is_edge, (turns + 45) % 180 - 45, np.nan), frame, tuple(notes))
