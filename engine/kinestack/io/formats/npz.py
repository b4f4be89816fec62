"""NumPy's .npz archives. Nothing is unpickled."""

import io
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

_LOCAL_HEADER = struct.Struct("<4s4xH8xI4xHH")
"""The mark, method, packed size and the lengths of the name and of the extra fields."""
_LONGEST_HEADER = 1 << 12


class _Member(NamedTuple):
    start: int
    deflated: bool
    crc: int | None
    header: npy.Header

    def array(self, file: BinaryIO, path: Path) -> RawArray:
        if not self.deflated:
            return self.header.array(PinnedFile(path), self.start)
        return self.header.array(inflating.inflate(file, self.start, inflating.BARE, self.crc))


def open_reader(path: Path, options: Options) -> Reader:
    """Open the chosen array of an archive, or its only stack."""
    with reading(path, "npz", Exception), path.open("rb") as file:
        cut = not zipfile.is_zipfile(file)
        members = dict(_in_sequence(file) if cut else listed(file))
        if cut and not members:
            raise ValueError("it is not a zip archive")
        name = choose_array({k: m.header for k, m in members.items()}, options.dataset, path)
        reader = npy.array_reader(members[name].array(file, path), options, f"{path}:{name}")
        if cut:
            raise InputError(
                f"{path} is truncated: all {reader.shape[0]} frames of {name} are whole, but what "
                "followed them is lost; copy or save it again"
            )
        for key, member in members.items():
            header = member.header
            single = header.shape in ((), (1,)) and header.dtype.kind in "uif"
            if key.lower() in RATE_NAMES and single:
                fps = positive(member.array(file, path).map())
                reader.rate = Rate(fps, f"npz array {key}") if fps else None
    return reader


def listed(file: BinaryIO) -> Iterator[tuple[str, _Member]]:
    """Yield the arrays of an archive by name."""
    with zipfile.ZipFile(file) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
    for entry in entries:
        if not Path(entry.filename).name.startswith("._"):
            yield entry.filename[:-4], _member(file, entry.header_offset, entry.CRC)[1]


def _in_sequence(file: BinaryIO) -> Iterator[tuple[str, _Member]]:
    """Yield the members of an archive that has lost the list at its end."""
    position = 0
    while file.seek(position) >= 0 and file.read(4) == b"PK\3\4":
        name, member, size = _member(file, position, None)
        yield name.removesuffix(".npy"), member
        position = member.start + size


def _member(file: BinaryIO, position: int, crc: int | None) -> tuple[str, _Member, int]:
    file.seek(position)
    _, method, size, *lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    name, extra = (file.read(length) for length in lengths)
    if size == 2**32 - 1:
        (size,) = struct.unpack_from("<Q", extra, 12)
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that NumPy does not use")
    start, deflated = file.tell(), method == zipfile.ZIP_DEFLATED
    head = file.read(_LONGEST_HEADER)
    if deflated:
        head = inflating.peek(file, start, inflating.BARE, _LONGEST_HEADER)
    member = _Member(start, deflated, crc, npy.read_header(io.BytesIO(head)))
    return name.decode(errors="replace"), member, size
