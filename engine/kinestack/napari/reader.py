"""Recordings and results, opened for napari."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import h5py

from kinestack.io.opening import locate, open_with
from kinestack.io.options import Options
from kinestack.io.wrapping import open_pictures
from kinestack.manifest import RESULT
from kinestack.napari import layers
from kinestack.napari.layers import Layer
from kinestack.results import load


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[Layer]]:
    """Return `read`. The manifest has chosen by the name, and `read` says why a file fails."""
    return read


def read(path: str | list[str], options: Options = Options()) -> list[Layer]:  # noqa: B008 (frozen)
    """Return the layers of a result, or one that reads a recording's frames as they are shown.

    A list names the files of one recording, and a run's folder stands for its result.
    """
    if isinstance(path, list):
        if len(path) == 1:
            return read(path[0], options)
        return [layers.of_recording(open_with(path, options), list(map(locate, path)))]
    place = locate(path)
    saved = place / RESULT if place.is_dir() else place
    if _is_result(saved):
        name = saved.parent.name if saved.name == RESULT else saved.stem
        return layers.of_result(layers.Shown(load(saved), name, is_saved=True))
    return [layers.of_recording(open_pictures(place, options), place)]


def _is_result(path: Path) -> bool:
    with suppress(OSError), h5py.File(path, "r") as file:
        return "kinestack_format" in file.attrs
    return False
