"""Writing a file so that its final name never holds half of it."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kinestack.errors import InputError

PARTIAL = ".partial-"
"""How the name of anything that is still being written begins."""


def is_zarr(path: Path) -> bool:
    """Say whether `path` is a Zarr store: a folder that stands for one file."""
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def expanded(path: str | os.PathLike[str]) -> Path:
    """`path` with ~ as the home folder. Unlike ``Path.expanduser``, it leaves ~run.h5 alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Raise an `InputError` if `path` is taken and may not be replaced."""
    if path.is_dir() and not (path.suffix.lower() == ".zarr" and is_zarr(path)):
        raise InputError(f"{path} is a folder; give the name of a file to write")
    if not overwrite and os.path.lexists(path):
        raise InputError(
            f"{path} exists; choose another name, or replace it with overwrite=True (--overwrite)"
        )


@contextmanager
def atomic(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary name beside `path`, and give the file its final name on success."""
    final = Path(path)
    refuse_existing(final, overwrite)
    final.parent.mkdir(parents=True, exist_ok=True)
    # The suffix stays last, since some libraries choose a format by it.
    temporary = final.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}{final.suffix}")
    try:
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
    except (OSError, RuntimeError) as error:
        # HDF5 buries the cause of a failed write in a long message, and keeps the file open.
        if (code := re.search(r"file write failed.*errno = (\d+)", str(error), re.DOTALL)) is None:
            raise
        os.truncate(temporary, 0)
        raise OSError(int(code[1]), os.strerror(int(code[1])), final.name) from error
    finally:
        remove(temporary)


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
