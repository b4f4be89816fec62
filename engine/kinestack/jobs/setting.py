"""What all jobs are given besides their own options, and what they give back."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kinestack import io, style
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress
from kinestack.io.formats.folder import open_picture
from kinestack.io.formats.images import SUFFIXES, is_picture
from kinestack.io.options import Options
from kinestack.jobs.folder import RESULT
from kinestack.pca.pixels import Mask
from kinestack.results import Result

if TYPE_CHECKING:
    from kinestack.report import Page


class Reading(Options):
    """The options of `kinestack.open`, applied to each input of a job."""

    def open(self, path: str | Path, *, single: bool = False) -> io.Stack:
        """With `single`, one picture is a recording too."""
        if single and Path(path).suffix.lower() in SUFFIXES and is_picture(path):
            return open_picture(path, self)
        return io.open(path, **{item.name: getattr(self, item.name) for item in fields(Options)})

    @property
    def files(self) -> list[Path]:
        """What is read besides the recording, which a job must count among its inputs."""
        return []

    def mask(self, choice: str | Path | None, stack: io.Stack) -> Mask:
        """``"auto"``, None, or the picture at a path. One of the whole frame is cut to the roi."""
        if not isinstance(choice, Path):
            return choice
        picture = io.read_image(choice)
        if self.roi is not None and picture.shape == stack.frame_shape:
            picture = picture[self.roi]
        if not picture.any():
            raise InputError(f"the mask {choice} is all black; paint the pixels to use white")
        # Lossy files and soft brushes leave faint values where the user saw black.
        is_drawn = choice.suffix.lower() != ".npy" and picture.dtype.kind == "u"
        return picture > picture.max() // 2 if is_drawn else picture


def mask_file(choice: str | Path | None) -> dict[str, str]:
    """The parameter by which a result records the file of its mask, if there is one."""
    return {"mask": str(choice)} if isinstance(choice, Path) else {}


@dataclass(frozen=True)
class Running:
    """The options that every method takes."""

    device: str = "auto"
    memory: Memory = None
    progress: Progress = None

    @property
    def keywords(self) -> dict[str, Any]:
        return vars(self)


@dataclass(frozen=True)
class Summary:
    """What a job found, in short."""

    facts: dict[str, str]
    """For people."""
    values: dict[str, Any]
    """For programs; `json` can write it."""
    notes: tuple[str, ...] = ()


def origin(result: Result) -> dict[str, Any]:
    """The values that head every summary."""
    return {"source": result.source, "device": result.device}


def write_page(page: "Page", folder: Path, values: dict[str, Any]) -> Summary:
    """Save a page with its result, and sum them up."""
    if recorded := style.current().recorded:
        result = replace(page.result, parameters=page.result.parameters | recorded)
        page = replace(page, result=result)
    page.result.save(folder / RESULT)
    page.write(folder)
    return Summary(page.facts, origin(page.result) | values, tuple(page.notes))
