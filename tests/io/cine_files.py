"""CINE files, laid out as Vision Research's description of the format has them."""

import struct

import numpy as np

FIELDS = {
    "Decimation": (1556, "<I"),
    "BlackLevel": (5732, "<i"),
    "WhiteLevel": (5736, "<i"),
    "fDecimation": (10388, "<f"),
    "dFrameRate": (10400, "<d"),
}


def write(path, frames, *, packing=0, flips=(0, 0), rotate=0, rate=1000, times=None, **more):
    """`frames` are upright, as the sensor saw them; colour is RGB on a fourth axis.

    `more` are fields of the setup, under their names in that description.
    """
    count, height, width = frames.shape[:3]
    bits = 8 * frames[0, 0, 0].nbytes
    if packing:
        depth = 10 if packing == 256 else 12
        stored = [
            np.packbits(np.unpackbits(f.astype(">u2").reshape(-1, 1).view("u1"), 1)[:, -depth:])
            for f in frames
        ]
    else:
        stored = frames[:, ::-1, :, ::-1] if frames.ndim == 4 else frames[:, ::-1]
    size = stored[0].nbytes
    setup = bytearray(10412 if {"fDecimation", "dFrameRate"} & set(more) else 7240)
    struct.pack_into("<2sH", setup, 140, b"ST", len(setup))
    struct.pack_into("<iiiI", setup, 756, *flips, 0, rate)
    struct.pack_into("<i8xI", setup, 884, rotate, 8 * frames.itemsize)
    struct.pack_into("<I", setup, 800, 702)  # The version of the software.
    for name, value in more.items():
        struct.pack_into(FIELDS[name][1], setup, FIELDS[name][0], value)
    blocks = struct.pack(f"<IHH{count}I", 8 + 4 * count, 1003, 1, *[9] * count)
    if times is not None:
        ticks = [(1_600_000_000 << 32) + round(time * 2**32) | 3 for time in times]
        blocks += struct.pack(f"<IHH{count}Q", 8 + 8 * count, 1002, 0, *ticks)
    table = 84 + len(setup) + len(blocks)
    header = struct.pack("<2sHHHiIiIIIIQ", b"CI", 44, 0, 1, 0, count, 0, count, 44, 84, table, 0)
    bitmap = struct.pack("<IiiHHII16x", 40, width, height, 1, bits, packing, size)
    starts = table + 8 * count + (12 + size) * np.arange(count, dtype="<i8")
    with path.open("wb") as file:
        file.write(header + bitmap + setup + blocks + starts.tobytes())
        for frame in stored:
            file.write(struct.pack("<I4sI", 12, b"note", size) + frame.tobytes())
    return path
