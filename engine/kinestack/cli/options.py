"""The options that commands share, in groups that each command takes as one parameter."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kinestack.cli.printing import show
from kinestack.errors import InputError

if TYPE_CHECKING:
    from kinestack.jobs.folder import Output
    from kinestack.jobs.setting import Reading, Running, Summary

Recording = Annotated[
    str, Argument(help="A stack or video file, or a folder or glob of numbered images.")
]
Folder = Annotated[Path, Option("--out", "-o", metavar="OUT/", help="The folder to write into.")]
Shape = Annotated[str, Option(metavar="T,H,W", help="The size of the simulated stack.")]
Budget = Annotated[
    str | None, Option(metavar="SIZE", help="A budget for working memory, such as 2GB.")
]
Mask = Annotated[
    str,
    Option(
        metavar="auto|none|FILE",
        help="Leave out unlit areas, nothing, or what is black in a picture.",
    ),
]
Ceiling = Annotated[
    float | None, Option(help="The value at which the sensor clips; found from the data.")
]
AsJson = Annotated[bool, Option("--json", help="Print the summary as JSON.")]


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """`command` as Typer wants it: with the fields of each dataclass parameter in its place."""
    parameters = inspect.signature(command).parameters
    groups = {
        name: (p.annotation, inspect.signature(p.annotation).parameters)
        for name, p in parameters.items()
        if isinstance(p.annotation, type) and is_dataclass(p.annotation)
    }

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, (group, members) in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members})
        command(**values)

    flat = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, p in parameters.items()
        for member in (groups[name][1].values() if name in groups else [p])
    ]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {member.name: member.annotation for member in flat}
    return run


@dataclass(frozen=True)
class Input:
    fps: Annotated[
        str | None,
        Option(
            metavar="RATE|file", help="Frames a second as captured; or file, for a video's own."
        ),
    ] = None
    frames: Annotated[
        str | None, Option(metavar="START:STOP[:STEP]", help="The frames to use, from 0.")
    ] = None
    roi: Annotated[
        str | None, Option(metavar="R0:R1,C0:C1", help="The rows and columns to use, from 0.")
    ] = None
    channel: Annotated[
        str | None, Option(help="red, green, blue or an index from 0; colour is luma otherwise.")
    ] = None
    dataset: Annotated[str | None, Option(help="The dataset, in a file with several.")] = None
    axes: Annotated[str | None, Option(help="The stored order, such as HWT, if not THW.")] = None
    raw_shape: Annotated[
        str | None, Option(metavar="[T,]H,W", help="The shape of a raw binary file.")
    ] = None
    raw_type: Annotated[
        str | None, Option(metavar="TYPE", help="Its type, as uint16, or >u2 for big-endian.")
    ] = None
    raw_offset: Annotated[int | None, Option(metavar="BYTES", help="The length of its header.")] = (
        None
    )

    @property
    def rate(self) -> dict[str, Any]:
        """For methods that take a video's stored rate only when they are told to."""
        return {"fps": "file"} if self.fps == "file" else {}

    def reading(self) -> "Reading":
        from kinestack.jobs.setting import Reading

        frames = roi = None
        if self.frames is not None:
            (frames,) = _slices("--frames", self.frames, "0:200")
        if self.roi is not None:
            roi = region("--roi", self.roi)
        shape = self.raw_shape and numbers("--raw-shape", self.raw_shape, int, "398,512,512")
        raw = shape, self.raw_type, self.raw_offset
        fps = None if self.fps in (None, "file") else number("--fps", str(self.fps), "500")
        return Reading.checked(fps, frames, roi, self.channel, self.dataset, self.axes, *raw)


@dataclass(frozen=True)
class Run:
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    memory: Budget = None
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the files of an earlier run.")
    ] = False
    as_json: AsJson = False

    def running(self) -> "Running":
        from kinestack.jobs.setting import Running

        return Running(self.device, self.memory, sys.stderr.isatty())

    def output(self, folder: Path) -> "Output":
        from kinestack.jobs.folder import Output

        return Output(folder, self.overwrite)

    def report(self, summary: "Summary", folder: Path) -> None:
        from kinestack.jobs.folder import REPORT, RESULT

        files = {"result": str(folder / RESULT), "report": str(folder / REPORT)}
        show(summary.facts | files, summary.values | files, summary.notes, self.as_json)


@dataclass(frozen=True)
class Cluster:
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        return {"client": self.scheduler}


@dataclass(frozen=True)
class Selection:
    mask: Mask = "auto"
    classes: Annotated[
        str,
        Option(
            metavar="auto|A,B",
            help="The last components of P1 and P2, as 30,68 or as 0.5Hz,2Hz.",
        ),
    ] = "auto"
    z: Annotated[float, Option(help="Eigenvalues within z·(sd₁ + sd₂) are linked.")] = 2.576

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
    descriptors: Annotated[
        str | None, Option(metavar="NAME,…", help="The maps to compute, such as gd,fujii; or all.")
    ] = None
    wgd_weights: Annotated[
        str | None, Option(metavar="P1,P2,…", help="The weights of wgd's lags; five ones.")
    ] = None
    lasca_window: Annotated[int | None, Option(help="The side of lasca's window; 5.")] = None
    ptd_power: Annotated[float | None, Option(help="The power of ptd's differences; 3.")] = None
    mhi_threshold: Annotated[
        float | None, Option(help="The change in grey levels that mhi counts as motion; 5.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.descriptors is not None:
            given["descriptors"] = [n.strip().lower() for n in self.descriptors.split(",")]
        if self.wgd_weights is not None:
            given["wgd_weights"] = numbers("--wgd-weights", self.wgd_weights, float, "1,1,0.5")
        return given


@dataclass(frozen=True)
class Speckle(Descriptors):
    lasca_frame: Annotated[int | None, Option(help="lasca's frame; the middle one.")] = None
    wavelength_nm: Annotated[float | None, Option(help="The laser's, for the grain size.")] = None
    f_number: Annotated[float | None, Option(help="The lens's, for the grain size.")] = None
    magnification: Annotated[float | None, Option(help="The lens's, for the grain size.")] = None
    saturation_level: Ceiling = None


@dataclass(frozen=True)
class Pixels:
    mask: Mask = "auto"
    saturation_level: Ceiling = None

    def keywords(self) -> dict[str, Any]:
        return {"mask": _mask(self.mask), "saturation_level": self.saturation_level}


@dataclass(frozen=True)
class Pyramid:
    levels: Annotated[int | None, Option(help="Octaves; four, or as many as fit.")] = None
    orientations: Annotated[int, Option(help="Bands in each octave.")] = 4


def number(option: str, text: str, example: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} is {text!r}; give a number, as in {example}") from None


def numbers(option: str, text: str, kind: type, example: str) -> tuple[Any, ...]:
    """The numbers in a list such as ``398,512,512`` or ``398x512x512``."""
    try:
        return tuple(kind(part) for part in re.split("[,x×]", text))
    except ValueError:
        raise InputError(f"{option} is {text!r}; give numbers, as in {example}") from None


def region(option: str, text: str) -> tuple[slice, slice]:
    """The rows and columns in a text such as ``110:366,400:656``."""
    rows, columns = _slices(option, text, "110:366,400:656")
    return rows, columns


def _mask(text: str) -> str | Path | None:
    return {"auto": "auto", "none": None}.get(text, Path(text))


def _slices(option: str, text: str, example: str) -> list[slice]:
    parts = text.replace(" ", "").split(",")
    valid = all(re.fullmatch(r"(-?\d+)?(:(-?\d+)?){1,2}", part) for part in parts)
    if not valid or len(parts) != len(example.split(",")):
        raise InputError(f"{option} is {text!r}; write it as in {example}")
    return [slice(*(int(end) if end else None for end in part.split(":"))) for part in parts]
