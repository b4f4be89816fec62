"""The 3-D pyramid transform, and the outline of a volume.

Reduction is X ×₁ R ×₂ R ×₃ R, and expansion the same with the dual E. Both matrices are banded, so
they are applied by their few taps.
"""

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.choices import DeviceName, OutlineMethod, PyramidKernel
from kinestack.errors import InputError, whole
from kinestack.execution import Memory, Progress, Source, StackLike, running, scan
from kinestack.execution.tile import Workspace
from kinestack.tensor import checks, modes
from kinestack.tensor.modes import Matrix, Shape
from kinestack.tensor.volume import Volume, checked_source, working_type
from kinestack.verbs.values import Choice
from kinestack_kernels import volumes

KERNELS = {"121": (1, 2, 1), "1331": (1, 3, 3, 1)}
_FIRST_TAP = {"121": 0, "1331": -1}

Taps = tuple[NDArray[np.int32], Matrix]
"""For each row of a banded matrix, the columns of its entries and their values."""


def reduction_matrix(size: int, kernel: PyramidKernel = "121") -> Matrix:
    """Return the matrix R with which `pyramid_reduce` smooths and halves one axis.

    Edges are Neumann's: the sample beyond an edge repeats the last one.

    Parameters
    ----------
    size : int
        The length of the axis. An axis of length 1 is left as it is.
    kernel : {"121", "1331"}
        Row i is (¼, ½, ¼) about sample 2i + 1, or (1, 3, 3, 1)/8 about 2i + ½. On an even axis, the
        second turns each DCT vector k < size/2 into an exact multiple of the coarse vector k, and
        the first does so roughly.

    Returns
    -------
    ndarray of float64, shape (size // 2, size)
        Each row sums to 1.

    Examples
    --------
    >>> reduction_matrix(4).tolist()
    [[0.25, 0.5, 0.25, 0.0], [0.0, 0.0, 0.25, 0.75]]

    References
    ----------
    - P. J. Burt and E. H. Adelson, The Laplacian pyramid as a compact image code, IEEE Transactions
      on Communications, 1983.
    """
    return _dense(_reduction(whole("size", size, 1), kernel), size)


def expansion_matrix(size: int, kernel: PyramidKernel = "121") -> Matrix:
    """Return the matrix E with which `pyramid_expand` doubles one axis.

    E is 2Rᵀ, for the R of `reduction_matrix`. The rows at the edges are scaled to sum to 1 like the
    others, so that a constant stays constant.

    Parameters
    ----------
    size : int
        The length of the axis after the expansion.
    kernel : {"121", "1331"}
        As in `reduction_matrix`.

    Returns
    -------
    ndarray of float64, shape (size, size // 2)
        Each row sums to 1.

    Examples
    --------
    >>> expansion_matrix(4).tolist()
    [[1.0, 0.0], [1.0, 0.0], [0.5, 0.5], [0.0, 1.0]]

    References
    ----------
    - P. J. Burt and E. H. Adelson, The Laplacian pyramid as a compact image code, IEEE Transactions
      on Communications, 1983.
    """
    return _dense(_expansion(whole("size", size, 1), kernel), _half(size))


def pyramid_reduce(
    volume: StackLike,
    levels: int = 1,
    *,
    kernel: PyramidKernel = "121",
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Smooth a volume and halve each of its axes, `levels` times.

    Parameters
    ----------
    volume : array-like or path, shape (I₁, I₂, I₃)
        The volume to reduce.
    levels : int
        The number of halvings. In each, an axis of length n becomes n // 2, or stays 1.
    kernel : {"121", "1331"}
        The smoothing weights, as in `reduction_matrix`.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    array of float32 or float64
        The reduced volume, in the input's units.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.tensor.pyramid_reduce(np.ones((16, 20, 9)), 2).shape
    (4, 5, 2)

    References
    ----------
    - P. J. Burt and E. H. Adelson, The Laplacian pyramid as a compact image code, IEEE Transactions
      on Communications, 1983.
    """
    with running(device, memory, progress, volume) as context:
        return context.deliver(_reduce(checked_source(context, volume), levels, kernel))


def pyramid_expand(
    volume: StackLike,
    levels: int = 1,
    *,
    shape: Sequence[int] | None = None,
    kernel: PyramidKernel = "121",
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Double each axis of a volume `levels` times, by the dual of `pyramid_reduce`.

    Parameters
    ----------
    volume : array-like or path, shape (I₁, I₂, I₃)
        The volume to expand.
    levels : int
        The number of doublings.
    shape : three ints, optional
        The shape of the result, for a volume that had odd sizes before it was reduced.
    kernel : {"121", "1331"}
        The weights, as in `expansion_matrix`.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    array of float32 or float64
        The expanded volume, in the input's units.

    Examples
    --------
    >>> pyramid_expand(np.ones((2, 3, 4), np.float32), shape=(4, 7, 8)).shape
    (4, 7, 8)

    References
    ----------
    - P. J. Burt and E. H. Adelson, The Laplacian pyramid as a compact image code, IEEE Transactions
      on Communications, 1983.
    """
    with running(device, memory, progress, volume) as context:
        source, scale = checked_source(context, volume), 2 ** whole("levels", levels, 1)
        fine = checks.shape([scale * size for size in source.shape] if shape is None else shape)
        if _ladder(fine, levels)[-1] != source.shape:
            raise InputError(
                f"{levels} reductions of {modes.words(fine)} do not give "
                f"{modes.words(source.shape)}; give the shape that was reduced"
            )
        return context.deliver(_expand(source, fine, levels, kernel))


def outline(
    volume: StackLike,
    levels: int = 1,
    method: OutlineMethod = "pyramid",
    *,
    kernel: PyramidKernel = "121",
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Return a volume at its own size, with only the detail that `levels` halvings leave.

    Parameters
    ----------
    volume : array-like or path, shape (I₁, I₂, I₃)
        The volume to smooth.
    levels : int
        The number of halvings.
    method : {"pyramid", "dct"}
        "pyramid" reduces the volume and expands it again. "dct" keeps as many of the lowest DCT-II
        vectors as the reduced volume has samples.
    kernel : {"121", "1331"}
        The pyramid's weights, as in `reduction_matrix`.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    array of float32 or float64, shape (I₁, I₂, I₃)
        The smoothed volume, in the input's units.

    Examples
    --------
    >>> noise = np.random.default_rng(0).random((8, 8, 8), np.float32)
    >>> smooth = outline(noise)
    >>> smooth.shape, bool(smooth.std() < noise.std() / 3)
    ((8, 8, 8), True)

    References
    ----------
    - P. J. Burt and E. H. Adelson, The Laplacian pyramid as a compact image code, IEEE Transactions
      on Communications, 1983.
    - N. Ahmed, T. Natarajan and K. R. Rao, Discrete cosine transform, IEEE Transactions on
      Computers, 1974.
    """
    Choice(get_args(OutlineMethod)).checked("method", method)
    with running(device, memory, progress, volume) as context:
        source = checked_source(context, volume)
        if method == "pyramid":
            coarse = Source(context, _reduce(source, levels, kernel))
            return context.deliver(_expand(coarse, source.shape, levels, kernel))
        pairs = zip(source.shape, _ladder(source.shape, levels)[-1], strict=True)
        bases = [modes.dct_basis(size, count) for size, count in pairs]
        core = Volume(source, working_type(source.dtype)).times([basis.T for basis in bases])
        _require_finite(core.stored)
        return context.deliver(core.product(bases))


def _half(size: int) -> int:
    return max(1, size // 2)


def _ladder(shape: Shape, levels: int) -> list[Shape]:
    """The shape, and what it becomes at each level."""
    shapes = [shape]
    for _ in range(whole("levels", levels, 1)):
        if max(shapes[-1]) == 1:
            raise InputError(
                f"a volume of {modes.words(shape)} has only {len(shapes) - 1} levels; ask for fewer"
            )
        shapes.append(checks.shape([_half(size) for size in shapes[-1]]))
    return shapes


def _reduction(size: int, kernel: str) -> Taps:
    Choice(tuple(KERNELS)).checked("kernel", kernel)
    weights = np.array(KERNELS[kernel]) / sum(KERNELS[kernel])
    places = 2 * np.arange(_half(size))[:, None] + np.arange(len(weights)) + _FIRST_TAP[kernel]
    return places.clip(0, size - 1).astype(np.int32), np.broadcast_to(weights, places.shape)


def _expansion(size: int, kernel: str) -> Taps:
    """Rᵀ has at most two entries in a row, which are neighbours."""
    fine, weights = _reduction(size, kernel)
    coarse = np.broadcast_to(np.arange(len(fine))[:, None], fine.shape)
    first = np.full(size, len(fine))
    np.minimum.at(first, fine, coarse)
    dual = np.zeros((size, 2))
    np.add.at(dual, (fine, coarse - first[fine]), weights)
    places = (first[:, None] + np.arange(2)).clip(0, len(fine) - 1).astype(np.int32)
    return places, dual / dual.sum(axis=1, keepdims=True)


def _dense(taps: Taps, columns: int) -> Matrix:
    matrix = np.zeros((len(taps[0]), columns))
    np.add.at(matrix, (np.arange(len(matrix))[:, None], taps[0]), taps[1])
    return matrix


def _reduce(source: Source, levels: int, kernel: str) -> Array:
    context = source.context
    for shape in _ladder(source.shape, levels)[:-1]:
        values = _banded(source, [_reduction(size, kernel) for size in shape])
        source = Source(context, values)
    # Every value has some weight in the result, so the small one tells of the large.
    _require_finite(values)
    return values


def _expand(source: Source, fine: Shape, levels: int, kernel: str) -> Array:
    context = source.context
    for frames in Volume(source, np.float64).batches("check", 0):
        _require_finite(frames)
    for shape in _ladder(fine, levels)[-2::-1]:
        values = _banded(source, [_expansion(size, kernel) for size in shape])
        source = Source(context, values)
    return values


def _require_finite(values: Array) -> None:
    parts = (values[band] for band in host.bands(values)) if host.is_paged(values) else [values]
    for part in parts:
        checks.finite(float(part.min()))
        checks.finite(float(part.max()))


def _banded(source: Source, taps: Sequence[Taps]) -> Array:
    """The product with a banded matrix along each mode. Columns are done where there are fewer."""
    context, real = source.context, working_type(source.dtype)
    put, shape = context.device.put, tuple(len(places) for places, _ in taps)
    count, width = taps[0][0].shape[1], source.shape[2]
    row_taps = put(taps[1][0]), put(taps[1][1].astype(real))
    column_taps = put(taps[2][0].T.copy()), put(np.ascontiguousarray(taps[2][1].T, real))
    out, work = context.result_nearby(shape, real), Workspace(context.device)
    in_place = context.holds(out)

    def along_columns(values: Array, target: Array) -> Array:
        rows = values.reshape(-1, width), target.reshape(-1, shape[2])
        arguments = rows[0], *column_taps, rows[1], real, count
        context.launch(volumes.blend_columns, len(rows[0]), shape[2], *arguments)
        return target

    def across_rows(values: Array, target: Array, *frame_taps: Array) -> Array:
        arguments = values, *frame_taps, *row_taps, target, real, count
        context.launch(volumes.blend_rows, len(target) * shape[1], target.shape[2], *arguments)
        return target

    def step(state: None, span: range) -> None:
        part = slice(span.start, span.stop)
        first, last = int(taps[0][0][part].min()), int(taps[0][0][part].max())
        frames = source.read(first, last + 1)
        frame_taps = put(taps[0][0][part] - first), put(taps[0][1][part].astype(real))
        made = out[part] if in_place else work.scratch("out", (len(span), *shape[1:]), real)
        if count > 2:
            blended = work.scratch("between", (len(span), shape[1], width), real)
            along_columns(across_rows(frames, blended, *frame_taps), made)
        else:
            wide = work.scratch("between", (*frames.shape[:2], shape[2]), real)
            across_rows(along_columns(frames, wide), made, *frame_taps)
        if not in_place:
            backend.assign(out, part, made)
        host.release(out)

    read = count * math.prod(source.shape[1:]) * source.dtype.itemsize
    held = shape[1] * (width + 2 * shape[2]) * np.dtype(real).itemsize
    scan(context, "pyramid", shape[0], read + held, step, None)
    return out
