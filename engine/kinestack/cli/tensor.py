"""``kinestack tensor``: compress, expand, classify and search."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from kinestack.cli import compress
from kinestack.cli.commands import group, register
from kinestack.cli.compress import Method, Ranks, ranks_in
from kinestack.cli.options import Dataset, Folder, Frames, Input, Roi, Run
from kinestack.cli.parsing import numbers
from kinestack.cli.printing import show

_SET = "A folder of volumes, a table of paths, or a file with a four-way array."


@dataclass(frozen=True)
class SetOptions:
    ranks: Ranks = None
    shape: Annotated[
        str | None, Option(metavar="T,H,W", help="Stretch every volume to this size.")
    ] = None
    dataset: Dataset = None
    labels: Annotated[
        str | None, Option(metavar="NAME", help="The array of labels, in a file with several.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        shape = None if self.shape is None else numbers("--shape", self.shape, int, "32,48,32")
        return vars(self) | {"ranks": ranks_in(self.ranks), "shape": shape}


def expand(
    *,
    compressed: Annotated[Path, Argument(help="What compress wrote: its folder, or result.h5.")],
    out: Annotated[
        Path,
        Option(
            "--out", "-o", metavar="FILE", help="A name in .nii, .nii.gz, .h5, .tif, .npy, .zarr."
        ),
    ],
    frames: Frames = None,
    roi: Roi = None,
    floats: Annotated[bool, Option("--float", help="Do not round to the volume's type.")] = False,
    run: Run,
) -> None:
    """Write the volume that a compressed file stands for, or some of its slices."""
    from kinestack.jobs import compression

    part = Input(frames=frames, roi=roi).reading()
    found = compression.expand(compressed, out, part, run.running(), floats, run.overwrite)
    show(found.facts, found.values, found.notes, run.as_json)


def classify(
    *,
    volumes: Annotated[str, Argument(help=_SET)],
    out: Folder,
    predict: Annotated[
        str | None, Option(metavar="PATH", help="A volume or a set to classify too.")
    ] = None,
    classifier: Annotated[
        Literal["auto", "subspace", "svm", "nearest", "mutual"],
        Option(help="auto compares the first three; mutual classifies sets."),
    ] = "auto",
    method: Annotated[
        Literal["auto", "hosvd", "hooi", "dct"], Option(help="auto compares hosvd and dct.")
    ] = "auto",
    select: Annotated[
        Literal["accuracy", "balanced"], Option(help="The validation rate to choose by.")
    ] = "accuracy",
    set_size: Annotated[int, Option(help="Volumes in each of mutual's sets, without groups.")] = 3,
    options: SetOptions,
    run: Run,
) -> None:
    """Choose a classifier of labelled volumes on validation data, and score it on test data."""
    from kinestack.jobs import recognition

    chosen = options.keywords()
    chosen.update(classifier=classifier, method=method, select=select, set_size=set_size)
    found = recognition.classify(volumes, predict, run.output(out), run.running(), **chosen)
    run.report(found, out)


def search(
    *,
    query: Annotated[str, Argument(help="A volume, or a set of them.")],
    within: Annotated[
        str, Option("--in", metavar="SET|INDEX", help=f"An earlier index.h5. Or: {_SET.lower()}")
    ],
    out: Folder,
    k: Annotated[int, Option("-k", help="How many neighbours to find.")] = 5,
    method: Annotated[
        Method | None, Option(help="The factors of a new index; hosvd by default.")
    ] = None,
    options: SetOptions,
    run: Run,
) -> None:
    """Find the nearest volumes in a set, and save its index.h5 for later searches."""
    from kinestack.jobs import recognition

    where = run.output(out), run.running()
    run.report(
        recognition.search(query, within, *where, k, method=method, **options.keywords()), out
    )


app = group("Tensor PCA of volumes: compress, classify and search.")
register(app, "compress", compress.command)
for _command in (expand, classify, search):
    register(app, _command.__name__, _command)
