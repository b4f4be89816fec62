"""The options that the verbs of dynamic speckle share."""

from collections.abc import Mapping
from typing import Any, cast, get_args

from kinestack.choices import Descriptor, FieldModel
from kinestack.errors import InputError
from kinestack.manifest import RESULT
from kinestack.verbs import Option, shared
from kinestack.verbs.values import Choice, File, Number, Positive, Rectangles, Several, Whole
from kinestack_kernels.descriptor_names import EXTRA_MAPS, MAPS

DESCRIPTORS = cast("tuple[Descriptor, ...]", MAPS)
"""The classic descriptors that are computed by default."""
EXTRA_DESCRIPTORS = cast("tuple[Descriptor, ...]", EXTRA_MAPS)
"""Those that are computed on request."""
DECORRELATION: Descriptor = "decorrelation"
"""The descriptor that is free of noise, which leads the analyses."""
ALL_DESCRIPTORS = (DECORRELATION, *DESCRIPTORS, *EXTRA_DESCRIPTORS)

TAKEN = (*shared.CORRECTIONS, *shared.READING)
MASK = Option(
    "mask",
    "auto",
    File({"auto": "auto", "none": None}),
    "Leave out unlit areas (auto), nothing (none), or what is black in a picture.",
)
SATURATION_LEVEL, SCREEN = shared.SATURATION_LEVEL, shared.SCREEN
GAIN = Option(
    "gain", None, Positive(), "Electrons for each grey level, to refine the estimate of noise."
)
MODEL: Option[FieldModel] = Option(
    "model",
    "exponential",
    Choice(get_args(FieldModel)),
    "How the light's field decorrelates.",
)
REGIONS = (
    Option(
        "regions",
        None,
        Rectangles(),
        "A rectangle of the whole frame to measure in; repeat it for more.",
        flag="--region",
        many=True,
    ),
    Option(
        "labels",
        None,
        File(inside=RESULT),
        "Regions from a picture (0 is none), Fiji's .roi or RoiSet.zip, or the output of segment.",
    ),
)

NAMES = Option(
    "descriptors",
    (DECORRELATION, *DESCRIPTORS),
    Several(Choice((*ALL_DESCRIPTORS, "all")), may_be_empty=True),
    "The maps to compute; or all.",
    heading="Maps",
)
WGD_WEIGHTS = Option(
    "wgd_weights",
    (1.0,) * 5,
    Several(
        Number(-1e12, 1e12), form="W1,W2,…", advice="a moderate number for each lag, as in 1,1,0.5"
    ),
    "The weights of wgd's lags.",
)
LASCA_FRAME = Option("lasca_frame", None, Whole(), "lasca's frame; the middle one by default.")
LASCA_WINDOW = Option("lasca_window", 5, Whole(3, 99, odd=True), "The side of lasca's window.")
PTD_POWER = Option("ptd_power", 3.0, Positive(most=8), "The power of ptd's differences.")
MHI_THRESHOLD = Option(
    "mhi_threshold", 5.0, Number(0), "The change in grey levels that mhi counts as motion."
)
OF_DESCRIPTORS = shared.under(
    "Maps", WGD_WEIGHTS, LASCA_FRAME, LASCA_WINDOW, PTD_POWER, MHI_THRESHOLD, GAIN
)

OPTICS = shared.under(
    "Optics, for the grain size",
    Option(
        "wavelength_nm",
        None,
        Number(10, 1e6, unit="nm", advice="nanometres, such as 632.8"),
        "The laser's wavelength.",
    ),
    Option("f_number", None, Positive(), "The lens's f-number."),
    Option("magnification", None, Positive(), "The lens's magnification."),
)


def check_regions(values: Mapping[str, Any]) -> None:
    if values["regions"] is not None and values["labels"] is not None:
        raise InputError("give --region or --labels, not both")
