"""Writing a file so that its final name never holds half of it."""

import errno
import functools
import os
import platform
import re
import shutil
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kinestack.errors import InputError

PARTIAL = ".partial-"
"""How the name of anything that is still being written begins."""
FOLDER_LOCK = f"{PARTIAL}lock"
"""Held while a run moves its files into a folder."""

_OTHER_HOSTS_SECONDS = 7 * 86400
"""Some network file systems keep locks within one machine, so others' work gets this long."""


def is_zarr(path: Path) -> bool:
    """Say whether `path` is a Zarr store: a folder that stands for one file."""
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def change_time(path: Path, status: os.stat_result) -> int:
    """Return a time that moves with any change to a file, even if its date is then set back.

    That is ``st_ctime``, except on Windows, where that field holds the time of creation.
    """
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        basic_info = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO, whose fourth field is ChangeTime.
        with suppress(OSError), path.open("rb") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            query = ctypes.windll.kernel32.GetFileInformationByHandleEx
            if query(handle, 0, basic_info, ctypes.sizeof(basic_info)):
                return int(basic_info[3])
    return status.st_ctime_ns


def expanded(path: str | os.PathLike[str]) -> Path:
    """`path` with ~ as the home folder. Unlike ``Path.expanduser``, it leaves ~run.h5 alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Raise an `InputError` if `path` is taken and may not be replaced."""
    nearest = next((folder for folder in path.parents if folder.exists()), None)
    if nearest is not None and not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so nothing can be written in it; give a folder")
    if path.is_dir() and not (path.suffix.lower() == ".zarr" and is_zarr(path)):
        raise InputError(f"{path} is a folder; give the name of a file to write")
    if not overwrite and os.path.lexists(path):
        raise InputError(
            f"{path} exists; choose another name, or replace it with overwrite=True (--overwrite)"
        )
    refuse_in_use(path)


def refuse_in_use(path: Path) -> None:
    """Raise an `InputError` if Windows would not let a file go, as one that is open in Excel."""
    if sys.platform == "win32" and path.is_file():
        try:
            path.rename(path)
        except PermissionError as error:
            raise InputError(
                f"{path} is open in a program, and so cannot be replaced; close it there"
            ) from error


@contextmanager
def atomic(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary name beside `path`, and give the file its final name on success."""
    final = expanded(path)
    refuse_existing(final, overwrite)
    final.parent.mkdir(parents=True, exist_ok=True)
    _sweep_once(final.parent.absolute())
    # The suffix stays last, since some libraries choose a format by it.
    with claimed(final.parent, final.suffix) as temporary, explained(temporary, final):
        yield temporary
        flush(temporary)
        refuse_existing(final, overwrite)
        if temporary.is_dir() and os.path.lexists(final):
            # A folder cannot take another's place in one step.
            old = final.rename(temporary.with_suffix(".old"))
            temporary.rename(final)
            remove(old)
        else:
            temporary.replace(final)


@contextmanager
def claimed(folder: Path, suffix: str = "") -> Iterator[Path]:
    """Yield a hidden name in `folder`. It is removed afterwards, or by a later `sweep`."""
    stem = f"{PARTIAL}{_host()}{uuid.uuid4().hex[:12]}"
    marker, name = folder / f"{stem}-lock", folder / f"{stem}{suffix}"
    try:
        with marker.open("xb") as held:
            _lock(held)
            try:
                yield name
            finally:
                remove(name)
    finally:
        with suppress(OSError):  # In a folder that cannot be written, it was never made.
            marker.unlink()


def sweep(folder: Path) -> None:
    """Remove what killed processes had `claimed` in `folder`; never the work of a live one."""
    if os.path.lexists(folder / FOLDER_LOCK):
        with suppress(OSError), locked(folder / FOLDER_LOCK, wait=False):
            pass
    for marker in list(folder.glob(f"{PARTIAL}*-lock")):
        stem = marker.name.removesuffix("-lock")
        with suppress(OSError), marker.open("rb+") as file:
            is_old = time.time() - marker.stat().st_mtime > _OTHER_HOSTS_SECONDS
            if (stem.startswith(PARTIAL + _host()) or is_old) and _lock(file):
                # A store that was being replaced (.old) may be the only copy, and stays.
                for leftover in [*folder.glob(stem), *folder.glob(f"{stem}.*")]:
                    if leftover.suffix != ".old":
                        remove(leftover)
                _remove_lock(file, marker)


_sweep_once = functools.lru_cache(maxsize=64)(sweep)
"""Listing a folder for each of its files would take quadratic time."""


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold the lock file `path`, which lasts as long as the block. Yield whether it was free."""
    while True:
        with path.open("ab") as file:
            is_free = _lock(file) is not False
            # Its last holder may have removed the file that this process has open.
            if is_free and _is_at(file, path):
                try:
                    yield True
                finally:
                    _remove_lock(file, path)
                return
        if not (wait or is_free):
            yield False
            return
        time.sleep(0.01)


def _remove_lock(file: BinaryIO, path: Path) -> None:
    """Remove a lock file that is held, so that nobody can take it in between.

    Windows removes no open file. So a process that opens it in between keeps it, and removes it
    in its own turn.
    """
    if sys.platform == "win32":
        file.close()
    with suppress(OSError):
        path.unlink()


def _is_at(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _lock(file: BinaryIO) -> bool | None:
    """Try to take a lock, which the system lets go of however the process ends.

    Return False if another holds it, and None if the file system has no locks.
    """
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


@contextmanager
def explained(temporary: Path, final: Path) -> Iterator[None]:
    """Turn a failed write to `temporary` into an `OSError` that gives its cause, and `final`."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # HDF5 buries the cause of a failed write in a long message, and keeps the file open.
        buried = re.search(
            r"(?:write failed|unable to extend).*errno = (\d+)", str(error), re.DOTALL
        )
        code = int(buried[1]) if buried else getattr(error, "errno", None)
        if not buried and code not in (errno.EFBIG, errno.ENOSPC, errno.EDQUOT):
            raise
        for file in temporary.rglob("*") if temporary.is_dir() else [temporary]:
            with suppress(OSError):
                os.truncate(file, 0)
        raise OSError(code, os.strerror(code or 0), final.name or str(final)) from error


def flush(path: Path) -> None:
    """Wait until a file, or each one in a folder, is on the disk."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as written:
                os.fsync(written.fileno())


def remove(path: Path) -> None:
    """Remove a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
