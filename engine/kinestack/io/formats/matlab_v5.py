"""Finding the numeric arrays in a MAT-file before v7.3.

SciPy reads each whole, and lists none without reading the file. Here they stay on disk.
"""

import io
import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from kinestack.io.blocks import RawArray
from kinestack.io.formats import inflating
from kinestack.io.reader import Array, PinnedFile
from kinestack.io.scratch import ScratchFile

_FILE_HEADER = 128
_MATRIX, _COMPRESSED = 14, 15
_STORED = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_CLASSES = dict(enumerate(["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 6))
_STRUCT = 2
_COMPLEX, _LOGICAL = 0x800, 0x200
_LONGEST_HEADER = 1024


class Variable(NamedTuple):
    """An array's size as MATLAB reports it, and a call that gives something to slice."""

    shape: tuple[int, ...]
    load: Callable[[], Any]


class _Element(NamedTuple):
    kind: int
    start: int
    size: int
    end: int
    """Where the next begins."""


class _Header(NamedTuple):
    flags: int
    shape: tuple[int, ...]
    name: str
    end: int


class StoredArray:
    """A variable in its class.

    MATLAB stores whole doubles as small integers, and imaginary parts after all the real ones.
    """

    fortran = True

    def __init__(self, parts: list[RawArray], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._parts = parts
        self.shape, self.dtype = shape, dtype

    def share_present(self, parts: int) -> int:
        complete = len(self._parts) == (2 if self.dtype.kind == "c" else 1)
        return self._parts[-1].share_present(parts) if complete else 0

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        out = np.empty(np.broadcast_to(0, self.shape)[key].shape, self.dtype, "F")
        self.read_direct(out, key)
        return out

    def read_direct(self, out: Array, key: tuple[Any, ...]) -> None:
        self._parts[0].read_direct(out.real, key)
        if self.dtype.kind == "c":
            self._parts[1].read_direct(out.imag, key)


def variables(path: Path) -> tuple[dict[str, Variable], bool]:
    """List the numeric arrays, with dots for struct fields, and say whether the file is cut."""
    pinned, position = PinnedFile(path), _FILE_HEADER
    found: dict[str, Variable] = {}
    with pinned.open() as file:
        file.seek(_FILE_HEADER - 2)
        layout = _Layout("<" if file.read(2) == b"IM" else ">")
        while position + 8 <= pinned.size:
            element = layout.element(file, position)
            position = element.start + element.size
            try:
                found.update(layout.top_level(pinned, file, element))
            except struct.error:
                if position <= pinned.size:
                    raise
    return found, position > pinned.size


class _Layout:
    """The format's tagged elements, in one byte order."""

    def __init__(self, order: str) -> None:
        self._order = order

    def element(self, file: BinaryIO, position: int) -> _Element:
        file.seek(position)
        kind, size = struct.unpack(self._order + "II", file.read(8))
        if kind >> 16:  # Up to four bytes are kept inside the tag.
            return _Element(kind & 0xFFFF, position + 4, kind >> 16, position + 8)
        return _Element(kind, position + 8, size, position + 8 + size + -size % 8)

    def top_level(
        self, pinned: PinnedFile, file: BinaryIO, element: _Element
    ) -> Iterator[tuple[str, Variable]]:
        if element.kind == _MATRIX:
            yield from self._arrays(pinned, element.start, None)
            return
        if element.kind != _COMPRESSED:
            raise ValueError(f"a variable has the unknown type {element.kind}")

        def unpacked() -> Iterator[tuple[str, Variable]]:
            with pinned.open() as again:
                store = inflating.inflate(again, element.start, inflating.ZLIB)
            return self._arrays(store, 8, None)

        start = inflating.peek(file, element.start, inflating.ZLIB, _LONGEST_HEADER)
        header = self._header(io.BytesIO(start), 8)
        if header is not None and header.flags & 0xFF == _STRUCT:
            yield from unpacked()
        elif header is not None and header.name:
            yield header.name, Variable(header.shape, lambda: next(unpacked())[1].load())

    def _arrays(
        self, store: PinnedFile | ScratchFile, position: int, name: str | None
    ) -> Iterator[tuple[str, Variable]]:
        with store.open() as file:
            header = self._header(file, position)
            # What MATLAB keeps about a workspace's objects has no name.
            if header is None or not (name := name or header.name):
                return
            if header.flags & 0xFF != _STRUCT:
                yield name, Variable(header.shape, partial(self._load, store, header))
                return
            width, position = self._contents(file, header.end)
            names, position = self._contents(file, position)
            (length,) = struct.unpack(self._order + "i", width)
            for start in range(0, len(names), length or 1):
                field = names[start : start + length].partition(b"\0")[0].decode("latin-1")
                value = self.element(file, position)
                if value.size:
                    yield from self._arrays(store, value.start, f"{name}.{field}")
                position = value.end

    def _header(self, file: BinaryIO, position: int) -> _Header | None:
        """Return the start of a numeric array or of a single struct, and None for all else."""
        data, position = self._contents(file, position)
        (flags,) = struct.unpack_from(self._order + "I", data)
        if flags & 0xFF not in (_STRUCT, *_CLASSES):
            return None
        data, position = self._contents(file, position)
        shape = struct.unpack(f"{self._order}{len(data) // 4}i", data)
        name, position = self._contents(file, position)
        if not (math.prod(shape) == 1 if flags & 0xFF == _STRUCT else min(shape) > 0):
            return None
        return _Header(flags, shape, name.decode("latin-1"), position)

    def _contents(self, file: BinaryIO, position: int) -> tuple[bytes, int]:
        element = self.element(file, position)
        file.seek(element.start)
        return struct.unpack(f"{element.size}s", file.read(element.size))[0], element.end

    def _load(self, store: PinnedFile | ScratchFile, header: _Header) -> StoredArray:
        dtype = np.dtype("?" if header.flags & _LOGICAL else _CLASSES[header.flags & 0xFF])
        count = 2 if header.flags & _COMPLEX else 1
        parts: list[RawArray] = []
        position = header.end
        with store.open() as file:
            while len(parts) < count and position + 8 <= store.size:
                values = self.element(file, position)
                stored = np.dtype(self._order + _STORED[values.kind])
                parts.append(RawArray(store, values.start, header.shape, stored, fortran=True))
                if parts[-1].nbytes != values.size:
                    raise ValueError("an array's size does not fit its data")
                position = values.end
        dtype = np.result_type(dtype, np.complex64) if count == 2 else dtype
        return StoredArray(parts, header.shape, dtype)
