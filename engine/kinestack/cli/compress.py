"""``kinestack tensor compress``, which a batch can run too."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from kinestack.cli.options import Folder, Input, Run
from kinestack.cli.parsing import numbers
from kinestack.errors import InputError

Method = Literal["hosvd", "hooi", "dct"]
Ranks = Annotated[
    str | None,
    Option(metavar="R1,R2,R3", help="The size of a core along slices, rows and columns; or one."),
]


def ranks_in(text: str | None) -> Any:
    """The ranks that ``--ranks`` gives, or None."""
    found = None if text is None else numbers("--ranks", text, int, "32,64,64")
    return found[0] if found is not None and len(found) == 1 else found


def command(
    *,
    volume: Annotated[str, Argument(help="A volume or stack file, or a folder of slices.")],
    out: Folder,
    ranks: Ranks = None,
    error: Annotated[
        float | None, Option(help="The relative error to stay within; 0.01 without --ranks.")
    ] = None,
    method: Annotated[
        Method, Option(help="Truncated SVDs, their iteration, or cosines.")
    ] = "hosvd",
    read: Input,
    run: Run,
) -> None:
    """Compress a volume to a core and three factors, in result.h5."""
    from kinestack.jobs.compression import compress

    if ranks is not None and error is not None:
        raise InputError("--ranks and --error exclude each other; give one of them")
    options = {"ranks": ranks_in(ranks), "error": error, "method": method}
    run.report(compress(volume, run.output(out), read.reading(), run.running(), **options), out)
