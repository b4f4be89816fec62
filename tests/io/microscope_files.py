"""TIFF files laid out as ScanImage and Micro-Manager write them, page by page."""

import json
import struct


def chain(start, frames, texts, text_tag, big=False, more=()):
    """Return `start` with a page for each frame after it, and where each page's tags lie."""
    count, entry, offset = ("<Q", "<HHQQ", "<Q") if big else ("<H", "<HHII", "<I")
    long = 16 if big else 4
    data, positions = bytearray(start), []
    for index, (frame, text) in enumerate(zip(frames, texts, strict=True)):
        text = text.encode().ljust(len(text) // 2 * 2 + 10, b"\0")
        positions.append(len(data))
        sizes = map(struct.calcsize, [count, offset, *[entry] * (11 + len(more))])
        pixels = len(data) + sum(sizes)
        tags = [
            *[(256, 4, 1, frame.shape[1]), (257, 4, 1, len(frame)), (258, 3, 1, 16)],
            *[(259, 3, 1, 1), (262, 3, 1, 1), (273, long, 1, pixels), (277, 3, 1, 1)],
            *[(278, 4, 1, len(frame)), (279, long, 1, frame.nbytes)],
            (339, 3, 1, 2 if frame.dtype.kind == "i" else 1),
            (text_tag, 2, len(text), pixels + frame.nbytes),
            *more,
        ]
        following = 0 if index == len(frames) - 1 else pixels + frame.nbytes + len(text)
        data += struct.pack(count, len(tags))
        data += b"".join(struct.pack(entry, *tag) for tag in sorted(tags))
        data += struct.pack(offset, following) + frame.tobytes() + text
    return data, positions


def old_scanimage(path, pages, settings, frame_lines=None):
    """Versions 3 to 5, which repeat their `settings` on each page."""
    texts = [lines + settings for lines in frame_lines or [""] * len(pages)]
    path.write_bytes(chain(b"II*\0\x08\0\0\0", pages, texts, 270)[0])
    return path


def scanimage(path, pages, first=0, channels=1, rate=30.0, **settings):
    """Version 2016 and later. `first` pages came before; underscores in `settings` are dots."""
    settings = {
        "LINE-FORMAT-VERSION": 1,
        "hChannels_channelSave": "[" + ";".join(str(k + 1) for k in range(channels)) + "]",
        "hRoiManager_scanFrameRate": rate,
        "hStackManager_framesPerSlice": "Inf",
    } | settings
    names = [name.replace("_", ".").replace("-", "_") for name in settings]
    text = "".join(f"SI.{n} = {v}\n" for n, v in zip(names, settings.values(), strict=True))
    header = text.encode().ljust(len(text) // 2 * 2 + 2, b"\0")
    start = struct.pack("<4sHHQ4I", b"II+\0", 8, 0, 32 + len(header), 117637889, 4, len(header), 0)
    step = settings.get("hScan2D_logAverageFactor", 1)
    numbers = [(first + k) // channels * step for k in range(len(pages))]
    texts = [f"frameNumbers = {n + 1}\nframeTimestamps_sec = {n / rate:.6f}\n" for n in numbers]
    software = [(305, 2, len(header), 32)]
    path.write_bytes(chain(start + header, pages, texts, 270, big=True, more=software)[0])
    return path


def micromanager(path, pages, places, times=None, crashed=False, **summary):
    """One file of an image stack. Each of `places` is (frame, position, slice, channel)."""
    summary = {"MicroManagerVersion": "2.0", "Prefix": "a", "Interval_ms": 0} | summary
    text = json.dumps(summary).encode()
    text += b" " * (len(text) % 2)
    marks = 54773648, 0, 483765892, 0, 99384722, 0, 2355492
    start = struct.pack("<4s9I", b"II*\0", 40 + len(text), *marks, len(text)) + text
    names = "FrameIndex", "PositionIndex", "SliceIndex", "ChannelIndex", "ElapsedTime-ms"
    times = [10.0 * place[0] for place in places] if times is None else times
    rows = [(*place, time) for place, time in zip(places, times, strict=True)]
    texts = [json.dumps(dict(zip(names, row, strict=True))) for row in rows]
    resolution = [(282, 4, 1, 1), (283, 4, 1, 1)]
    data, positions = chain(start, pages, texts, 51123, more=resolution)
    if crashed:
        # The last page points on into the room that was set aside.
        struct.pack_into("<I", data, positions[-1] + 158, len(data))
        data += bytes(5000)
    else:
        struct.pack_into("<I", data, 12, len(data))
        data += struct.pack("<2I", 3453623, len(pages))
        for (t, r, z, c), position in zip(places, positions, strict=True):
            data += struct.pack("<5I", c, z, t, r, position)
    path.write_bytes(data)
    return path
