"""A user's radar data, checked, and read window by window as intensities or matrices."""

import functools
import os
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np

from kinestack import backend
from kinestack.backend import Array, Device
from kinestack.choices import RadarScale
from kinestack.errors import InputError
from kinestack.execution import Context

Image: TypeAlias = Any
"""A NumPy, CuPy, DLPack, h5py or Zarr array, a `Stack`, a path, or a list of arrays or paths."""
SCALES = get_args(RadarScale)

_MOST_CHANNELS = 4
_BORDER_RUN = 5
"""So many zeros in a row or a column are a border. Fewer are dark pixels, rounded down."""
_MOST_DB = 300
_SCAN_BYTES = 2**22
_LARGEST = 1e18
"""Relative to the scene's level. The square of more does not fit in float32."""


class Window(NamedTuple):
    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def grown(self, margin: int, limits: tuple[int, int]) -> tuple["Window", "Window"]:
        """This window with a margin that stays within `limits`, and its own place in that."""
        outer = [
            slice(max(0, own.start - margin), min(limit, own.stop + margin))
            for own, limit in zip(self, limits, strict=True)
        ]
        inner = (
            slice(own.start - wide.start, own.stop - wide.start)
            for own, wide in zip(self, outer, strict=True)
        )
        return Window(*outer), Window(*inner)


def opened(context: Context, data: Any, name: str) -> Any:
    """`data` as something with a shape, a type and slices."""
    items = data if isinstance(data, list | tuple) else [data]
    if len(items) and all(isinstance(item, str | os.PathLike) for item in items):
        from kinestack.io.geo import rasters

        cache = min(rasters.CACHE_BYTES, context.host_room // 8)
        return context.cleanup.enter_context(rasters.open_rasters(items, None, cache))
    if isinstance(data, np.ma.MaskedArray):
        return data
    join: Any
    if items is data and any(isinstance(item, np.ma.MaskedArray) for item in items):
        join = np.ma.stack
    elif items is data and len(items):
        join = _stacked
    elif hasattr(data := backend.adopt(data), "shape") and not hasattr(data, "dims"):
        return data
    else:
        join = np.asarray
    try:
        return join(data)
    except ValueError as error:
        raise InputError(f"the layers of {name} differ in size; put them on one grid") from error


def _stacked(layers: Sequence[Any]) -> Array:
    """One array, where the first layer lives."""
    home = backend.home_of(layers[0])
    with home.active():
        return home.xp.stack([home.put(backend.adopt(layer)) for layer in layers])


class Scene:
    """Layers of intensity, or of covariance matrices, on one grid.

    A Hermitian matrix Z is held as the real one Re Z + Im Z, which loses nothing. An intensity is
    such a matrix with one channel.

    Attributes
    ----------
    shape : (H, W)
    layers, channels : int
    stacked : bool
        Whether the data has an axis of layers, as results then do.
    level : float
        The intensity that is read as 1, so that any calibration fits in float32.
    floor : float
        What stands for zero under a logarithm, relative to `level`.
    """

    def __init__(
        self, context: Context, image: Image, scale: str | None, nodata: float | None
    ) -> None:
        self._context = context
        self._is_whole = False
        """Whether `has_gaps` found no pixel missing or zero, which spares later searches."""
        self.data = opened(context, image, "the image")
        self.name: str = getattr(self.data, "source", "array")
        shape, dtype = tuple(self.data.shape), np.dtype(self.data.dtype)
        if not (nodata is None or isinstance(nodata, Real)):
            raise InputError(f"nodata is {nodata!r}; give a number, or leave it out")
        self.scale, self.nodata = _scale(scale, shape, dtype), nodata
        self.level, self.floor = 1.0, 0.0

        trailing = {"scattering": 1, "covariance": 2}.get(self.scale, 0)
        self._channels_first = trailing == 1 and len(shape) == 3 and shape[-1] > _MOST_CHANNELS
        if self._channels_first:
            shape = (*shape[1:], shape[0])
        grid, matrix = shape[: len(shape) - trailing], shape[len(shape) - trailing :]
        if len(grid) not in (2, 3) or len(set(matrix)) > 1 or max((1, *matrix)) > _MOST_CHANNELS:
            axes = "H, W" + ", p" * trailing
            raise InputError(
                f"the image has the shape {self.data.shape}; give {self.scale} as ({axes}) or "
                f"(dates, {axes})" + f", with p up to {_MOST_CHANNELS}" * bool(trailing)
            )
        if 0 in shape:
            raise InputError(f"the image has the empty shape {shape}; give one with pixels")
        # A file's short last axis has been taken for channels already.
        in_file = getattr(getattr(self.data, "grid", None), "shape", grid[-2:])
        if in_file != grid[-2:] or (len(grid) == 3 and grid[2] <= _MOST_CHANNELS < min(grid[:2])):
            raise InputError(
                f"the image has the shape {shape}, which looks like channels last; put dates and "
                "channels first, as with np.moveaxis(image, -1, 0)"
            )
        self.stacked = len(grid) == 3
        self.shape: tuple[int, int] = grid[-2:]
        self.layers: int = grid[0] if self.stacked else 1
        self.channels: int = matrix[0] if matrix else 1

    @property
    def depth(self) -> int:
        """How many numbers a pixel has."""
        return self.layers * self.channels**2

    @functools.cached_property
    def has_gaps(self) -> bool:
        """Whether any pixel has some of the layers and lacks others."""
        if self.layers == 1:
            return False
        device = self._context.device
        height, width = self.shape
        size = min(max(_SCAN_BYTES, device.tile_bytes // 16), self._context.budget // 16)
        band = max(1, size // (8 * self.depth * width))
        is_all_whole = True
        for top in range(0, height, band):
            window = Window(slice(top, min(top + band, height)), slice(0, width))
            _, missing, is_whole = self._screened(device, self._block(window), window)
            if not is_whole and bool((missing != missing[..., :1]).any()):
                return True
            is_all_whole &= is_whole
        self._is_whole = is_all_whole
        return False

    def read(self, device: Device, window: Window, real: Any = np.float32) -> tuple[Array, Array]:
        """Return (h, w, layers, p, p) values, and which pixels have any layer.

        A missing layer is 0, and `layers_present` tells it from a dark one.
        """
        return self._converted(device, self._block(window), window, real)

    def read_on_host(self, windows: Sequence[Window]) -> Iterator[tuple[Array, Array]]:
        """`read` in float64 for several small windows, which come from a GPU together."""
        cpu, blocks = backend.choose("cpu"), backend.all_to_host(*map(self._block, windows))
        for block, window in zip(blocks, windows, strict=True):
            yield self._converted(cpu, block, window, np.float64)

    def _block(self, window: Window) -> Array:
        """The data of a window, with the margin that tells a border from dark pixels."""
        leading = (slice(None),) * (self.stacked or self._channels_first)
        return self.data[leading + tuple(window.grown(_BORDER_RUN - 1, self.shape)[0])]

    def _converted(
        self, device: Device, block: Array, window: Window, real: Any
    ) -> tuple[Array, Array]:
        xp = device.xp
        stored, missing, is_whole = self._screened(device, block, window)
        if not is_whole:
            mask = missing.reshape(missing.shape + (1,) * (stored.ndim - 3))
            stored = xp.where(~mask, stored, -np.inf if self.scale == "db" else 0)
        with np.errstate(over="ignore", under="ignore"):
            values = xp.ascontiguousarray(self._values(xp, stored, real), real)
        self._refuse_misfits(xp, stored, values)
        if is_whole:
            return values, xp.ones(window.shape, bool)
        if self.layers > 1:
            first = values[..., 0, 0]
            xp.copyto(first, np.finfo(real).tiny, where=(first == 0) & ~missing)
        return values, ~missing.all(axis=2)

    def _screened(self, device: Device, block: Array, window: Window) -> tuple[Array, Array, bool]:
        """Return a window's values as stored, with rows, columns and layers first.

        With them come the layers that each pixel lacks, and whether none is missing or zero.
        """
        xp = device.xp

        def arranged(array: Array) -> Array:
            if self._channels_first:
                return xp.moveaxis(array, 0, 2)[:, :, None]
            return xp.moveaxis(array, 0, 2) if self.stacked else array[:, :, None]

        is_masked = isinstance(block, np.ma.MaskedArray)
        stored = arranged(device.put(block.data if is_masked else block))
        inner = window.grown(_BORDER_RUN - 1, self.shape)[1]
        if self._is_whole:
            return stored[inner], None, True
        blank = stored == 0
        if self.scale == "db":
            # Among whole decibels, 0 is a common value.
            blank = (blank & (stored.dtype.kind != "i")) | (stored < -float(_MOST_DB))
            missing = xp.isnan(stored) | (stored == np.inf)
        else:
            missing = ~xp.isfinite(stored)
        if is_masked:
            missing |= arranged(device.put(np.ma.getmaskarray(block)))
        if self.nodata is not None:
            with np.errstate(over="ignore"):
                missing |= stored == float(self.nodata)
        if missing.ndim > 3:
            missing = missing.reshape(*missing.shape[:3], -1).any(axis=3)
        has_blanks, has_holes = backend.all_to_host(blank.any(), missing[inner].any())
        if has_blanks:
            missing |= _in_long_runs(xp, blank.reshape(*blank.shape[:3], -1).all(axis=3))
        return stored[inner], missing[inner], not (has_blanks or has_holes)

    def _values(self, xp: Any, stored: Array, real: Any) -> Array:
        wide = np.promote_types(stored.dtype, real if stored.dtype.kind != "f" else np.float32)
        stored = stored.astype(np.promote_types(wide, real), copy=False)
        if self.scale == "db":
            exponent = stored * (np.log(10) / 10).item() - np.log(self.level).item()
            return xp.exp(exponent)[..., None, None]
        if self.scale == "covariance":
            return (stored.real + stored.imag) / self.level
        if self.scale == "intensity":
            return (stored / self.level)[..., None, None]
        vectors = stored / self.level**0.5
        if self.scale == "scattering":
            products = vectors[..., :, None] * vectors[..., None, :].conj()
            return products.real + products.imag
        return xp.square(xp.abs(vectors))[..., None, None]

    def _refuse_misfits(self, xp: Any, stored: Array, values: Array) -> None:
        """Refuse what the scale cannot hold. A GPU is awaited once for all that is asked of it."""
        least = decibels = skewed = brightest = 0
        if self.scale == "db":
            decibels = stored.max()
        elif self.scale == "covariance":
            least = xp.diagonal(stored, axis1=3, axis2=4).real.min()
            matrices = stored.astype(np.promote_types(stored.dtype, np.float32), copy=False)
            largest = xp.abs(matrices).max(axis=(3, 4), keepdims=True)
            skewed = (xp.abs(matrices - xp.swapaxes(matrices, 3, 4).conj()) > 1e-3 * largest).any()
        elif stored.dtype.kind != "c":
            least = stored.min()
        if values.dtype == np.float32:
            brightest = values.max()
        figures = backend.all_to_host(least, decibels, skewed, brightest)
        least, decibels, skewed, brightest = figures
        if decibels > float(_MOST_DB):
            raise InputError(
                f"the image reaches {decibels:g}, too much for dB; it is probably "
                "intensity or amplitude, so name that as its scale"
            )
        if least < 0:
            raise InputError(
                f"the image goes down to {least:g}, which no {self.scale} can; it is probably in "
                "dB, so give scale='db' (--scale db), or else name a fill value with nodata= "
                "(--nodata), or clip what noise removal left below zero"
            )
        if skewed:
            raise InputError("the matrices are not Hermitian; fill both of their triangles")
        if not brightest < _LARGEST:
            raise InputError(
                f"some pixels are over {_LARGEST:g} times as bright as most; if their value marks "
                "missing data, name it with nodata= (--nodata)"
            )

    def per_layer(self, values: Any) -> Any:
        """(regions, layers·p) values, without the second axis if the input is one plain image."""
        return values if self.stacked or self.channels > 1 else values[:, 0]

    def in_own_scale(self, intensity: Any) -> Any:
        """Host intensities relative to `level`, as the input would give them."""
        intensity = intensity * self.level
        if self.scale == "db":
            with np.errstate(divide="ignore"):
                return 10 * np.log10(intensity)
        return np.sqrt(intensity) if self.scale == "amplitude" else intensity


def intensities(xp: Any, values: Array) -> Array:
    """(h, w, layers·p): the diagonals of what `Scene.read` gives."""
    return xp.diagonal(values, axis1=3, axis2=4).reshape(*values.shape[:2], -1)


def layers_present(values: Array) -> Array:
    """Return which layers each pixel has, as (h, w, layers), in a scene that has several."""
    return values[..., 0, 0] > 0


def _scale(scale: str | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "uifc":
        raise InputError(f"the image's type is {dtype}; give real or complex numbers")
    if scale is None:
        if dtype.kind != "c":
            raise InputError(
                "real pixels do not say what they measure, and a wrong guess would give wrong "
                "regions; name their scale (--scale): 'intensity', 'amplitude' or 'db'"
            )
        if len(shape) > 3 and shape[-1] == shape[-2]:
            return "covariance"
        return "scattering" if len(shape) > 2 and shape[-1] <= _MOST_CHANNELS else "complex"
    name = str(scale).lower()
    if name not in SCALES:
        raise InputError(f"scale is {scale!r}; use {', '.join(SCALES)}")
    if name != "covariance" and (dtype.kind == "c") != (name in SCALES[3:]):
        remedy = "leave scale out" if dtype.kind == "c" else "use intensity, amplitude or db"
        raise InputError(f"the image's type is {dtype}, which cannot be {name}; {remedy}")
    return name


def _in_long_runs(xp: Any, flags: Array) -> Array:
    """The flags in long runs down or across. A run that reaches the edge counts as long."""
    found, reach = xp.zeros_like(flags), _BORDER_RUN - 1
    for axis in (0, 1):
        along, target = xp.swapaxes(flags, 0, axis), xp.swapaxes(found, 0, axis)
        size = len(along)
        padded = xp.ones((size + 2 * reach, *along.shape[1:]), bool)
        padded[reach:-reach] = along
        full = padded[: size + reach].copy()
        for step in range(1, _BORDER_RUN):
            full &= padded[step : step + size + reach]
        for step in range(_BORDER_RUN):
            target |= full[step : step + size]
    return found


def first_layer(image: Image) -> Any:
    """What tells where the input lives."""
    return image[0] if isinstance(image, list | tuple) and image else image
