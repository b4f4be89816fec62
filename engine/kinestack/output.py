"""The folder that a run writes, in which nothing is lost and nothing is left half done."""

import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from kinestack import files, manifest
from kinestack.errors import InputError
from kinestack.io.reader import listing
from kinestack.manifest import REPORT, RESULT, Role, Written
from kinestack.report import Page
from kinestack.report.style import TIFF_SUFFIX

_OF_REPORTS = (".png", ".csv")


class Output:
    """Files that are written out of sight, and then take the place of an earlier run's.

    Only what the folder's manifest lists, and is unchanged, is ever removed. Any other file stays:
    a figure or table goes round its name, and before other data it is set aside.

    Parameters
    ----------
    keeps_data
        Whether an earlier run's data stays where this run writes none of its name.
    """

    def __init__(self, folder: Path, overwrite: bool = False, *, keeps_data: bool = True) -> None:
        self.folder, self.overwrite, self._keeps_data = folder, overwrite, keeps_data
        self.notes: list[str] = []
        """What became of the files that were there."""
        self._claims: list[str] = []
        self._inputs: set[Path] = set()
        self._roles: dict[str, Role] = {RESULT: "result"}

    @contextmanager
    def staged(self, *names: str) -> Iterator[None]:
        """Stage files of these `names`, and more, and put them in place if the block succeeds."""
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file; give a folder to write into (-o)")
        self._claim(names)
        self._refuse_in_use()
        made = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        try:
            self._make()
            files.sweep(self.folder)
            with files.claimed(self.folder) as self.staging:
                self.staging.mkdir(0o700)
                with files.explained(self.staging, self.folder):
                    yield
                self._commit()
        finally:
            for path in made:
                with suppress(OSError):
                    path.rmdir()

    def path(self, name: str) -> Path:
        """Return where to write a file of data. A pattern claims a series, to replace it whole."""
        self._claim([name])
        return self.staging / name

    def protect(self, inputs: Iterable[Path]) -> None:
        """Keep these files, and refuse a run that would replace one."""
        for source in inputs:
            is_pattern = not source.exists() and any(source.parent.glob(source.name))
            if self.folder.resolve() == (source.parent if is_pattern else source).resolve():
                raise InputError(
                    f"{self.folder} is an input, and files written there could be mistaken for "
                    "frames or recordings; choose another folder (-o)"
                )
            self._inputs.add(source.resolve())
        self._refuse_replacing(self._claims)

    def show(self, page: Page, name: str = REPORT) -> None:
        """Stage a page with its figures and tables."""
        earlier = manifest.read(self.folder)

        role: Role = "report" if name == REPORT else "index"

        def is_taken(file: str) -> bool:
            if file in self._claims or not os.path.lexists(self.folder / file):
                return False
            is_earlier = file in earlier and earlier[file].role == role and self.overwrite
            return not (is_earlier and self._may_go(file, earlier[file]))

        before, count = set(self.staging.iterdir()), len(page.notes)
        page = page.avoiding(is_taken)
        self.notes += page.notes[count:]
        page.write(self.staging, name)
        self._roles |= {path.name: role for path in self.staging.iterdir() if path not in before}

    def _make(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except (PermissionError, FileNotFoundError) as error:
            raise InputError(
                f"{self.folder} cannot be made ({error.strerror}); choose another folder (-o)"
            ) from error
        if not os.access(self.folder, os.W_OK):
            raise InputError(f"{self.folder} is read-only; choose another folder (-o)")

    def _claim(self, names: Iterable[str]) -> None:
        self._claims += names
        self._refuse_replacing(names)

    def _refuse_replacing(self, names: Iterable[str]) -> None:
        for name in names:
            for target in self.folder.glob(name) if "*" in name else [self.folder / name]:
                if self._inputs and target.resolve() in self._inputs:
                    raise InputError(
                        f"the output would replace the input {target}; choose another folder (-o)"
                    )
                files.refuse_existing(target, self.overwrite)

    def _refuse_in_use(self) -> None:
        """An earlier run's file that cannot go would leave the folder with parts of two runs."""
        for name, file in manifest.read(self.folder).items() if self.overwrite else ():
            if name in self._roles or self._is_outdated(name, file.role):
                files.refuse_in_use(self.folder / name)

    def _may_go(self, name: str, file: Written) -> bool:
        """Return whether a file of the manifest is neither an input nor known to be edited."""
        path = self.folder / name
        return path.resolve() not in self._inputs and (
            not file.is_verifiable or file.is_unchanged(path)
        )

    def _is_outdated(self, name: str, role: Role) -> bool:
        """Return whether an earlier file would pass for the work of this run."""
        if any(fnmatchcase(name, claim) for claim in self._claims):
            return True
        if role == "report" and RESULT not in self._claims and (self.folder / RESULT).exists():
            # A figure of the same result that this report lacks may be the only copy.
            return (
                REPORT in self._claims
                and self.overwrite
                and _figure(name) in map(_figure, self._roles)
            )
        if role == "report":
            return REPORT in self._claims and self.overwrite
        is_gone_with_result = name.endswith(_OF_REPORTS) or not self._keeps_data
        return role == "data" and RESULT in self._claims and self.overwrite and is_gone_with_result

    def _finished(self, path: Path) -> Written:
        files.flush(path)
        return Written.of(path, self._roles.get(path.name, "data"))

    def _commit(self) -> None:
        """Move the files in. The result goes first and comes last, so it marks a whole run."""
        paths = sorted(self.staging.iterdir(), key=lambda path: (path.name == RESULT, path))
        with ThreadPoolExecutor(4) as pool:
            new = dict(zip((p.name for p in paths), pool.map(self._finished, paths), strict=True))
        with files.locked(self.folder / files.FOLDER_LOCK):
            # Another run may have finished here in the meantime.
            self._refuse_replacing(self._claims)
            self._refuse_in_use()
            earlier, kept, doubtful = manifest.read(self.folder), {}, set(new)
            for name, file in sorted(earlier.items(), key=lambda item: item[0] != RESULT):
                if not (name in new or self._is_outdated(name, file.role)):
                    kept[name] = file
                elif self._may_go(name, file):
                    if file.is_verifiable:
                        (self.folder / name).unlink()
                    doubtful.add(name)
            kept = {name: file for name, file in kept.items() if (self.folder / name).exists()}
            self._set_aside(
                [name for name in sorted(doubtful) if os.path.lexists(self.folder / name)]
            )
            manifest.write(self.folder, kept | new)
            for path in paths:
                path.replace(self.folder / path.name)
        left = sorted(name for name, file in kept.items() if file.role != "index")
        if left and RESULT in self._claims:
            self.notes.append(
                f"An earlier run left {listing(left)} in this folder, which this run "
                "did not replace."
            )

    def _set_aside(self, names: list[str]) -> None:
        moved = []
        for name in names:
            others = (self.folder / f"{name}.{number}.bak" for number in itertools.count(1))
            free = next(path for path in others if not os.path.lexists(path))
            moved.append((self.folder / name).rename(free).name)
        if moved:
            self.notes.append(f"What may hold your own work was kept, as {listing(moved)}.")


def _figure(name: str) -> str:
    """Return the name that a figure's files share."""
    return name.removesuffix(TIFF_SUFFIX).partition(".")[0]
