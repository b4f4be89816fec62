"""NumPy's .npz archives. Nothing is unpickled."""

import io
import os
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kinestack.errors import InputError
from kinestack.io.arrays import choose_array
from kinestack.io.blocks import RawArray
from kinestack.io.formats import inflating, npy
from kinestack.io.options import Options
from kinestack.io.reader import PinnedFile, Reader, reading
from kinestack.io.timing import RATE_NAMES, Rate, positive

_LOCAL_HEADER = struct.Struct("<26xHH")
"""The lengths of a member's name and of its extra fields, which precede its data."""
_LONGEST_HEADER = 1 << 12


class _Member(NamedTuple):
    start: int
    deflated: bool
    crc: int
    header: npy.Header

    def array(self, file: BinaryIO, path: Path) -> RawArray:
        if not self.deflated:
            return self.header.array(PinnedFile(path), self.start)
        return self.header.array(inflating.inflate(file, self.start, inflating.BARE, self.crc))


def open_reader(path: Path, options: Options) -> Reader:
    """Open the chosen array of an archive, or its only stack."""
    with reading(path, "npz", Exception), path.open("rb") as file:
        if file.read(2) == b"PK" and not zipfile.is_zipfile(file):
            raise InputError(f"{path} is truncated; copy or save it again")
        members = dict(listed(file))
        name = choose_array({k: m.header for k, m in members.items()}, options.dataset, path)
        reader = npy.array_reader(members[name].array(file, path), options, f"{path}:{name}")
        for key, member in members.items():
            header = member.header
            single = header.shape in ((), (1,)) and header.dtype.kind in "uif"
            if key.lower() in RATE_NAMES and single:
                fps = positive(member.array(file, path))
                reader.rate = Rate(fps, f"npz array {key}") if fps else None
    return reader


def listed(file: BinaryIO) -> Iterator[tuple[str, _Member]]:
    """Yield the arrays of an archive by name."""
    with zipfile.ZipFile(file) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
    for entry in entries:
        if not Path(entry.filename).name.startswith("._"):
            yield entry.filename[:-4], _member(file, entry)


def _member(file: BinaryIO, entry: zipfile.ZipInfo) -> _Member:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that NumPy does not use")
    file.seek(entry.header_offset)
    start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    deflated = entry.compress_type == zipfile.ZIP_DEFLATED
    head = file.read(_LONGEST_HEADER)
    if deflated:
        head = inflating.peek(file, start, inflating.BARE, _LONGEST_HEADER)
    return _Member(start, deflated, entry.CRC, npy.read_header(io.BytesIO(head)))
