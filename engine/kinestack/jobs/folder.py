"""The folder that a job writes, in which nothing is lost and nothing is left half done."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from kinestack.errors import InputError
from kinestack.files import claimed, expanded, flush, refuse_existing, sweep
from kinestack.io.opening import locate
from kinestack.style import TIFF_SUFFIX, VECTOR_FORMATS, Style

RESULT, REPORT = "result.h5", "report.html"
_OF_REPORTS = (".png", ".csv", TIFF_SUFFIX, *(f".{kind}" for kind in VECTOR_FORMATS))


@dataclass(frozen=True)
class Output:
    """Where a job writes, and whether it may replace the files of an earlier run."""

    folder: Path
    overwrite: bool = False
    style: Style = field(default_factory=Style, kw_only=True)
    """How the figures are drawn, and which further files they get."""
    keeps_data: ClassVar[bool] = True
    """Whether an earlier run's other data stays, as it does outside a batch."""

    @contextmanager
    def staged(self, names: Iterable[str], inputs: Iterable[str | Path]) -> Iterator[Path]:
        """Yield a hidden folder, whose files move to the output once the block has succeeded.

        `names` are all the files that the job can write besides the result and the report. An
        earlier run's figures and tables are removed, so that none is mistaken for part of this one.
        Data, such as a filtered stack, is only ever replaced. The result goes first and comes last.
        """
        folder = expanded(self.folder)
        names = list(names)
        figures = [name.removesuffix(".png") for name in names if name.endswith(".png")]
        names += [file for name in figures for file in self.style.files_beside(name)]
        earlier = _shown_in(folder / REPORT) if self.overwrite else []
        targets = [folder / name for name in dict.fromkeys((*earlier, *names, REPORT, RESULT))]
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file; give a folder to write into (-o)")
        for path in (locate(path).resolve() for path in inputs):
            _protect(path, folder, targets)
        for target in reversed(targets):
            refuse_existing(target, self.overwrite)

        made = [path for path in (folder, *folder.parents) if not path.exists()]
        _make(folder)
        sweep(folder)
        try:
            with claimed(folder) as staging:
                staging.mkdir(0o700)
                with self.style.applied():
                    yield staging
                flush(staging)
                for target in reversed(targets):
                    refuse_existing(target, self.overwrite)
                    if target.name.endswith(_OF_REPORTS) or target.name in (REPORT, RESULT):
                        target.unlink(missing_ok=True)
                for target in targets:
                    if (written := staging / target.name).exists():
                        written.replace(target)
                assert not any(staging.iterdir()), "a file that the job did not name"
        finally:
            for path in made:
                if not any(path.iterdir()):
                    path.rmdir()


def result_file(path: str | Path) -> Path:
    """The result that `path` stands for: itself, or the one in an earlier run's folder."""
    return expanded(path) / RESULT if expanded(path).is_dir() else expanded(path)


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(
            f"{folder} cannot be made ({error.strerror}); choose another folder (-o)"
        ) from error
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} is read-only; choose another folder (-o)")


def _shown_in(report: Path) -> list[str]:
    """The figures and tables of an earlier report, which may be another command's."""
    page = report.read_bytes() if report.is_file() else b""
    names = map(bytes.decode, re.findall(rb'<span class="file">([\w-]+\.\w+)</span>', page))
    return [name for name in names if name.endswith(_OF_REPORTS)]


def _protect(source: Path, folder: Path, targets: list[Path]) -> None:
    is_pattern = not source.exists() and any(source.parent.glob(source.name))
    if folder.resolve() == (source.parent if is_pattern else source):
        raise InputError(
            f"{folder} holds the frames, and figures written there would be mistaken for frames; "
            "choose another folder (-o)"
        )
    if source in (target.resolve() for target in targets):
        raise InputError(f"the output would replace the input {source}; choose another folder (-o)")
