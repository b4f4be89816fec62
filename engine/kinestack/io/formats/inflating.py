"""Deflated data, as MAT-files, npz and gzip hold it, unpacked to scratch space."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from kinestack.errors import InputError
from kinestack.io.scratch import ScratchFile

ZLIB, BARE, GZIP = 15, -15, 31
"""zlib's codes for what surrounds the data."""

_PIECE = 1 << 18


def peek(file: BinaryIO, offset: int, wrapper: int, count: int) -> bytes:
    """Return the first `count` bytes of the stream at `offset`, or as many as there are."""
    file.seek(offset)
    return zlib.decompressobj(wrapper).decompress(file.read(2 * count + 1024), count)


def inflate(file: BinaryIO, offset: int, wrapper: int, crc: int | None = None) -> ScratchFile:
    """Unpack the stream at `offset`, or as much of it as a truncated file holds.

    A `BARE` stream has no checksum of its own, and is held to `crc`.
    """
    file.seek(offset)
    return ScratchFile.of(_pieces(file, wrapper, crc))


def _pieces(file: BinaryIO, wrapper: int, crc: int | None) -> Iterator[bytes]:
    stream, data, found = zlib.decompressobj(wrapper), b"", 0
    while True:
        data = data or file.read(_PIECE)
        piece = stream.decompress(data, 4 * _PIECE)
        if not (data or piece):
            return
        if crc is not None:
            found = zlib.crc32(piece, found)
        yield piece
        data = stream.unconsumed_tail
        if stream.eof:
            # Parallel compressors write a gzip file as many members.
            data = (stream.unused_data + file.read(2)).lstrip(b"\0") if wrapper == GZIP else b""
            if not data:
                break
            stream = zlib.decompressobj(wrapper)
    if crc not in (None, found):
        raise InputError(f"{Path(file.name)} is damaged: its checksum is wrong; copy it again")
