"""``kinestack fabric``."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from kinestack.cli.options import Folder, Input, Run, SavedModel
from kinestack.errors import InputError


def command(
    *,
    inputs: Annotated[
        list[str], Argument(help="A table of clips to train on; or, with --model, new clips.")
    ],
    out: Folder,
    model: SavedModel = None,
    name: Annotated[
        str,
        Option(
            "--property", metavar="NAME", help="The table's column to learn, such as area_weight."
        ),
    ] = "stiffness",
    method: Annotated[
        Literal["pls", "pcr"], Option(help="Partial least squares, or principal components.")
    ] = "pls",
    components: Annotated[
        int | None, Option(help="The model's components; by default the best number.")
    ] = None,
    read: Input,
    run: Run,
) -> None:
    """Learn a fabric's stiffness or area weight from its motion, or predict it."""
    from kinestack.jobs import fabric

    options: dict[str, Any] = {"output": run.output(out), "reading": read.reading()}
    options |= {"running": run.running(), **read.rate}
    if model is not None:
        if (name, method, components) != ("stiffness", "pls", None):
            raise InputError("a model fixes --property, --method and --components; leave them out")
        summary = fabric.predict(inputs, model, **options)
    elif len(inputs) == 1:
        summary = fabric.train(
            inputs[0], name=name, method=method, components=components, **options
        )
    else:
        raise InputError("give one table to train on, or clips and a --model to apply to them")
    run.report(summary, out)
