"""Scratch space: files with no name, which go away however the process ends."""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import psutil

_ON_DISK = Path("/var/tmp")


def folder() -> Path:
    """Return the temporary folder, unless it is the system's choice and lies in memory."""
    usual = Path(tempfile.gettempdir())
    by_default = usual == Path("/tmp") and "TMPDIR" not in os.environ
    return _ON_DISK if by_default and _tmp_is_memory() and os.access(_ON_DISK, os.W_OK) else usual


def free_bytes() -> int:
    """Return the room that is left for scratch files."""
    return shutil.disk_usage(folder()).free


@functools.cache
def _tmp_is_memory() -> bool:
    mounts = psutil.disk_partitions(all=True)
    return any((mount.mountpoint, mount.fstype) == ("/tmp", "tmpfs") for mount in mounts)


class ScratchFile:
    """One thread writes it, and then any thread or forked process can read it."""

    def __init__(self) -> None:
        self.path, self.size = folder(), 0
        self._file = tempfile.TemporaryFile(buffering=0, prefix="kinestack-", dir=self.path)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    @classmethod
    def of(cls, pieces: Iterable[bytes]) -> "ScratchFile":
        """Return a file of these pieces, joined."""
        file = cls()
        for piece in pieces:
            file.write(memoryview(piece), file.size)
        return file

    def write(self, data: memoryview, offset: int) -> None:
        """Write contiguous `data` at `offset`."""
        data = data.cast("B")
        end = offset + len(data)
        with self._growing():
            self._file.seek(offset)
            while data:
                data = data[self._file.write(data) :]
        self.size = max(self.size, end)

    def reserve(self, size: int) -> None:
        """Take the disk's space now, since a memory map meets a full disk with a fatal signal."""
        with self._growing():
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), 0, size)
            self._file.truncate(size)
        self.size = size

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield the file, whose position is shared and must not be relied on."""
        yield self._file

    @contextmanager
    def _growing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = f"scratch space in {self.path}; point TMPDIR at a larger disk"
            raise ScratchError(error.errno, f"{error.strerror} for {remedy}") from error


class ScratchError(OSError):
    """Scratch space ran out, which says nothing about the file that was being read."""
