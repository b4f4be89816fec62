"""The options that the commands of dynamic speckle share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from typer import Option

from kinestack.cli import parsing
from kinestack.errors import InputError

Mask = Annotated[
    str,
    Option(
        metavar="auto|none|FILE",
        help="Leave out unlit areas (auto), nothing (none), or what is black in a picture.",
    ),
]
Ceiling = Annotated[
    float | None, Option(help="The value at which the sensor clips; found by default.")
]
Model = Annotated[
    str, Option(metavar="exponential|gaussian", help="How the light's field decorrelates.")
]


@dataclass(frozen=True)
class Selection:
    mask: Mask = "auto"
    classes: Annotated[
        str,
        Option(
            metavar="auto|A,B",
            help="Where the slow (P1) and middle (P2) components end, as 30,68 or 0.5Hz,2Hz.",
        ),
    ] = "auto"
    z: Annotated[
        float, Option(help="For automatic classes: eigenvalues within z·(sd₁ + sd₂) are linked.")
    ] = 2.576

    def keywords(self) -> dict[str, Any]:
        limits = [int(p) if p.strip().isdecimal() else p for p in self.classes.split(",")]
        if self.classes != "auto" and len(limits) != 2:
            raise InputError(f"--classes is {self.classes!r}; give auto, 30,68 or 0.5Hz,2Hz")
        return {
            "mask": _mask(self.mask),
            "classes": limits if len(limits) == 2 else "auto",
            "z": self.z,
        }


@dataclass(frozen=True)
class Descriptors:
    heading: ClassVar = "Maps"

    descriptors: Annotated[
        str | None, Option(metavar="NAME,…", help="The maps to compute, such as gd,fujii; or all.")
    ] = None
    wgd_weights: Annotated[
        str | None,
        Option(metavar="W1,W2,…", help="The weights of wgd's lags; five ones by default."),
    ] = None
    lasca_window: Annotated[
        int | None, Option(help="The side of lasca's window; 5 by default.")
    ] = None
    ptd_power: Annotated[
        float | None, Option(help="The power of ptd's differences; 3 by default.")
    ] = None
    mhi_threshold: Annotated[
        float | None,
        Option(help="The change in grey levels that mhi counts as motion; 5 by default."),
    ] = None

    def keywords(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.descriptors is not None:
            given["descriptors"] = parsing.names(self.descriptors)
        if self.wgd_weights is not None:
            given["wgd_weights"] = parsing.numbers(
                "--wgd-weights", self.wgd_weights, float, "1,1,0.5"
            )
        return given


@dataclass(frozen=True)
class Speckle(Descriptors):
    lasca_frame: Annotated[int | None, Option(help="lasca's frame; the middle one by default.")] = (
        None
    )
    wavelength_nm: Annotated[
        float | None, Option(help="The laser's wavelength, for the grain size.")
    ] = None
    f_number: Annotated[float | None, Option(help="The lens's f-number, for the grain size.")] = (
        None
    )
    magnification: Annotated[
        float | None, Option(help="The lens's magnification, for the grain size.")
    ] = None
    saturation_level: Ceiling = None


@dataclass(frozen=True)
class Pixels:
    mask: Mask = "auto"
    saturation_level: Ceiling = None

    def keywords(self) -> dict[str, Any]:
        return {"mask": _mask(self.mask), "saturation_level": self.saturation_level}


@dataclass(frozen=True)
class Parts:
    region: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]R0:R1,C0:C1",
            help="A rectangle of the whole frame that gets a curve; repeat it for more.",
        ),
    ] = None
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="A picture with a value or colour for each region; 0 is none."),
    ] = None

    def keywords(self) -> dict[str, Any]:
        if self.region and self.labels is not None:
            raise InputError("give --region or --labels, not both")
        rectangles = {}
        for number, text in enumerate(self.region or (), 1):
            name, _, spans = text.rpartition("=")
            if (name := name.strip() or str(number)) in rectangles:
                raise InputError(f"two regions are called {name!r}; give each its own name")
            rectangles[name] = parsing.region("--region", spans)
        return {"regions": rectangles or self.labels}


def _mask(text: str) -> str | Path | None:
    return {"auto": "auto", "none": None}.get(text, Path(text))
