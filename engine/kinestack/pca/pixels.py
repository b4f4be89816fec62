"""Which pixels of a stack take part in an analysis."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, Device, host
from kinestack.backend.workers import together
from kinestack.errors import InputError
from kinestack.execution import MapStep, Source, Tile, map_tiles
from kinestack.pca.background import lit_area
from kinestack_kernels import tiles

Mask: TypeAlias = Array | Literal["auto"] | None
"""(H, W), true at the pixels to use; ``"auto"`` to leave out unlit areas; None for all."""

_GOLDEN = (5**0.5 - 1) / 2
_FLOAT32_RANGE = (1e-9, 1e12)
"""Largest magnitudes for which sums of squares stay well inside float32."""
_FLOAT64_RANGE = (1e-120, 1e120)


@dataclass(frozen=True, eq=False)
class ValidPixels:
    """The pixels that are unmasked, and finite in every frame."""

    shape: tuple[int, int]
    mask: NDArray[np.bool_] | None
    """None if that is all of them."""
    lowest: float
    """Their least value, or zero for an unsigned type."""
    real: type[np.floating[Any]]
    """The narrowest float type that can work on their values."""
    notes: tuple[str, ...]

    @functools.cached_property
    def places(self) -> NDArray[np.int32] | None:
        if self.mask is None:
            return None
        places, done = np.empty(np.count_nonzero(self.mask), np.int32), 0
        for rows in host.bands(self.mask):
            kept, first = self.mask[rows].ravel(), rows.start * self.shape[1]
            count = int(np.count_nonzero(kept))
            places[done : done + count] = np.arange(first, first + kept.size, dtype=np.int32)[kept]
            done += count
        return places

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1] if self.places is None else len(self.places)

    def sample(self, size: int, together: int = 1) -> NDArray[np.int32] | None:
        """`size` pixels, `together` from each equal run: the same each time, and in no lattice."""
        if self.count <= size:
            return self.places
        chosen = _spread(self.count, size // together, together)
        return chosen.copy() if self.places is None else self.places[chosen]

    def sample_on(self, device: Device, size: int) -> Array | None:
        """`sample` on a device, which keeps that of a whole frame between calls."""
        if self.places is not None:
            return device.put(self.sample(size))
        return device.keep(_spread(self.count, size, 1)) if self.count > size else None


@functools.lru_cache(maxsize=8)
def _spread(count: int, runs: int, together: int) -> NDArray[np.int32]:
    edges = np.arange(runs + 1) * count // runs
    turns = np.arange(runs) * _GOLDEN
    offsets = ((turns - np.floor(turns)) * (np.diff(edges) - together + 1)).astype(np.int64)
    starts = (edges[:-1] + offsets)[:, None]
    return np.asarray(starts + np.arange(together), np.int32).ravel()


class _Survey(MapStep):
    stage = "survey"
    outputs = 3
    is_light = True

    def __init__(self, source: Source) -> None:
        self.dtype = np.promote_types(source.dtype, np.float32)
        self.pixel_bytes = self.outputs * self.dtype.itemsize

    def __call__(self, tile: Tile) -> Array:
        out = tile.rows("out", self.outputs, self.dtype)
        tile.launch(tiles.survey, tile.values, out, self.dtype.type)
        return out


def _finite_ends(source: Source) -> tuple[Array, Array] | None:
    """The extremes of floats that are at hand and all finite, which spares their survey."""
    if source.dtype.kind != "f" or (whole := source.whole) is None:
        return None
    device, values = source.context.device, whole.reshape(-1)
    run = device.tile_bytes // values.itemsize
    starts = range(0, len(values), run)

    def ends(share: slice) -> list[Array]:
        parts = (values[start : start + run] for start in starts[share])
        return [end for part in parts for end in (part.min(), part.max())]

    found = together(ends, len(starts), min(device.threads, len(starts) // 4))
    each = backend.to_host(device.xp.stack([end for share in found for end in share]))
    if not np.isfinite(each).all():
        return None
    low, high = (np.broadcast_to(end, source.shape[1:]) for end in (each.min(), each.max()))
    return low, high


def select(mask: Mask, *sources: Source, gaps: bool = False) -> ValidPixels:
    """The pixels that `mask` keeps and that are finite in all `sources`, which share a shape.

    The automatic mask keeps what is lit in any of them, since going dark is a change worth mapping.
    With `gaps`, pixels that are not always finite stay, for a method that confines the damage.
    """
    shape = sources[0].shape[1:]
    if mask is None and all(s.dtype.kind == "u" and s.excluded is None for s in sources):
        return ValidPixels(shape, None, 0.0, np.float32, ())
    automatic = isinstance(mask, str) and mask == "auto"
    keep = np.ones(shape, bool) if mask is None or automatic else _checked(mask, shape)
    extremes, lit = [], np.full(shape, not automatic)
    for source in sources:
        if source.excluded is not None:
            keep = keep & ~source.excluded
        if mask is None and source.excluded is None and (ends := _finite_ends(source)):
            extremes.append(ends)
        elif automatic or source.dtype.kind == "f":
            low, high, mean = backend.to_host(map_tiles(source, _Survey(source)))
            keep = keep if gaps else keep & np.isfinite(mean)
            if automatic:
                lit |= lit_area(low, high, mean)
            if gaps:
                low, high = (np.nan_to_num(end, posinf=0, neginf=0) for end in (low, high))
            extremes.append((low, high))
    unlit, keep = float((keep & ~lit).mean()), keep & lit
    if not keep.any():
        raise InputError(
            "no pixel is left: each one is masked, or is NaN or infinite in some frame; "
            "check the mask (true means use), and leave out any frame that is all NaN"
        )

    lowest = min((float(low.min(where=keep, initial=0)) for low, _ in extremes), default=0.0)
    sizes = [max(float(high.max(where=keep, initial=0)), -lowest) for _, high in extremes]
    if any(size and not _FLOAT64_RANGE[0] < size < _FLOAT64_RANGE[1] for size in sizes):
        raise InputError(f"values of size {max(sizes):.3g} cannot be squared; rescale the stack")
    wide = any(size and not _FLOAT32_RANGE[0] < size < _FLOAT32_RANGE[1] for size in sizes)
    wide |= any(source.dtype == np.float64 for source in sources)
    note = (
        f"The automatic mask left out {unlit:.1%} of the frame as unlit. If any of that is sample, "
        "give a mask of your own, or none (--mask)."
    )
    real = np.float64 if wide else np.float32
    return ValidPixels(shape, None if keep.all() else keep, lowest, real, (note,) if unlit else ())


def given(mask: Mask, source: Source) -> ValidPixels:
    """The pixels that `mask` keeps, finite or not. Only the automatic mask reads the stack."""
    if isinstance(mask, str) and mask == "auto":
        return select(mask, source, gaps=True)
    shape = source.shape[1:]
    keep = np.ones(shape, bool) if mask is None else _checked(mask, shape)
    keep = keep if source.excluded is None else keep & ~source.excluded
    if not keep.any():
        raise InputError("no pixel is left: each one is masked; check the mask (true means use)")
    real = np.float32 if source.dtype.kind == "u" else np.float64
    return ValidPixels(shape, None if keep.all() else keep, 0.0, real, ())


def _checked(mask: Array, shape: tuple[int, int]) -> NDArray[np.bool_]:
    if isinstance(mask, str):
        raise InputError(
            f"mask is {mask!r}; give 'auto', None or an array that is true where to use"
        )
    values = backend.to_host(mask)
    if values.shape != shape:
        raise InputError(
            f"the mask has shape {values.shape}, but the frames have shape {shape}; "
            "give one value for each pixel of the selected region"
        )
    return np.asarray(np.nan_to_num(values) != 0)


def mask_name(mask: Mask) -> str | None:
    """How a result records the `mask` option."""
    return mask if mask is None or isinstance(mask, str) else "given"
