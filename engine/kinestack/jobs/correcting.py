"""Corrections as part of how a job reads its recordings, so that any job can take them."""

from dataclasses import dataclass, replace
from pathlib import Path

from kinestack import io
from kinestack.jobs.setting import Reading, Running


@dataclass(frozen=True, kw_only=True)
class Correcting(Reading):
    """A `Reading` whose stacks go through `kinestack.speckle.correct`.

    `static` counts from the corner of the whole frame, like the roi.
    """

    dark: float | Path | None = None
    flat: Path | None = None
    static: tuple[slice, slice] | None = None
    running: Running

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.dark, self.flat) if isinstance(path, Path)]

    def open(self, path: str | Path, *, single: bool = False) -> io.Stack:
        from kinestack.speckle import correct

        # The static region may lie outside the roi, and the shake brings in pixels from there.
        roi = None if self.static is None else self.roi
        raw = Reading.open(self if roi is None else replace(self, roi=None), path, single=single)
        try:
            given = {"dark": self.dark, "flat": self.flat, **self.running.keywords}
            return correct(raw, static=self.static, roi=roi, **given).owning(raw)
        except BaseException:
            raw.close()
            raise
