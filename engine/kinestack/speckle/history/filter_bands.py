"""Temporal filter bands: how much of each pixel's flicker is slow, and how much is fast."""

import functools
from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral
from numbers import Real as Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import (
    MapStep,
    Memory,
    Progress,
    Source,
    StackLike,
    Tile,
    map_tiles,
    running,
)
from kinestack.execution.resampling import evenly
from kinestack.pca.pixels import Mask, ValidPixels, select
from kinestack.pca.projection import Centring, temporal_centre
from kinestack.speckle.history.verbs import BANDS, MOST_BANDS
from kinestack_kernels import histories as kernels
from kinestack_kernels import products

ORDER = 4
_FLOAT32_BAND = 0.025
"""A band that is narrower than this, in cycles per frame, has poles too sharp for float32."""
_MOST_MISSING = 0.1
"""What the neighbours cannot tell of a dropped frame is lost, so power falls by up to this."""


def band_power(
    stack: StackLike,
    bands: int | Iterable[float] = 8,
    fps: float | None = None,
    *,
    mask: Mask = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Map each pixel's power in bands of frequency.

    The pixel less its mean goes through a Butterworth filter of order 4, from rest, and its squares
    are averaged. Bands that cover all frequencies add up to about the variance.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    bands : int or sequence of float
        The number of equal bands up to half the frame rate, or their rising edges. Edges are in Hz,
        or in cycles per frame if there is no rate.
    fps : float, optional
        The camera's frames per second, whichever frames are selected. By default it is the file's.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    (bands, H, W) float32, or float64 for float64 data
        In squared grey levels, and NaN at masked pixels.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> wave = 2 * np.sin(2 * np.pi * 10 * np.arange(4000) / 100)
    >>> hum = np.float32(wave).reshape(-1, 1, 1)
    >>> ks.speckle.band_power(hum, [0, 5, 20, 50], fps=100).ravel().round(1)
    array([0., 2., 0.], dtype=float32)

    References
    ----------
    - G. H. Sendra, R. Arizaga, H. Rabal and M. Trivi, "Decomposition of biospeckle images in
      temporary spectral bands", Optics Letters 30, 1641–1643 (2005).
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=2, fps=fps, laser=True)
        rate = source.time_axis.fps
        return context.deliver(powers(source, select(mask, source), checked_edges(bands, rate)))


def powers(source: Source, pixels: ValidPixels, edges: NDArray[np.float64]) -> Array:
    """`band_power` of a checked source."""
    even = evenly(source, _MOST_MISSING, pixels.places)
    step = Filter(even, pixels, edges / (source.time_axis.fps or 1))
    return map_tiles(even, step, pixels.places)


def band_pass(
    stack: StackLike,
    low: float,
    high: float,
    fps: float | None = None,
    *,
    mask: Mask = None,
    out: Any = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Filter a stack to one band of frequencies, without its mean.

    The filter of `band_power` runs forwards and then backwards, so nothing is delayed. Frames that
    the camera dropped are filled in, so that the result is evenly spaced.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    low, high : float
        The band's edges, from 0 to half the frame rate. They are in Hz, or in cycles per frame if
        there is no rate.
    fps : float, optional
        The camera's frames per second, whichever frames are selected. By default it is the file's.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    out : array-like, optional
        Floats of the result's shape to fill and return, such as an HDF5 dataset.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    (N, H, W) float32, or float64 for float64 data
        The signed sequence in grey levels, with one more frame for each that was dropped.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> wave = 2 * np.sin(2 * np.pi * 10 * np.arange(4000) / 100)
    >>> hum = np.float32(wave).reshape(-1, 1, 1)
    >>> round(float(ks.speckle.band_pass(hum + 50, 5, 20, fps=100).std()), 1)
    1.4

    References
    ----------
    - G. H. Sendra, R. Arizaga, H. Rabal and M. Trivi, "Decomposition of biospeckle images in
      temporary spectral bands", Optics Letters 30, 1641–1643 (2005).
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=2, fps=fps, laser=True)
        rate = source.time_axis.fps
        edges = checked_edges((low, high), rate)
        if out is not None:
            source.check_output(source.time_axis.span, out)
        pixels = select(mask, source)
        source = evenly(source, pixels=pixels.places)
        step = Filter(source, pixels, edges / (rate or 1), passes=True)
        images = map_tiles(source, step, pixels.places, out)
        return context.deliver(images) if out is None else out


def checked_edges(bands: Any, fps: float | None) -> NDArray[np.float64]:
    """The edges of the bands, in the unit of the frame rate."""
    top = (fps or 1) / 2
    if isinstance(bands, Integral):
        return np.linspace(0, top, BANDS.checked(bands) + 1)
    listed = list(bands) if np.iterable(bands) else []
    edges = np.array(listed if all(isinstance(edge, Number) for edge in listed) else [], float)
    if len(edges) < 2 or not (edges[0] >= 0 and (np.diff(edges) > 0).all() and edges[-1] <= top):
        unit = "cycles per frame, or give the frame rate" if fps is None else "Hz"
        raise InputError(f"the bands are {bands!r}; give rising edges from 0 to {top:g} {unit}")
    return edges


@functools.lru_cache(maxsize=4 * MOST_BANDS)
def butterworth(low: float, high: float) -> NDArray[np.float64]:
    """The biquads of a band in cycles per frame, filled up with ones that change nothing."""
    from scipy import signal

    sections = np.tile([1.0, 0, 0, 1, 0, 0], (kernels.SECTIONS, 1))
    if low > 0 or high < 0.5:
        kind = "lowpass" if low <= 0 else "highpass" if high >= 0.5 else "bandpass"
        edges = {"lowpass": high, "highpass": low}.get(kind, (low, high))
        designed = signal.butter(ORDER, edges, kind, fs=1, output="sos")
        sections[: len(designed)] = designed
    sections.flags.writeable = False
    return sections


class Filter(MapStep):
    """The power in each band, or with `passes`, the history filtered to the only one."""

    stage = "filter bands"

    def __init__(
        self, source: Source, pixels: ValidPixels, edges: NDArray[np.float64], passes: bool = False
    ) -> None:
        frames, self.passes = source.frame_count, passes
        gaps = np.diff(np.unique([0, *edges, 0.5]))
        self.real = pixels.real if gaps.min() >= _FLOAT32_BAND else np.float64
        self.filters = [butterworth(*band).astype(self.real) for band in pairwise(edges)]
        self.unchanged = Centring(np.zeros(frames), self.real)
        self.outputs = frames if passes else len(self.filters)
        self.dtype = np.promote_types(source.dtype, np.float32)
        rows = frames + 3 + 2 * kernels.SECTIONS + len(self.filters)
        self.pixel_bytes = rows * np.dtype(self.real).itemsize

    def __call__(self, tile: Tile) -> Array:
        real = self.real
        rows = self.unchanged.rows(tile, temporal_centre(tile, real))
        # The centre is rounded, and what that leaves would count as slow flicker.
        rest = tile.rows("rest", 1, real)[0]
        tile.launch(products.temporal_centre, rows[:-1], rest, real, False)
        history = rows[:-1]
        history -= rest
        state = tile.rows("state", 2 * kernels.SECTIONS, real)
        power = tile.rows("power", len(self.filters), real)
        for sections, out in zip(map(tile.constant, self.filters), power, strict=True):
            for backwards in (False, True)[: 1 + self.passes]:
                arguments = rows, sections, backwards, state, out, real, self.passes
                tile.launch(kernels.cascade, *arguments)
        return history if self.passes else power
