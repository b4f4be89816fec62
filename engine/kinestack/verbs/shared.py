"""The inputs and options that verbs of several subjects share."""

from dataclasses import replace
from typing import Any

from kinestack.manifest import RESULT
from kinestack.verbs.option import REQUIRED, Option
from kinestack.verbs.values import (
    Choice,
    ColourLimits,
    ColourMap,
    Either,
    File,
    Flag,
    Number,
    Positive,
    Rectangle,
    Several,
    Span,
    Value,
    Whole,
)


def under(heading: str, *options: Option[Any]) -> tuple[Option[Any], ...]:
    """Return the options as a group, which the help lists under `heading`."""
    return tuple(replace(option, heading=heading) for option in options)


def argument(name: str, help: str, *, many: bool = False) -> Option[Any]:
    """Return an input of a verb: a path, or with `many` a list of them."""
    return Option(name, REQUIRED, Value(), help, many=many)


def text(name: str, form: str, help: str) -> Option[Any]:
    """Return an option whose text the code behind it checks."""
    return Option(name, None, Value(form=form), help)


def output_file(help: str) -> Option[Any]:
    return Option("out", REQUIRED, File(), help, flag="--out -o")


RECORDING = argument("recording", "A stack or video file, or a folder or glob of numbered images.")
OUT = Option("out", REQUIRED, File(form="OUT/"), "The folder to write into.", flag="--out -o")
SEED = Option(
    "seed",
    0,
    Whole(0),
    "The same seed gives the same result.",
)
SHAPE = Option(
    "shape",
    (398, 512, 512),
    Several(Whole(1), 3, form="T,H,W", advice="three sizes, as in 398,512,512"),
    "The size of the simulated stack.",
)
MODEL = Option(
    "model",
    None,
    File(inside=RESULT),
    "Apply the model of an earlier run: its folder, or its result.h5.",
)
LEVELS = Option("levels", None, Whole(1), "The pyramid's octaves; by default 4, or as many as fit.")
ORIENTATIONS = Option("orientations", 4, Whole(2, 16), "Oriented bands in each octave.")
SATURATION_LEVEL = Option(
    "saturation_level", None, Positive(), "The value at which the sensor clips; found by default."
)

READING = FPS, FRAMES, ROI, CHANNEL, DATASET, *_ = under(
    "Reading",
    Option(
        "fps",
        None,
        Either(
            (Positive(unit="Hz"), Choice(("file",))),
            form="RATE|file",
            advice="a positive number of frames a second, as 500, or file",
        ),
        "Frames a second as captured; or file, for a video's own.",
    ),
    Option("frames", None, Span(), "The frames or slices to use, from 0."),
    Option("roi", None, Rectangle(), "The rows and columns to use, from 0."),
    text(
        "channel",
        "red|green|blue|N",
        "One channel, or its index from 0; by default luma, or for speckle the laser's.",
    ),
    text("dataset", "NAME", "The array to read, in a file with several."),
    text("axes", "ORDER", "The stored order of the axes, such as HWT, if not THW."),
    Option(
        "raw_shape",
        None,
        Several(Whole(), form="[T,]H,W", advice="sizes, as in 398,512,512"),
        "The shape of a raw binary file.",
    ),
    text("raw_type", "TYPE", "Its type, as uint16, or >u2 for big-endian."),
    Option("raw_offset", None, Whole(0, form="BYTES"), "The length of its header."),
    Option("times", None, Choice(("even",)), "Ignore the file's timestamps and gaps."),
)
OF_OPEN = {"shape": "raw_shape", "dtype": "raw_type", "offset": "raw_offset"}
"""The options that `kinestack.open` calls by other names."""

SCREEN = Option(
    "screen",
    True,
    Flag(),
    "Leave out or repair bad pixels and bad frames, or take the recording as it is.",
    heading="Corrections",
)
CORRECTIONS = under(
    "Corrections",
    Option(
        "black_level",
        None,
        Number(form="LEVEL"),
        "The camera's black level, to subtract; by default that in the file's header.",
    ),
    Option("dark", None, File(), "A picture or recording taken without light."),
    Option("flat", None, File(), "A picture or recording of even light."),
    Option(
        "static",
        None,
        Rectangle(),
        "Remove camera shake, as measured in this unchanging part of the whole frame.",
    ),
)

FIGURES = PIXEL_SIZE, *STYLE = under(
    "Figures",
    Option(
        "pixel_size",
        None,
        Number(
            1e-6,
            1e9,
            unit="um",
            form="LENGTH",
            advice="a positive length on the sample, as in 12.5um or 0.04mm",
        ),
        "A pixel's size on the sample, as 12.5um, for scale bars.",
    ),
    Option(
        "colour_limits",
        None,
        ColourLimits(),
        "One scale for each row of maps, or fixed ones, as gd=0:9e5,P3.avd=0:12.",
    ),
    Option(
        "colour_map",
        None,
        ColourMap(),
        "One of Matplotlib's, as magma, gray or jet, in place of viridis.",
    ),
    Option("vector", None, Choice(("svg", "pdf")), "Save each figure in this format too."),
    Option("tiff", False, Flag(), "Save the maps as float TIFF for ImageJ too."),
)

RUNNING = DEVICE, MEMORY, OVERWRITE = under(
    "Running",
    Option(
        "device",
        "auto",
        Value(form="auto|cpu|cuda[:N]"),
        "Where to compute; auto takes a usable GPU.",
    ),
    text("memory", "SIZE", "A budget for working memory, such as 2GB."),
    Option("overwrite", False, Flag(), "Replace what an earlier run wrote."),
)
REPORT, JSON, SCHEDULER = under(
    "Running",
    Option("report", True, Flag(), "Draw the report now, or leave it to kinestack report."),
    Option("json", False, Flag(), "Print the summary as JSON."),
    text("scheduler", "ADDRESS", "Run on the workers of this Dask scheduler."),
)
