"""Writing a file so that its final name never holds half of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kinestack.errors import InputError


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Raise an `InputError` if `path` is taken and may not be replaced."""
    if path.is_dir():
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
    temporary = final.with_name(f".partial-{uuid.uuid4().hex[:12]}{final.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        refuse_existing(final, overwrite)
        temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)
