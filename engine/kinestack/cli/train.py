"""``kinestack train``: microphone and extension."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kinestack.cli.commands import group, register
from kinestack.cli.options import Folder, Run, Seed


@dataclass(frozen=True)
class Course:
    steps: Annotated[
        int | None,
        Option(help="Batches to learn from; 1500 for a microphone, or else as the speech needs."),
    ] = None
    width: Annotated[
        int | None, Option(help="The size of each layer; 16 for a microphone, or else 48.")
    ] = None
    seed: Seed = 0
    resume: Annotated[
        bool, Option("--resume", help="Go on from the checkpoint in the folder, if there is one.")
    ] = False

    def keywords(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def microphone(*, out: Folder, course: Course, run: Run) -> None:
    """Train the network microphone on simulated textures."""
    from kinestack.jobs.learning import train_microphone

    run.report(train_microphone(run.output(out), run.running(), **course.keywords()), out)


def extension(
    *,
    speech: Annotated[list[Path], Argument(help="Folders of ordinary speech, or sound files.")],
    out: Folder,
    fps: Annotated[
        float, Option(metavar="RATE", help="The frame rate of the videos that it is for.")
    ] = 960,
    hold_out: Annotated[
        str | None,
        Option(metavar="PATTERN", help="The files or folders to test on, as in '*_anna_*'."),
    ] = None,
    rate: Annotated[
        int | None,
        Option(metavar="8000|16000", help="Samples a second; by default as the speech allows."),
    ] = None,
    course: Course,
    run: Run,
) -> None:
    """Train a network to guess the speech above half the frame rate."""
    from kinestack.jobs.learning import train_extension

    options = course.keywords() | {"fps": fps, "hold_out": hold_out, "rate": rate}
    run.report(train_extension(speech, run.output(out), run.running(), **options), out)


app = group("Train the networks that kinestack sound can apply.")
for _command in (microphone, extension):
    register(app, _command.__name__, _command)
