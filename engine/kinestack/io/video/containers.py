"""The containers of video, and telling whether a file is as long as its container says.

FFmpeg ends a truncated file as it does a whole one, and a header's frame count is no evidence.
"""

import os
from pathlib import Path
from typing import BinaryIO, Literal

# FFmpeg picks a demuxer by content, and those for playlists would open whatever they name. So
# only these are allowed. Each comes with its usual endings.
CONTAINERS = {
    "avi": ".avi",
    "mov": ".mp4 .m4v .mov .3gp .3g2 .mj2",
    "matroska": ".mkv .webm",
    "gif": ".gif",
    "apng": ".apng",
    "mpegts": ".mts .m2ts .ts .m2t .tod",
    "mpeg": ".mpg .mpeg .vob",
    "asf": ".wmv .asf",
    "flv": ".flv",
    "ogg": ".ogv",
    "mxf": ".mxf",
    "dv": ".dv",
    "nut": ".nut",
    "ivf": ".ivf",
    "yuv4mpegpipe": ".y4m",
    "dhav": ".dav",
    "rm": ".rm .rmvb",
    "wtv": ".wtv",
    **dict.fromkeys(["gxf", "lxf", "nsv", "nuv", "swf", "flic", "mxg", "ifv", "mpjpeg"], ""),
}
BARE_STREAMS = {
    "h264": ".h264 .264",
    "hevc": ".h265 .265 .hevc",
    "vvc": ".h266 .vvc",
    "mjpeg": ".mjpeg .mjpg",
    "mpegvideo": ".m1v .m2v",
    "m4v": "",
    "obu": ".obu",
    "h263": ".h263",
    "vc1": ".vc1",
    "dirac": ".drc",
    "dnxhd": ".dnxhd",
}
"""These have no timestamps, and no signature by which to know them under another name."""
SUFFIXES = tuple(" ".join((CONTAINERS | BARE_STREAMS).values()).split())


def ends_early(path: Path, demuxer: str) -> bool:
    """Say whether the file stops inside one of its top-level parts."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        if demuxer == "gif":
            file.seek(max(0, size - 4096))
            return not file.read().rstrip(b"\0\r\n").endswith(b";")
        lengths = {"avi": _riff, "wav": _riff, "mov": _box, "matroska": _element}
        if (part_length := lengths.get(demuxer.split(",")[0])) is None:
            return False
        position = 0
        while position < size:
            file.seek(position)
            if not (length := part_length(file)):
                return False
            if demuxer == "avi" and position + length > size:
                return _frames_end(file, position + 12, size) > size
            position += length
    return position > size


def _frames_end(file: BinaryIO, position: int, size: int) -> int:
    """Return where an AVI's list of frames ends. Some writers overstate what comes after it."""
    while position < size:
        file.seek(position + 4)
        length, kind = _number(file, 4, "little"), file.read(4)
        position += 8 + length
        if kind == b"movi":
            return position
        position += length % 2
    return size + 1


# Each of these returns the length of the part that starts here, or 0 if that is not stated.


def _riff(file: BinaryIO) -> int:
    if file.read(4) != b"RIFF":
        return 0
    length = _number(file, 4, "little")
    return 0 if length in (0, 2**32 - 1) else 8 + length


def _box(file: BinaryIO) -> int:
    length, name = _number(file, 4), file.read(4)
    if name not in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"skip", b"uuid"):
        return 0
    return _number(file, 8) if length == 1 else length


def _element(file: BinaryIO) -> int:
    header, segment = 0x1A45DFA3, 0x18538067
    if _number(file, 4) not in (header, segment):
        return 0
    # The leading zero bits of an EBML length count its further bytes; all ones mean unknown.
    first = _number(file, 1)
    further = 8 - first.bit_length()
    ones = (1 << 7 * (further + 1)) - 1
    length = (first << 8 * further | _number(file, further)) & ones
    return 0 if length == ones else 5 + further + length


def _number(file: BinaryIO, count: int, order: Literal["big", "little"] = "big") -> int:
    return int.from_bytes(file.read(count), order)
