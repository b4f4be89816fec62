"""Reading the whole frames of a file that ends early, which the user must ask for."""

from pathlib import Path

from kinestack.errors import InputError
from kinestack.io.reader import truncated


def salvage(whole: int) -> str:
    """Return the end of a message that says how to read the `whole` first frames."""
    return f", or read those with frames=slice(0, {whole}) (--frames :{whole})" if whole else ""


def is_within(frames: slice | None, whole: int) -> bool:
    """Return whether `frames` are among the `whole` first, however many should follow these."""
    return frames is not None and (frames.start or 0) >= 0 and 0 < (frames.stop or 0) <= whole


def require_within(frames: slice | None, path: Path, whole: int, total: int | None) -> None:
    """Refuse a truncated file, unless only whole frames of it are selected."""
    if not is_within(frames, whole):
        raise InputError(f"{truncated(path, whole, total)}{salvage(whole)}")
