"""The options of commands that follow a recording in regions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinestack.cli.options import region
from kinestack.errors import InputError


@dataclass(frozen=True)
class Parts:
    region: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]R0:R1,C0:C1",
            help="A rectangle of the whole frame that gets a curve; repeat it for more.",
        ),
    ] = None
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="A picture with a value or colour for each region; 0 is none."),
    ] = None

    def keywords(self) -> dict[str, Any]:
        if self.region and self.labels is not None:
            raise InputError("give --region or --labels, not both")
        rectangles = {}
        for number, text in enumerate(self.region or (), 1):
            name, _, spans = text.rpartition("=")
            if (name := name.strip() or str(number)) in rectangles:
                raise InputError(f"two regions are called {name!r}; give each its own name")
            rectangles[name] = region("--region", spans)
        return {"regions": rectangles or self.labels}
