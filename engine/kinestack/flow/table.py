"""Vectors on a grid, with their validity and vorticity, as is usual for particle images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import DeviceName, FlowMethod
from kinestack.errors import InputError, positive, warn_of_recording
from kinestack.execution import Context, Memory, Progress, StackLike, running
from kinestack.files import atomic
from kinestack.flow import fitting, methods
from kinestack.flow.cells import Cells, lattice
from kinestack.flow.pairs import Pairs, screened_pairs
from kinestack.flow.planes import Planes
from kinestack.flow.products import CellMotion
from kinestack.flow.streaming import open_frames, stream
from kinestack.flow.verbs import GRID, METHOD, PAIRS, SMOOTHNESS
from kinestack.results import Result

_LARGEST_VARIANCE = 0.5**2
"""A vector whose own pixels leave it a larger variance, in pixels², was filled in."""


@dataclass(frozen=True, eq=False, repr=False)
class VectorGrid(Result, kind="flow.vectors"):
    """One vector for each square of a grid, as the square's own pixels measure it.

    Attributes
    ----------
    x, y : array, shape (columns,) and (rows,)
        The centres of the squares in a pair's first frame, in pixels.
    u, v : array, shape (fields, rows, columns)
        The motion to the right and down, in pixels per frame. It is NaN where it is lost or masked.
    vorticity : array, shape (fields, rows, columns)
        ∂v/∂x − ∂u/∂y per frame, which is positive where the scene turns clockwise on the screen.
    valid : array of bool, shape (fields, rows, columns)
        Whether the square has texture that matches. Any other vector was filled in, or is NaN.
    notes : tuple of str
        What a reader should know about the recording.
    """

    x: NDArray[Any]
    y: NDArray[Any]
    u: NDArray[Any]
    v: NDArray[Any]
    vorticity: NDArray[Any]
    valid: NDArray[Any]
    notes: tuple[str, ...] = ()

    def write_csv(
        self,
        path: str | os.PathLike[str],
        *,
        pixel_size: float | None = None,
        interval: float | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write a line for each vector, with further columns in the units that are known.

        Parameters
        ----------
        path : str or path
            The file to write.
        pixel_size : float, optional
            The size of a pixel in the scene, in micrometres.
        interval : float, optional
            The time between the two frames of a field, in seconds.
        overwrite : bool
            Whether an existing file may be replaced.
        """
        size = None if pixel_size is None else [positive("pixel_size", pixel_size)] * 2
        time = None if interval is None else positive("interval", interval)
        grid = self.to_host()
        with atomic(path, overwrite) as temporary, temporary.open("w", encoding="utf-8") as file:
            nodes = np.stack([grid.u, grid.v, grid.vorticity, grid.valid], axis=1)
            TableWriter(file, grid.x, grid.y, size, time).write(0, nodes)


class TableWriter:
    """Writes fields of `nodes` as CSV. `pixel_size` is down and across, in micrometres."""

    def __init__(
        self,
        file: TextIO,
        x: NDArray[Any],
        y: NDArray[Any],
        pixel_size: Sequence[float] | None,
        interval: float | None,
    ) -> None:
        self.file, self.places = file, np.meshgrid(x, y)
        self.pixel_size, self.interval = pixel_size, interval

    def write(self, first: int | None, nodes: NDArray[Any]) -> None:
        """Write the fields from `first` on. A mean has no number."""
        for number, (u, v, vorticity, valid) in enumerate(nodes, first or 0):
            x, y = self.places
            columns = {"x": x, "y": y, "u": u, "v": v, "vorticity": vorticity, "valid": valid}
            if self.pixel_size is not None:
                down, across = (size / 1000 for size in self.pixel_size)
                columns |= {"x_mm": x * across, "y_mm": y * down}
                time, unit = (self.interval, "mm_per_s") if self.interval else (1, "mm_per_frame")
                columns |= {f"u_{unit}": u * across / time, f"v_{unit}": v * down / time}
            elif self.interval:
                columns |= {"u_px_per_s": u / self.interval, "v_px_per_s": v / self.interval}
            # Between oblong pixels, the turning of the picture is not that of the sample.
            if self.interval and len(set(self.pixel_size or [1])) == 1:
                columns["vorticity_per_s"] = vorticity / self.interval
            lead = "" if first is None else f"{number},"
            if number == 0:
                self.file.write("field," * bool(lead) + ",".join(columns) + "\n")
            line = lead + ",".join(["%.6g"] * len(columns)) + "\n"
            values = np.stack(list(columns.values()), axis=-1)
            self.file.write(line * u.size % tuple(values.ravel().tolist()))


def vectors(
    stack: StackLike,
    method: FlowMethod = METHOD.default,
    *,
    pairs: bool = PAIRS.default,
    mask: Any = None,
    grid: int | None = GRID.default,
    smoothness: float = SMOOTHNESS.default,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> VectorGrid:
    """Measure the flow on a grid, as in particle image velocimetry (PIV).

    Each vector is a least-squares fit to one square of pixels, which starts from the dense flow.

    Parameters
    ----------
    stack : array-like or path, shape (T, H, W)
        The frames.
    method, pairs, mask, smoothness
        As in `estimate`. The method may not be "normal".
    grid : int, optional
        The side of a square in pixels. By default it is 16, or in small frames a third of the
        shorter side.
    screen : bool
        As in `features`.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    VectorGrid
        The vectors in pixels per frame, with their vorticity and validity. Each array has the shape
        (fields, rows, columns).

    Examples
    --------
    >>> scene = np.random.default_rng(0).random((48, 65), np.float32)
    >>> table = vectors([scene[:, 1:], scene[:, :-1]])
    >>> table.u.shape, round(float(np.median(table.u)), 1)
    ((1, 3, 4), 1.0)

    References
    ----------
    - F. Scarano, Iterative image deformation methods in PIV, Measurement Science and Technology,
      2002. doi:10.1088/0957-0233/13/1/201
    """
    chosen = methods.choose(method, smoothness)
    require_complete(chosen)
    with running(device, memory, progress, stack) as context:
        source = open_frames(context, stack)
        cells = lattice(source.shape[1:], GRID.checked(grid))

        def on_grid(frames: Pairs) -> NDArray[np.float32]:
            runs = stream(frames, chosen, [CellMotion(cells, frames.rates)])
            return np.concatenate([nodes(context, cells, motion) for _, (motion,) in runs])

        frames, found = screened_pairs(source, pairs, mask, screen, on_grid)
        warn_of_recording(frames.notes)
        y, x = (centres.copy() for centres in cells.centres)
        u, v, vorticity = (context.deliver(found[:, k].copy()) for k in range(3))
        valid = context.deliver(found[:, 3] > 0)
        parameters = chosen.parameters | frames.parameters | {"grid": int(x[1] - x[0])}
        recorded = frames.source.provenance(**parameters)
        x, y = context.deliver(x), context.deliver(y)
        return VectorGrid(x, y, u, v, vorticity, valid, frames.all_notes, **recorded)


def require_complete(method: methods.Method) -> None:
    if not method.is_complete:
        raise InputError(
            f"{method.name} flow has one component alone, which makes no table of vectors; "
            "choose another method"
        )


def nodes(context: Context, cells: Cells, motion: Array) -> NDArray[np.float32]:
    """Return u, v, vorticity and validity on the host, (T, 4, rows, columns), of `CellMotion`."""
    slopes = fitting.jacobian(Planes.of(context, cells.size), cells, motion)
    curl, motion = backend.all_to_host(fitting.invariants_of(slopes)[1], motion)
    (u, v), variances = motion[:, 0].swapaxes(0, 1), motion[:, 1]
    valid = (variances < _LARGEST_VARIANCE).all(axis=1)
    return np.stack([u, v, np.where(np.isnan(u), u, curl), valid], axis=1)
