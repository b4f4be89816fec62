"""Option groups for any command that maps a recording: corrections, and figures for papers.

A command passes ``corrections.reading(read, run)`` and ``figures.output(run.output(out), read)``
to its job, which names ``reading.files`` among its inputs.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kinestack.cli.options import Input, Run, number, region
from kinestack.errors import InputError

if TYPE_CHECKING:
    from kinestack.jobs.folder import Output
    from kinestack.jobs.setting import Reading

_MICRONS = {"nm": 1e-3, "um": 1, "µm": 1, "μm": 1, "": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}


@dataclass(frozen=True)
class Corrections:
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


@dataclass(frozen=True)
class Figures:
    pixel_size: Annotated[
        str | None,
        Option(metavar="LENGTH", help="A pixel's size on the sample, as 12.5um, for scale bars."),
    ] = None
    colour_limits: Annotated[
        str | None,
        Option(
            metavar="shared|NAME=LOW:HIGH,…",
            help="One scale for each row of maps, or fixed ones, as gd=0:9e5,P3.avd=0:12.",
        ),
    ] = None
    vector: Annotated[
        str | None, Option(metavar="svg|pdf", help="Save each figure in this format too.")
    ] = None
    tiff: Annotated[
        bool | None, Option("--tiff", help="Save the maps as float TIFF for ImageJ too.")
    ] = None

    def output(self, output: "Output", read: Input) -> "Output":
        from kinestack.style import Style

        size = None
        if self.pixel_size is not None:
            roi = read.reading().roi or (slice(None), slice(None))
            height, width = (_microns(self.pixel_size) * (part.step or 1) for part in roi)
            size = height, width
        parts = [] if self.colour_limits is None else self.colour_limits.replace(" ", "").split(",")
        limits = dict(_limits(part) for part in parts if part != "shared")
        vector = self.vector and self.vector.lower()
        return replace(
            output, style=Style(size, "shared" in parts, limits, vector, bool(self.tiff))
        )


def _microns(text: str) -> float:
    match = re.fullmatch(r"(.*?[\d.])\s*([^\d.]*)", text.strip())
    if match is None or match[2] not in _MICRONS:
        raise InputError(f"--pixel-size is {text!r}; give a length, as in 12.5um or 0.04mm")
    return number("--pixel-size", match[1], "12.5um") * _MICRONS[match[2]]


def _limits(text: str) -> tuple[str, tuple[float, float]]:
    if (match := re.fullmatch(r"([^=]+)=([^:]+):([^:]+)", text)) is None:
        raise InputError(f"--colour-limits has {text!r}; give shared, or limits as in gd=0:9e5")
    low, high = (number("a colour limit", end, "gd=0:9e5") for end in (match[2], match[3]))
    return match[1], (low, high)
