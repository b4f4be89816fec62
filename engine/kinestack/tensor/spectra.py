"""The principal directions of one mode, by the cheapest way that resolves what is cut off."""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kinestack import backend
from kinestack.backend import Array, Device
from kinestack.backend.workers import together
from kinestack.tensor import modes
from kinestack.tensor.modes import Matrix, Real
from kinestack.tensor.volume import Volume

RESOLVED = {np.float32: 3e-5, np.float64: 1e-11}
"""The least share of a Gram matrix's trace whose directions its rounding leaves in place."""
_MATRICES = 5
"""How many float64 arrays of its size a Gram matrix and its eigendecomposition hold."""
_POWER_STEPS = 3
_SMALL = 128
"""Below this size steps cost so little that more are taken, and on the host."""
_LEAST_SKETCH = 8000
_LEAST_SHARE = 2000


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


def sketch_width(shape: tuple[int, ...], count: int | None) -> int | None:
    """The width of a sketch of the first mode, or None where it would save too little.

    What a sketch loses, as a share of what the mode must lose, is about `count` / width.
    """
    width = max(_LEAST_SKETCH, 16 * shape[0], 128 * (count or 0))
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
) -> Spectrum:
    """The `count` leading left singular vectors of an unfolding, or all of them.

    `loss` gives the energy that the decomposition is going to lose. Gram matrices square the range
    of the singular values, so a small loss takes float64, and a tiny one a second round.
    With `measured`, which is for the first mode of a small volume, the result may have `held`.
    """
    size = volume.shape[mode]
    if size**2 > 2 * volume.size and volume.block is not None:
        return _tall(volume, mode, count, start)
    gram = _gram_of(volume, mode, count, start is None)
    real: Real
    needs_float64 = volume.real is np.float64 or (measured and size < _SMALL)
    for real in (np.float32, np.float64)[needs_float64:]:
        rough = real is np.float32
        found = eigen(volume, matrix := gram(real), count, start, rough=rough, measured=measured)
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
    steps = (_POWER_STEPS - (start is not None)) * (3 if size < _SMALL else 1)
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
    volume: Volume, mode: int, count: int | None, sketched: bool
) -> Callable[[Real], Array]:
    context, size = volume.context, volume.shape[mode]
    context.require(
        _MATRICES * 8 * size**2,
        f"the {size}×{size} Gram matrix of axis {mode}, with its eigenvectors,",
        "select less of that axis (--frames, --roi)",
    )
    width = sketch_width(volume.shape, count) if mode == 0 and sketched else None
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


def _tall(volume: Volume, mode: int, count: int | None, start: Matrix | None) -> Spectrum:
    """With fewer fibres than their length, the Gram matrix of the other side is the smaller."""
    device, xp, total = volume.context.device, volume.context.xp, volume.energy()
    volume.context.require(
        32 * volume.size, f"the SVD along axis {mode}", "select less of that axis (--frames, --roi)"
    )
    fibres = modes.unfold(xp, volume.block, mode).astype(np.float64)
    size, have = fibres.shape
    found = None
    if count is not None and 4 * count < have:
        right = eigen(volume, fibres.T @ fibres, None if have < 1000 else count)
        if right.tails()[count] >= RESOLVED[np.float64] * total:
            left = xp.linalg.qr(fibres @ device.put(right.vectors[:, :count].copy()))[0]
            found = Spectrum(right.values[:count], backend.to_host(left), total)
    if found is None:
        vectors, values = backend.all_to_host(*xp.linalg.svd(fibres, full_matrices=False)[:2])
        if count is not None and count > have:
            filler = np.random.default_rng(0).standard_normal((size, count - have))
            vectors = np.linalg.qr(np.hstack([vectors, filler]))[0]
            values = np.pad(values, (0, count - have))
        found = Spectrum(values**2, vectors, float(np.sum(values**2)))
    if start is None:
        return found
    held = float(xp.square(device.put(start.T.copy()) @ fibres).sum())
    return found._replace(gain=found.values[:count].sum() - held)
