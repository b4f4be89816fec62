"""ScanImage's TIFF files, from version 3 on: their channels, planes, rate and timestamps."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from kinestack.errors import InputError
from kinestack.io.formats.tiff_chain import Layout, Link, arranged, links
from kinestack.io.formats.tiff_pages import open_tiff
from kinestack.io.reader import truncated
from kinestack.io.timing import Rate, Stamps, positive

_DESCRIPTION = 270
_SETTING = re.compile(r"^(?:state|(?:scanimage\.)?SI\d?)\.([\w.]+) ?= ?(.*)$", re.MULTILINE)
_VALUE = re.compile(r"true|false|-?(?:Inf|[\d.]+(?:e[-+]?\d+)?)")
_TIME = re.compile(rb"(?:frameTimestamps_sec|Frame Timestamp\(s\)) *= *(-?[\d.]+(?:e[-+]?\d+)?)")
_NUMBER = re.compile(rb"(?:frameNumbers|Frame Number) *= *(\d+)")
_PART = re.compile(r"(.*_\d{3,}_)\d{3,}")
"""The name of a part ends in the acquisition's number and its own."""


class _Header:
    """The settings, which each version names in its own way."""

    def __init__(self, page: Any) -> None:
        text = "\n".join(f"{page.description}\n{page.software}".splitlines())
        self.settings: dict[str, str] = dict(_SETTING.findall(text))

    def values(self, *names: str) -> list[float]:
        """Return the numbers of the first of these settings that has any."""
        for name in names:
            if words := _VALUE.findall(self.settings.get(name, "")):
                return [float({"true": "1", "false": "0"}.get(word, word)) for word in words]
        return []

    def count(self, *names: str, default: int = 1) -> int:
        """Return a setting's whole number, or `default` if it is missing or without end."""
        values = self.values(*names)
        return int(values[0]) if values and 0 <= values[0] < math.inf else default


def is_scanimage(page: Any) -> bool:
    """Return whether this first page has ScanImage's settings."""
    is_marked = page.is_scanimage or "\nscanimage.SI" in page.description
    return bool(is_marked and not page.is_imagej and not page.is_tiled)


def layout(tiff: Any, others: list[Path], plane: str | None) -> Layout:
    """Arrange the pages of a file, and those of the `others` that continue it."""
    header, found = _Header(tiff.pages.first), list(links(tiff, _DESCRIPTION))
    for file in others:
        with open_tiff(file) as part:
            more = list(links(part, _DESCRIPTION))
            if _setup(part) != _setup(tiff):
                raise InputError(
                    f"{file} has other ScanImage settings than {tiff.filename}; give only the "
                    "files of one recording"
                )
        found += more
    saved = header.values("hChannels.channelSave", "channelsSave")
    channels = max(1, len(saved) or header.count("acq.numberOfChannelsSave"))
    averaged = (
        header.count(
            "hScan2D.logAverageFactor",
            "logAverageFactor",
            "acq.numAvgFramesSave",
            "loggingAverageFactor",
        )
        or 1
    )
    pages = np.arange(len(found) // channels * channels).reshape(-1, channels)
    numbers, stride = _by_plane(pages, header, averaged)
    if not numbers.size:
        raise truncated(tiff.filehandle.path, 0)
    rest = len(found) - len(numbers) * stride * channels
    if len(numbers) == 1 and numbers.shape[2] > 1:
        numbers, stride = numbers.swapaxes(0, 2), 1  # Time passes within each plane.
    result, firsts = arranged(found, numbers, "TZQC", plane)
    if rest > 0:
        note = f"The last frame has only {rest} of its {stride * channels} pages, and was left out."
        result = result._replace(notes=(note,))
    result = result._replace(black_levels=_offsets(header, saved))
    if len(numbers) == 1:
        return result
    fps = header.values("hRoiManager.scanFrameRate", "scanFrameRate", "acq.frameRate")
    period = header.values("hRoiManager.scanFramePeriod", "scanFramePeriod")
    rate = positive(fps[0] if fps else period and period[0] and 1 / period[0])
    times = _each(_TIME, [found[k] for k in firsts])
    return result._replace(
        rate=Rate(rate / averaged / stride, "ScanImage header") if rate else None,
        stamps=None if times is None else Stamps(times, "ScanImage timestamps", 1e-6),
        frame_numbers=_each(_NUMBER, [found[k] for k in firsts]),
    )


def continues(before: Path, after: Path) -> bool:
    """Return whether a file goes on with the acquisition in the one before it."""
    stems = [match and match[1] for match in map(_PART.fullmatch, (before.stem, after.stem))]
    if not stems[0] or stems[0] != stems[1]:
        return False
    with open_tiff(before) as one, open_tiff(after) as other:
        if not is_scanimage(one.pages.first) or _setup(one) != _setup(other):
            return False
        starts = _each(
            _NUMBER,
            [
                link
                for t in (one, other)
                for _, link in zip([0], links(t, _DESCRIPTION), strict=False)
            ],
        )
    return starts is not None and len(starts) == 2 and bool(starts[0] < starts[1])


def _setup(tiff: Any) -> tuple[Any, ...]:
    """Return what the files of one recording must agree on."""
    header = _Header(tiff.pages.first)
    names = ("channelSave", "channelsSave", "numberOfChannelsSave", "rameRate", "Slices", "Factor")
    return tiff.pages.first.shape, {k: v for k, v in header.settings.items() if k.endswith(names)}


def _by_plane(frames: Any, header: _Header, averaged: int) -> tuple[Any, int]:
    """Return page numbers by time, plane, repeat and channel, and the frames in a step of time."""
    planes = header.count(
        "hStackManager.actualNumSlices",
        "hStackManager.numSlices",
        "stackNumSlices",
        "acq.numberOfZSlices",
    )
    if planes <= 1 or not header.count("hStackManager.enable"):
        return frames[:, None, None], 1
    repeats = (
        header.count(
            "hStackManager.framesPerSlice", "acqNumFrames", "acq.numberOfFrames", default=0
        )
        // averaged
    )
    stride = planes * max(1, repeats)
    if header.count("hFastZ.enable", "fastZEnable", default=0):
        # Versions 4 and 5 take one frame of each plane, and count volumes in its place.
        repeats = max(1, header.count("hStackManager.framesPerSlice") // averaged)
        flyback = header.count("hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames", default=0)
        flyback *= header.count("hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames")
        stride = header.count("hStackManager.numFramesPerVolumeWithFlyback", default=0)
        stride = max(stride or planes * repeats + flyback, planes * repeats)
    elif not repeats or len(frames) <= repeats:
        return frames[:, None, None], 1  # It never left the first plane.
    elif len(frames) < stride:
        planes = len(frames) // repeats
        stride = planes * repeats
    starts = np.arange(0, len(frames) - planes * repeats + 1, stride)
    return frames[starts[:, None, None] + np.arange(planes * repeats).reshape(planes, -1)], stride


def _offsets(header: _Header, saved: list[float]) -> tuple[float, ...]:
    """Return each saved channel's measured value in the dark, unless that was taken off."""
    offsets = header.values("hChannels.channelOffset", "channelOffsets")
    taken_off = header.values("hChannels.channelSubtractOffset", "channelsSubtractOffset")
    if not offsets:
        saved = [k for k in range(1, 5) if header.count(f"acq.savingChannel{k}", default=0)]
        offsets = [sum(header.values(f"acq.pmtOffsetChannel{k}")) for k in range(1, 5)]
        taken_off = [header.count(f"acq.pmtOffsetAutoSubtractChannel{k}") for k in range(1, 5)]
    left = [0.0 if done else offset for offset, done in zip(offsets, taken_off, strict=False)]
    return tuple(left[int(k) - 1] if 0 < k <= len(left) else 0.0 for k in saved)


def _each(pattern: re.Pattern[bytes], found: list[Link]) -> Any:
    """Return a number from each page's description; None unless all have it."""
    matches = [match for link in found if (match := pattern.search(link.text))]
    return np.array([float(m[1]) for m in matches]) if len(matches) == len(found) else None
