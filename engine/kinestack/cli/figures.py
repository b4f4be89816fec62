"""The options that make figures for papers."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

from typer import Option

from kinestack.cli.options import Input
from kinestack.cli.parsing import MICRONS, number, quantity
from kinestack.errors import InputError

if TYPE_CHECKING:
    from kinestack.jobs.folder import Output


@dataclass(frozen=True)
class Figures:
    heading: ClassVar = "Figures"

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
            form = "a length, as in 12.5um or 0.04mm"
            microns = quantity("--pixel-size", self.pixel_size, MICRONS | {"": 1}, form)
            height, width = (microns * (part.step or 1) for part in roi)
            size = height, width
        parts = [] if self.colour_limits is None else self.colour_limits.replace(" ", "").split(",")
        limits = dict(_limits(part) for part in parts if part != "shared")
        vector = self.vector and self.vector.lower()
        return replace(
            output, style=Style(size, "shared" in parts, limits, vector, bool(self.tiff))
        )


def _limits(text: str) -> tuple[str, tuple[float, float]]:
    if (match := re.fullmatch(r"([^=]+)=([^:]+):([^:]+)", text)) is None:
        raise InputError(f"--colour-limits has {text!r}; give shared, or limits as in gd=0:9e5")
    low, high = (number("a colour limit", end, "gd=0:9e5") for end in (match[2], match[3]))
    return match[1], (low, high)
