"""CINE files, laid out as Vision Research's description of the format has them."""

import struct

import numpy as np


def write(path, frames, *, packing=0, flips=(0, 0), rotate=0, rate=1000, times=None, decimation=1):
    """`frames` are upright, as the sensor saw them; colour is RGB on a fourth axis."""
    count, height, width = frames.shape[:3]
    bits = 8 * frames[0, 0, 0].nbytes
    if packing:
        first, second = (frames.reshape(count, -1)[:, k::2] for k in (0, 1))
        triples = [first >> 4, (first & 15) << 4 | second >> 8, second & 255]
        stored = np.stack(triples, axis=-1).astype("u1")
    else:
        stored = frames[:, ::-1, :, ::-1] if frames.ndim == 4 else frames[:, ::-1]
    size = stored[0].nbytes
    setup = bytearray(7240)
    struct.pack_into("<2sH", setup, 140, b"ST", len(setup))
    struct.pack_into("<iiiI", setup, 756, *flips, 0, rate)
    struct.pack_into("<i8xI", setup, 884, rotate, 8 * frames.itemsize)
    struct.pack_into("<I", setup, 800, 702)  # The version of the software.
    struct.pack_into("<I", setup, 1556, decimation)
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
