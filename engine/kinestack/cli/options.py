"""The options that commands share, each defined once. A command takes a group as one parameter."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from typer import Argument, Option

from kinestack.cli import parsing
from kinestack.cli.printing import show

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
Device = Annotated[
    str, Option(metavar="auto|cpu|cuda[:N]", help="Where to compute; auto takes a usable GPU.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Frames = Annotated[
    str | None, Option(metavar="START:STOP[:STEP]", help="The frames or slices to use, from 0.")
]
Roi = Annotated[
    str | None, Option(metavar="R0:R1,C0:C1", help="The rows and columns to use, from 0.")
]
Dataset = Annotated[
    str | None, Option(metavar="NAME", help="The array to read, in a file with several.")
]
SavedModel = Annotated[
    Path | None,
    Option(metavar="PATH", help="Apply the model of an earlier run: its folder, or its result.h5."),
]
AsJson = Annotated[bool, Option("--json", help="Print the summary as JSON.")]


@dataclass(frozen=True)
class Input:
    heading: ClassVar = "Reading"

    fps: Annotated[
        str | None,
        Option(
            metavar="RATE|file", help="Frames a second as captured; or file, for a video's own."
        ),
    ] = None
    frames: Frames = None
    roi: Roi = None
    channel: Annotated[
        str | None,
        Option(
            metavar="red|green|blue|N", help="One channel, or its index from 0; luma by default."
        ),
    ] = None
    dataset: Dataset = None
    axes: Annotated[
        str | None,
        Option(metavar="ORDER", help="The stored order of the axes, such as HWT, if not THW."),
    ] = None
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

        frames = None if self.frames is None else parsing.span("--frames", self.frames)
        roi = None if self.roi is None else parsing.region("--roi", self.roi)
        shape = self.raw_shape and parsing.numbers(
            "--raw-shape", self.raw_shape, int, "398,512,512"
        )
        raw = shape, self.raw_type, self.raw_offset
        fps = None if self.fps in (None, "file") else parsing.number("--fps", str(self.fps), "500")
        return Reading.checked(fps, frames, roi, self.channel, self.dataset, self.axes, *raw)


@dataclass(frozen=True)
class Run:
    heading: ClassVar = "Running"

    device: Device = "auto"
    memory: Budget = None
    overwrite: Overwrite = False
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
    heading: ClassVar = Run.heading

    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        return {"client": self.scheduler}


@dataclass(frozen=True)
class Pyramid:
    levels: Annotated[
        int | None, Option(help="The pyramid's octaves; by default 4, or as many as fit.")
    ] = None
    orientations: Annotated[int, Option(help="Oriented bands in each octave.")] = 4
