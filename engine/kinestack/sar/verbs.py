"""The verbs ``sar segment``, ``merge``, ``texseg``, ``colseg`` and ``classify``."""

from typing import Any, get_args

from kinestack.choices import Preset, RegionStatistic, TextureMeasure
from kinestack.verbs import REQUIRED, Option, Verb, shared
from kinestack.verbs.values import Choice, File, Flag, Number, Positive, Several, Share, Whole

LABELS = "labels.tif"
_KINDS = ("sar.segmentation", "sar.colouring", "sar.classification")
TEXTURES = get_args(TextureMeasure)
STATISTICS = get_args(RegionStatistic)


LOOKS = Option("looks", None, Positive(), "The looks of one pixel; estimated by default.")
CORRELATION = Option(
    "correlation",
    None,
    Number(1, advice="the sum over all lags, which is at least 1"),
    "The speckle's autocorrelation, summed over all lags; estimated by default.",
)
_PFA = Option(
    "pfa", None, Share(), "The false-alarm rate: the chance that equal regions stay apart."
)
ANNEALING = PRESET, MERGING, *_ = shared.under(
    "Annealing",
    Option(
        "preset",
        "default",
        Choice(get_args(Preset)),
        "Sets the defaults of the options below.",
    ),
    Option("merge", True, Flag(), "Merge, or keep the raw regions of one anneal."),
    _PFA,
    Option("region_size", None, Whole(4), "The pixels of each first rectangle."),
    Option("shape", None, Positive(), "Smaller values give smoother boundaries."),
    Option("cooling", None, Share(), "The temperature's factor for each sweep."),
    Option("stopping", None, Share(), "The last temperature; the first is 1."),
    Option("rounds", None, Whole(1), "The rounds of annealing and merging."),
    shared.SEED,
)
MERGE_PFA = Option("pfa", 1e-3, _PFA.kind, _PFA.help)
ABSOLUTE = Option(
    "absolute", None, Positive(form="DB"), "Also join means less than this far apart."
)
MEASURE = Option("measure", TEXTURES[0], Choice(TEXTURES), "The measure of texture.")
BY: Option[RegionStatistic] = Option("by", "mean", Choice(STATISTICS), "The statistic to paint.")
CLASSES = Option(
    "classes", 2, Whole(2, 16), "How many classes to find, if no thresholds are given."
)
THRESHOLDS = Option(
    "thresholds", None, Several(Number()), "The limits between the classes, in dB of intensity."
)

_LABELS = Option(
    "labels", REQUIRED, File(inside=LABELS), "A raster of labels, or the folder of an earlier run."
)
_PIXELS = (
    shared.text(
        "scale",
        "NAME",
        "intensity, amplitude or db, for real pixels; scattering, for complex bands.",
    ),
    Option("nodata", None, Number(finite=False), "A further value for missing pixels."),
    Option("polygons", True, Flag(), "Write the regions' outlines as GeoJSON."),
)


def _verb(name: str, help: str, *options: Option[Any]) -> Verb:
    images = shared.argument(
        "images", "An image; or its dates, as files, a folder or a glob.", many=True
    )
    return Verb(
        f"sar {name}",
        help,
        run=f"kinestack.sar.run:{name}",
        inputs=[images],
        options=(*_PIXELS, *options),
        pages=dict.fromkeys(_KINDS, "kinestack.sar.page"),
        batch=f"sar-{name}",
        study=(),
    )


SEGMENT = _verb(
    "segment",
    "Cut a radar scene into regions of constant backscatter.",
    LOOKS,
    CORRELATION,
    *ANNEALING,
)
MERGE = _verb(
    "merge",
    "Join neighbouring regions that do not differ significantly.",
    *(_LABELS, MERGE_PFA, ABSOLUTE, LOOKS, CORRELATION),
    Option(
        "annealed",
        None,
        Flag(),
        "Whether segment drew the labels; by default their file says.",
        flag="--annealed/--fixed",
    ),
)
TEXSEG = _verb(
    "texseg",
    "Cut a radar scene into regions of constant texture.",
    MEASURE,
    CORRELATION,
    *ANNEALING,
)
COLSEG = _verb(
    "colseg", "Paint regions with their mean, texture, gamma order or contrast.", _LABELS, BY
)
CLASSIFY = _verb(
    "classify",
    "Group a radar scene's regions into a few classes, such as water and land.",
    Option("labels", None, _LABELS.kind, f"{_LABELS.help} By default the scene is segmented."),
    CLASSES,
    THRESHOLDS,
)
