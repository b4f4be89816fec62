"""``kinestack texture``."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from kinestack.cli import parsing
from kinestack.cli.flow import METHODS
from kinestack.cli.options import Folder, Input, Run, SavedModel
from kinestack.errors import InputError


def command(
    *,
    clips: Annotated[
        list[Path],
        Argument(
            help="A folder with a folder for each class, or a table with the columns file, label "
            "and perhaps group. With --model: the clips to classify, or folders of them."
        ),
    ],
    out: Folder,
    model: SavedModel = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME,…", help=f"{METHODS}; dis by default. Several are compared."),
    ] = None,
    confidence: Annotated[
        str | None,
        Option(
            metavar="NAME,…",
            help="What weights the features: none (the default), eigenvalue or residual. "
            "Several are compared.",
        ),
    ] = None,
    blocks: Annotated[
        str | None,
        Option(metavar="SIZE,…", help=f"For the features: {parsing.BLOCKS}. Several are compared."),
    ] = None,
    features: Annotated[
        str | None, Option(metavar="NAME,…", help="The features to use; all by default.")
    ] = None,
    leave_out: Annotated[
        Literal["group", "block"] | None,
        Option(
            help="What the evaluation leaves out: each clip or named group (the default), "
            "or each block, which flatters."
        ),
    ] = None,
    read: Input,
    run: Run,
) -> None:
    """Recognise clips by their motion: evaluate and save a model, or apply one."""
    from kinestack.flow import FEATURES
    from kinestack.jobs.texture import learn, recognise
    from kinestack.texture.training import variants

    setting = run.output(out), read.reading(), run.running()
    sizes = [parsing.blocks(text) for text in parsing.names(blocks or "whole")]
    if model is not None:
        if method or confidence or features or leave_out or len(sizes) > 1:
            raise InputError("a model fixes how clips are described; give at most one --blocks")
        summary = recognise(clips, model, *setting, sizes[0] if blocks else None)
    elif len(clips) > 1:
        raise InputError("give one folder or table of labelled clips, or classify with --model")
    else:
        weights = [None if name == "none" else name for name in parsing.names(confidence or "none")]
        ways = variants(parsing.names(method or "dis"), weights, sizes)
        names = parsing.names(features) if features else FEATURES
        summary = learn(clips[0], *setting, ways, names, leave_out or "group")
    run.report(summary, out)
