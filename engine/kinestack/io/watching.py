"""Noticing that an input was saved again, cut or removed while it is being read."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kinestack.errors import InputError


class Watch:
    """Some files as they are now. A file that `grows` may get longer, as in a live acquisition."""

    def __init__(self, files: Iterable[Path | str] = (), grows: bool = False) -> None:
        self._files = [(file, _status(file)) for file in files]
        self._grows = grows

    def __len__(self) -> int:
        return len(self._files)

    def check(self, part: slice = slice(None)) -> None:
        """Raise an `InputError` if any of this part of the files has changed."""
        for file, before in self._files[part]:
            if before is not None and self._differs(before, _status(file)):
                raise InputError(
                    f"{file} changed after it was opened; wait until it is written, and open it "
                    "again"
                )

    @contextmanager
    def checking(self, part: slice = slice(None)) -> Iterator[None]:
        """Check `part` after the block, and all files if it fails, since a change is the cause."""
        try:
            yield
        except Exception:
            self.check()
            raise
        self.check(part)

    def _differs(self, before: os.stat_result, now: os.stat_result | None) -> bool:
        if now is None:
            return True
        # Some network drives renumber their files, and a change of owner also sets ctime.
        if now.st_ino != before.st_ino and now.st_ctime_ns != before.st_ctime_ns:
            return True
        if self._grows:
            return now.st_size < before.st_size
        return (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)


def _status(file: Path | str) -> os.stat_result | None:
    try:
        return os.stat(file)  # noqa: PTH116 (a Path for each chunk of a store would cost more)
    except OSError:
        return None
