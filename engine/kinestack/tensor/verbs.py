"""The verbs ``tensor compress``, ``expand``, ``classify`` and ``search``."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from kinestack.choices import Intensity, Orientation, Score, TuckerMethod, VolumeClassifier
from kinestack.classification.options import GROUP
from kinestack.errors import InputError
from kinestack.verbs import REQUIRED, Option, Verb, changed, shared
from kinestack.verbs.values import Choice, Either, File, Flag, Number, Positive, Several, Whole

METHODS = get_args(TuckerMethod)
CLASSIFIERS = get_args(VolumeClassifier)[1:]
DEFAULT_ERROR = 0.01
ENERGY = Positive(most=1, advice="a share between 0 and 1, such as 0.9")
INDEX = "index.h5"
_SET = "folder of volumes, a table of paths, or a file with a four-way array."


class _Rank(Whole):
    """A rank, or None for all of an axis."""

    def check(self, value: Any) -> Any:
        return None if value is None else super().check(value)


METHOD: Option[TuckerMethod] = Option(
    "method", "hosvd", Choice(METHODS), "Truncated SVDs, their iteration, or cosines."
)
RANKS = Option(
    "ranks",
    None,
    Either(
        (Whole(1), Several(_Rank(1), 3)),
        form="R1,R2,R3",
        advice="one whole number from 1, or three, as in 32,64,64",
    ),
    "The size of a core along slices, rows and columns; or one.",
)
ERROR = Option(
    "error",
    None,
    Number(
        1e-6,
        1,
        advice="a share from 1e-6 to 1, or the volume's shape as ranks to keep everything",
    ),
    "The largest error, as a share of the norm; by default 1 to 4% of the variation.",
)
CLASSIFIER: Option[VolumeClassifier] = Option(
    "classifier",
    "auto",
    Choice(("auto", *CLASSIFIERS)),
    "auto compares the first three; mutual classifies sets.",
)
ANY_METHOD: Option[Literal["auto"]] = Option(
    "method", "auto", Choice(("auto", *METHODS)), "auto compares hosvd and dct."
)
SELECT: Option[Score] = Option(
    "select", "accuracy", Choice(get_args(Score)), "The validation rate to choose by."
)
SET_SIZE = Option("set_size", 3, Whole(1), "Volumes in each of mutual's sets, without groups.")
OF_CLASSIFYING: tuple[Option[Any], ...] = CLASSIFIER, ANY_METHOD, SELECT, SET_SIZE
PREDICT = Option("predict", None, File(form="PATH"), "A volume or a set to classify too.")
NEIGHBOURS = Option("k", 5, Whole(1), "How many neighbours to find.", flag="-k")
INTENSITY: Option[Intensity] = Option(
    "intensity",
    "auto",
    Choice(get_args(Intensity)),
    "auto standardises volumes that are each a file, but for CT; keep suits calibrated values.",
)
ORIENTATION: Option[Orientation] = Option(
    "orientation",
    "auto",
    Choice(get_args(Orientation)),
    "auto turns each file to the set's commonest orientation.",
)
OF_SETS = (
    RANKS,
    INTENSITY,
    ORIENTATION,
    Option("shape", None, shared.SHAPE.kind, "Stretch every volume to this size."),
    shared.DATASET,
    shared.text("labels", "NAME", "The array of labels, in a file with several."),
)


def _check(values: Mapping[str, Any]) -> None:
    if values["ranks"] is not None and values["error"] is not None:
        raise InputError("--ranks and --error exclude each other; give one of them")


def _check_model(values: Mapping[str, Any]) -> None:
    of_training = (PREDICT, *OF_CLASSIFYING, GROUP, *OF_SETS)
    given = set(changed(of_training, values)) - {"dataset"}
    if values["model"] and given:
        raise InputError(f"--{min(given).replace('_', '-')} is for training; drop it or --model")


COMPRESS = Verb(
    "tensor compress",
    "Compress a volume to a core and three factors, in result.h5.",
    run="kinestack.tensor.compress.run:compress",
    inputs=[shared.argument("volume", "A volume or stack file, or a folder of slices.")],
    options=(RANKS, ERROR, METHOD),
    pages={"tensor.Tucker": "kinestack.tensor.compress.page"},
    check=_check,
    batch="compress",
    study=(),
)
EXPAND = Verb(
    "tensor expand",
    "Write the volume that a compressed file stands for, or some of its slices.",
    run="kinestack.tensor.compress.run:expand",
    inputs=[shared.argument("compressed", "What compress wrote: its folder, or result.h5.")],
    options=(
        shared.output_file("A name in .nii, .nii.gz, .h5, .tif, .npy, .zarr."),
        Option("floats", False, Flag(), "Do not round to the volume's type.", flag="--float"),
    ),
    takes=(shared.FRAMES, shared.ROI, *shared.RUNNING),
)
CLASSIFY = Verb(
    "tensor classify",
    "Choose, score and save a classifier of labelled volumes, or apply a saved one.",
    run="kinestack.tensor.classify.run:classify",
    inputs=[shared.argument("volumes", f"A {_SET}")],
    options=(
        shared.MODEL,
        PREDICT,
        *OF_CLASSIFYING,
        GROUP,
        *OF_SETS,
    ),
    takes=(),
    pages={
        "tensor.Recognition": "kinestack.tensor.classify.page",
        "tensor.Prediction": "kinestack.tensor.classify.prediction_page",
    },
    check=_check_model,
)
SEARCH = Verb(
    "tensor search",
    "Find the nearest volumes in a set, and save its index.h5 for later searches.",
    run="kinestack.tensor.search.run:search",
    inputs=[shared.argument("query", "A volume, or a set of them.")],
    options=(
        Option(
            "within",
            REQUIRED,
            File(inside=INDEX, form="SET|INDEX"),
            f"An earlier index.h5. Or a {_SET}",
            flag="--in",
        ),
        *(NEIGHBOURS, METHOD, *OF_SETS),
    ),
    takes=(),
    pages={"tensor.Neighbours": "kinestack.tensor.search.page"},
)
