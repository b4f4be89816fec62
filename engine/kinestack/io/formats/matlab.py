"""Stacks and signals in MATLAB's MAT-files."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import (
    ArrayReader,
    choose_picture,
    given_order,
    refuse_photo,
    require_frames,
)
from kinestack.io.formats.matlab_v5 import Variable
from kinestack.io.formats.matlab_variables import reading_mat, variables
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, listing, single_image, truncated, undecided
from kinestack.io.timing import Rate, positive

# In lower case and without underscores.
_RATE_NAMES = ("fps", "framerate", "samplingrate", "samplerate", "fs")


class _MatlabReader(ArrayReader):
    def __init__(self, path: Path, options: Options) -> None:
        with reading_mat(path), ExitStack() as on_failure:
            found, cut = variables(path, on_failure)
            if cut and not any(len(variable.shape) > 2 for variable in found.values()):
                raise truncated(path, 0)
            name = _choose(found, options.dataset, "stack", lambda shape: len(shape) > 2, path)
            order = _order(found[name].shape, options.axes, f"{path}:{name}")
            array = found[name].load()
            if hasattr(array, "share_present"):
                require_frames(array, order, path)
            super().__init__(array, order, options.channel, f"{path}:{name}")
            if cut:
                raise truncated(path, self.shape[0], self.shape[0])
            self.rate, notes = _rate(found, name)
            self.notes += tuple(notes)
            self._files = on_failure.pop_all()

    def close(self) -> None:
        self._files.close()


def open_reader(path: Path, options: Options) -> Reader:
    """Open the chosen variable of a MAT-file, or its only stack."""
    return _MatlabReader(path, options)


def read_picture(path: Path, wanted: str | None) -> Array | None:
    """Return the chosen variable or the only picture, or None if that or the file has frames."""
    with reading_mat(path), ExitStack() as files:
        found, _ = variables(path, files)
        shapes = {name: variable.shape for name, variable in found.items()}
        name = choose_picture(shapes, wanted, path)
        return None if name is None else np.ascontiguousarray(_whole(found[name]))


def load_signal(path: Path, wanted: str | None) -> tuple[Array, float | None]:
    """Return the chosen variable of a MAT-file, or its only vector or matrix, and its rate."""
    with reading_mat(path), ExitStack() as files:
        found, cut = variables(path, files)
        if cut:
            raise InputError(f"{path} is truncated; copy or save it again")
        name = _choose(found, wanted, "signal", lambda shape: len(shape) == 2, path)
        rate, _ = _rate(found, name)
        return _whole(found[name]), rate.fps if rate else None


def _choose(
    found: dict[str, Variable],
    wanted: str | None,
    noun: str,
    fits: Callable[[tuple[int, ...]], bool],
    path: Path,
) -> str:
    """Return the name of the variable to read. A field may be named without its struct."""
    if wanted is not None and wanted in found:
        return wanted
    sizes = {name: f"{name} {variable.shape}" for name, variable in found.items()}
    candidates = [
        name for name, (shape, _) in found.items() if fits(shape) and math.prod(shape) > 1
    ]
    if not candidates:
        held = listing(list(sizes.values())) or "no numeric array outside cells and struct arrays"
        raise InputError(
            f"{path} has no {noun} (it holds {held}); save the {noun} as one numeric array"
        )
    matches = [name for name in candidates if wanted is None or name.endswith(f".{wanted}")]
    if len(matches) == 1:
        return matches[0]
    cause = f"several {noun}s" if matches else f"no numeric variable {wanted!r}"
    raise undecided(path, cause, [sizes[name] for name in matches or candidates])


def _order(shape: tuple[int, ...], axes: str | None, source: str) -> str:
    if len(shape) == 2:
        raise single_image(source)
    if axes is not None:
        return given_order(axes, shape, source)
    if len(shape) == 3:
        refuse_photo(shape, source)
        return "HWT"
    if len(shape) == 4 and shape[2] in (1, 3):
        return "HWST"  # As MATLAB's VideoReader and image functions give movies.
    raise InputError(
        f"{source} has the size {shape}, but a MATLAB stack is H×W×T or H×W×3×T; "
        'save such an array, or name a channel axis as in axes="HWCT" and choose a channel'
    )


def _whole(variable: Variable) -> Any:
    return variable.load()[(slice(None),) * len(variable.shape)]


def _rate(found: dict[str, Variable], name: str) -> tuple[Rate | None, list[str]]:
    """Take the rate from a number beside the variable, or in the nearest struct around it."""
    scope = name
    while scope:
        scope = scope.rpartition(".")[0]
        rates = {}
        for other, variable in found.items():
            parent, _, field = other.rpartition(".")
            is_rate = field.lower().replace("_", "") in _RATE_NAMES
            if is_rate and parent == scope and variable.shape == (1, 1):
                rates[other] = positive(_whole(variable))
        if rates:
            first, fps = next(iter(rates.items()))
            if fps and len(set(rates.values())) == 1:
                return Rate(fps, f"MATLAB variable {first}"), []
            return None, [f"{listing(list(rates))}: no single positive rate, so none was taken."]
    return None, []
