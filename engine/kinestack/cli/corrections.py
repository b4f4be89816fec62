"""The options that correct a recording as it is read.

A command passes ``corrections.reading(read, run)`` to its job, which names ``reading.files`` among
its inputs.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from typer import Option

from kinestack.cli.options import Input, Run
from kinestack.cli.parsing import region
from kinestack.errors import InputError

if TYPE_CHECKING:
    from kinestack.jobs.setting import Reading


@dataclass(frozen=True)
class Corrections:
    heading: ClassVar = "Corrections"

    black_level: Annotated[
        float | None, Option(metavar="LEVEL", help="The camera's black level, to subtract.")
    ] = None
    dark: Annotated[
        Path | None, Option(metavar="FILE", help="A picture or recording taken without light.")
    ] = None
    flat: Annotated[
        Path | None, Option(metavar="FILE", help="A picture or recording of even light.")
    ] = None
    static: Annotated[
        str | None,
        Option(
            metavar="R0:R1,C0:C1",
            help="Remove camera shake, as measured in this unchanging part of the whole frame.",
        ),
    ] = None

    def reading(self, read: Input, run: Run) -> "Reading":
        from kinestack.jobs.correcting import Correcting

        reading = read.reading()
        if all(value is None for value in vars(self).values()):
            return reading
        if self.dark is not None and self.black_level is not None:
            raise InputError("a dark frame holds the black level; give --dark or --black-level")
        return Correcting(
            **vars(reading),
            dark=self.dark or self.black_level,
            flat=self.flat,
            static=None if self.static is None else region("--static", self.static),
            running=run.running(),
        )
