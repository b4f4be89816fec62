"""The principal directions of one mode, by the cheapest way that resolves what is cut off."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kinestack import backend
from kinestack.backend import Array, Device, host
from kinestack.backend.workers import together
from kinestack.execution import Workspace
from kinestack.tensor import modes
from kinestack.tensor.modes import Matrix, Real
from kinestack.tensor.volume import Batches, Volume

RESOLVED = {np.float32: 3e-5, np.float64: 1e-11}
"""The least share of a Gram matrix's trace whose directions its rounding leaves in place."""
_MATRICES = 5
"""How many float64 arrays of its size a Gram matrix and its eigendecomposition hold."""
_POWER_STEPS = 3
_SMALL = 128
"""Below this size steps cost so little that more are taken, and on the host."""
_LEAST_SKETCH = 8000
_LEAST_SHARE = 2000
_SMALL_FACTOR = 2**21
"""A long factor of no more values is kept in float64, and made orthonormal by a QR."""
_SELECT_LESS = "select less of that axis (--frames, --roi)"


class Spectrum(NamedTuple):
    """The energy along each of a mode's leading directions, these as columns, and all energy."""

    values: Matrix
    vectors: Matrix
    total: float
    gain: float = 0.0
    """How much more they hold than the directions that the search started from."""
    held: float | None = None
    """The energy along those that were asked for, if it was measured in float64."""

    def tails(self) -> Matrix:
        """The energy that is left out at the ranks 0, 1, 2 and so on."""
        whole = len(self.values) == len(self.vectors)
        rest = 0.0 if whole else max(0.0, self.total - self.values.sum())
        return np.cumsum(np.append(self.values, rest)[::-1])[::-1]

    def rank_within(self, loss: float) -> int:
        """Return the lowest rank, from 1, that leaves out no more than `loss`."""
        return 1 + int(np.sum(self.tails()[1:-1] > loss))


def sketch_width(shape: tuple[int, ...], count: int | None, final: bool = False) -> int | None:
    """The width of a sketch of the first mode, or None where it would save too little.

    What a sketch loses, as a share of what the mode must lose, is about `count` / width. A `final`
    one is wider, since no pass over the whole volume may follow to mend it.
    """
    width = max(_LEAST_SKETCH, 16 * shape[0], (500 if final else 128) * (count or 0))
    # Pixels of one column would otherwise fall into only a few sums.
    while math.gcd(width, shape[2]) > 1:
        width += 1
    return width if shape[1] * shape[2] >= 3 * width else None


def principal(
    volume: Volume,
    mode: int,
    count: int | None,
    loss: Callable[[Spectrum], float],
    start: Matrix | None = None,
    *,
    measured: bool = False,
    final: bool = False,
) -> Spectrum:
    """The `count` leading left singular vectors of an unfolding, or all that `loss` needs.

    `loss` gives the energy that the decomposition is going to lose. Gram matrices square the range
    of the singular values, so a small loss takes float64, and a tiny one a second round.
    With `measured`, which is for the first mode of a small volume, the result may have `held`.
    With `final`, more care is taken, since no iteration may follow.
    """
    size = volume.shape[mode]
    if volume.is_long(mode):
        return _of_long(volume, mode, count, loss, start)
    gram = _gram_of(volume, mode, count, start is None, final)
    real: Real
    needs_float64 = volume.real is np.float64 or (measured and size < _SMALL)
    for real in (np.float32, np.float64)[needs_float64:]:
        rough = real is np.float32
        found = eigen(
            volume, matrix := gram(real), count, start, rough=rough, measured=measured, final=final
        )
        if measured and not rough:
            found = found._replace(held=float(found.values[:count].sum()))
        if loss(found) >= RESOLVED[real] * found.total:
            return found
    if volume.real is np.float32:
        return found
    # Without the strong directions, the rest has a range that a Gram matrix can hold.
    values, vectors, total, *_ = eigen(volume, matrix, None)
    strong = int(np.sum(values > 1e-8 * total))
    if strong < min(size, count or size):
        rest = volume.times([vectors[:, strong:].T if n == mode else None for n in modes.MODES])
        values[strong:], turn, *_ = eigen(volume, rest.gram(mode, np.float64), None)
        vectors[:, strong:] = vectors[:, strong:] @ turn
    return Spectrum(values, vectors, total, found.gain)


def cosine(volume: Volume, mode: int, loss: Callable[[Spectrum], float]) -> Spectrum:
    """The energy along each DCT-II vector, from the lowest order up."""
    if volume.is_long(mode):
        return _cosines_of_long(volume, mode, loss)
    gram = _gram_of(volume, mode, None, True)
    basis = modes.dct_basis(volume.shape[mode])
    real: Real
    for real in (np.float32, np.float64)[volume.real is np.float64 :]:
        found = along(volume.fetch(gram(real))[0], basis)
        if loss(found) >= RESOLVED[real] * found.total:
            break
    return found


def along(gram: Matrix, basis: Matrix) -> Spectrum:
    """The energy along given directions."""
    return Spectrum((gram @ basis * basis).sum(axis=0).clip(min=0), basis, float(np.trace(gram)))


def eigen(
    volume: Volume,
    gram: Array,
    count: int | None,
    start: Matrix | None = None,
    *,
    rough: bool = False,
    measured: bool = False,
    final: bool = False,
) -> Spectrum:
    """The leading eigenvectors of a volume's Gram matrix: all, or at least `count` of them.

    A `rough` one was made in float32, so float64 holds all that it knows even of its square.
    """
    size, device = len(gram), volume.context.device
    if size < _SMALL:
        device, (gram,) = backend.choose("cpu"), volume.fetch(gram)
    if count is None or size < max(_SMALL if start is None else _SMALL // 2, 4 * count):
        volume.fetch()  # A solver would fail on what is not finite, and not say why.
        found = whole(device, gram)
        if start is None:
            return found
        before = float(((start.T @ found.vectors) ** 2 @ found.values).sum())
        return found._replace(gain=found.values[:count].sum() - before)

    # Subspace iteration; the directions at the end, which settle last, are spare ones.
    guess = _random_directions(size, count + max(8, count // 4)).copy()
    if start is not None:
        guess[:, :count] = start
    steps = (_POWER_STEPS - (start is not None)) * (4 if final else 3 if size < _SMALL else 1)
    guess = device.put(guess)
    with np.errstate(all="ignore"):
        first = image = gram @ guess
        for left in reversed(range(steps)):
            basis = image if rough and left % 2 else device.xp.linalg.qr(image)[0]
            image = gram @ basis
        reduced, along_start = basis.T @ image, (first * guess)[:, :count].sum()
        wanted = [basis, reduced, along_start, gram.diagonal()]
        if measured and rough:
            scores = basis.T @ volume.block.reshape(size, -1).astype(np.float64)
            wanted.append(scores @ scores.T)
    # What is left is too small to be worth a GPU's launches.
    basis, reduced, along_start, diagonal, *exact = volume.fetch(*wanted)
    values, turn = np.linalg.eigh(reduced)
    gain = 0.0 if start is None else values[-count:].sum() - float(along_start)
    held = float(along(exact[0], turn[:, -count:]).values.sum()) if exact else None
    return _descending(values, basis @ turn, diagonal)._replace(gain=gain, held=held)


def whole(device: Device, gram: Array) -> Spectrum:
    """All eigenvectors of a Gram matrix."""
    return _descending(*backend.all_to_host(*device.eigh(gram), gram.diagonal()))


def _descending(values: Matrix, vectors: Matrix, diagonal: Matrix) -> Spectrum:
    vectors = np.ascontiguousarray(vectors[:, ::-1])
    return Spectrum(values[::-1].clip(min=0), vectors, float(diagonal.sum()))


@functools.lru_cache(maxsize=3)
def _random_directions(size: int, count: int) -> Matrix:
    return np.random.default_rng(0).standard_normal((size, count))


def _gram_of(
    volume: Volume, mode: int, count: int | None, sketched: bool, final: bool = False
) -> Callable[[Real], Array]:
    context, size = volume.context, volume.shape[mode]
    context.require(
        _MATRICES * 8 * size**2,
        f"the {size}×{size} Gram matrix of axis {mode}, with its eigenvectors,",
        _SELECT_LESS,
    )
    width = sketch_width(volume.shape, count, final) if mode == 0 and sketched else None
    if width is None or 40 * size * width > context.budget:
        return lambda real: volume.gram(mode, real)
    sketch = volume.sketch(width)
    # Each thread holds a Gram matrix of its own.
    threads = min(context.device.threads, width // (4 * size), width // _LEAST_SHARE)

    def gram(real: Real) -> Array:
        parts = together(lambda part: modes.gram(context.xp, sketch[:, part], real), width, threads)
        with np.errstate(all="ignore"):
            return functools.reduce(operator.iadd, parts)

    return gram


def _of_long(
    volume: Volume,
    mode: int,
    count: int | None,
    loss: Callable[[Spectrum], float],
    start: Matrix | None,
) -> Spectrum:
    """Find a long mode's vectors as X·V/σ, from the right singular vectors V of its short side."""
    context, total, size = volume.context, volume.energy(), volume.shape[mode]
    turned, width = volume.leading(mode), volume.size // size
    right = _of_short_side(turned, total, count, loss)
    count = count or right.rank_within(loss(right))
    singular = np.sqrt(right.values[:count])
    is_plain = size * count > _SMALL_FACTOR and singular[-1] > 1e-9 * singular[0]
    weights = np.zeros((width, count))
    weights[:, :width] = right.vectors[:, :count] / (singular if is_plain else 1)
    if is_plain:
        left = context.result((count, size), volume.real).T
    else:
        context.require(32 * size * count, f"the factor of axis {mode}", "give a lower rank")
        left = np.empty((size, count))

    def multiply(frames: Array, work: Workspace) -> Array:
        rows, span = _rows(frames), slice(work.span.start, work.span.stop)
        left[span] = backend.to_host(rows @ work.constant(weights))
        host.release(left)
        return 0 if start is None else context.device.put(start[span].T.astype(float)) @ rows

    frame_bytes = 8 * (width + 2 * count)
    step = Batches("long axis", multiply, frame_bytes, fixed_bytes=3 * weights.nbytes)
    step.least_batch = count
    along_start: Array = sum(turned.run(step))
    gain = 0.0 if start is None else np.sum(singular**2) - float((along_start**2).sum())
    return Spectrum(right.values, left if is_plain else np.linalg.qr(left)[0], total, gain)


def _of_short_side(
    volume: Volume, total: float, count: int | None, loss: Callable[[Spectrum], float]
) -> Spectrum:
    """Return the singular vectors among the pixels of a volume that has more frames than those."""
    xp, width = volume.context.xp, volume.size // volume.shape[0]
    volume.context.require(
        _MATRICES * 8 * width**2,
        f"the {width}×{width} Gram matrix across the long axis, with its eigenvectors,",
        "select a smaller region (--roi)",
    )

    def each_batch(function: Callable[[Array], Array]) -> Iterator[Array]:
        step = Batches("Gram matrix", lambda frames, work: function(_rows(frames)), 16 * width)
        step.fixed_bytes, step.least_batch = 3 * 8 * width**2, 2 * width
        return volume.run(step)

    def padded(found: Spectrum) -> Spectrum:
        values = np.pad(found.values, (0, max(0, (count or 0) - width)))
        return Spectrum(values, found.vectors, total)

    gram = functools.reduce(operator.iadd, each_batch(lambda rows: rows.T @ rows))
    found = padded(eigen(volume, gram, None if width < 1000 else count))
    weakest = found.values[(count or found.rank_within(loss(found))) - 1]
    if loss(found) >= RESOLVED[np.float64] * total and weakest >= 1e-12 * total:
        return found
    # The triangle of a QR has the same singular vectors, and does not square their range.
    triangle = xp.zeros((0, width))
    for rows in each_batch(lambda rows: rows):
        triangle = xp.linalg.qr(xp.concatenate([triangle, rows]), mode="r")
    singular, vectors = backend.all_to_host(*xp.linalg.svd(triangle)[1:])
    return padded(Spectrum(singular**2, vectors.T, total))


def _rows(frames: Array) -> Array:
    return frames.reshape(len(frames), -1).astype(np.float64)


def _cosines_of_long(volume: Volume, mode: int, loss: Callable[[Spectrum], float]) -> Spectrum:
    """Transform each fibre of a long mode, and make only the DCT vectors that `loss` needs."""
    from scipy import fft

    total, size = volume.energy(), volume.shape[mode]
    turned, axis = (volume.leading(1), 1) if mode == 0 else (volume, mode)

    def squares(frames: Array, work: Workspace) -> Matrix:
        values = backend.to_host(frames).astype(np.float64)
        transformed = fft.dct(values, axis=axis, norm="ortho", overwrite_x=True)
        return np.asarray(np.square(transformed).sum(axis=(0, 3 - axis)))

    step = Batches("cosines", squares, 16 * turned.size // turned.shape[0])
    found = Spectrum(sum(turned.run(step), np.zeros(size)), np.empty((size, 0)), total)
    count = found.rank_within(loss(found))
    purpose = f"a factor of {count} DCT vectors along axis {mode}"
    volume.context.require(32 * size * count, purpose, "use the method hosvd")
    return found._replace(vectors=modes.dct_basis(size, count))
