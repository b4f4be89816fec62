"""Activity descriptors: their names, their options, and their maps for a plain stack."""

from collections.abc import Sequence

from kinestack.backend import Array
from kinestack.choices import Descriptors, DeviceName
from kinestack.execution import Client, Memory, Progress, Source, StackLike, running
from kinestack.pca.pixels import Mask, select
from kinestack.results import Maps
from kinestack.speckle.descriptors.decorrelation import Camera
from kinestack.speckle.descriptors.maps import activity_maps
from kinestack.speckle.descriptors.request import Request
from kinestack.speckle.options import (
    DECORRELATION,
    DESCRIPTORS,
    LASCA_WINDOW,
    MHI_THRESHOLD,
    PTD_POWER,
    WGD_WEIGHTS,
)

__all__ = ["DESCRIPTORS", "describe"]


def describe(
    stack: StackLike,
    names: Descriptors = DESCRIPTORS,
    *,
    mask: Mask = None,
    wgd_weights: Sequence[float] = WGD_WEIGHTS.default,
    lasca_frame: int | None = None,
    lasca_window: int = LASCA_WINDOW.default,
    ptd_power: float = PTD_POWER.default,
    mhi_threshold: float = MHI_THRESHOLD.default,
    gain: float | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> dict[str, Array]:
    """Map the activity of each pixel over time.

    With d = x[k+1] − x[k], the descriptors are ``mean``; ``std`` (ddof 0); ``snr`` = mean/std;
    ``contrast`` = std/mean; ``range`` = max − min; ``avd`` = mean |d|; ``fujii`` =
    Σ|d|/(x[k] + x[k+1]); ``gd`` = Σ over k < l of |x[k] − x[l]|; ``wgd`` =
    Σₖ Σₗ pₗ·|x[k] − x[k+l]|; and ``lasca``, the std/mean of a window in one frame.

    On request there are also ``inertia`` = mean d²; ``rvd`` = mean d; ``ptd`` = mean |d|ᵖ;
    ``mhi``, the motion history 255·Σₖ k·[|dₖ| > U]/Σₖ k with k from 1; and the ``skewness`` and
    ``kurtosis`` (not excess) over time.

    All of those count the camera's noise as activity. ``decorrelation`` does not: it is the share
    of the pattern's correlation that is lost in a frame, in a window a few grains wide.

    Parameters
    ----------
    stack : (N, H, W)
        A `Stack`, a path, or a NumPy, CuPy, DLPack, h5py or Zarr array.
    names
        The descriptors to compute; the first ten by default, or ``"all"``.
    mask : (H, W) bool, "auto" or None
        The pixels to use; ``"auto"`` leaves out unlit areas.
    wgd_weights
        The weights pₗ of the lags l = 1, 2, ….
    lasca_frame, lasca_window
        The frame, N // 2 by default, and the odd side of the window. Windows leave out what lies
        past the edge or is masked.
    ptd_power, mhi_threshold
        The power p, and the change U in grey levels above which a pixel has moved.
    gain
        The camera's electrons for each grey level, which refines the estimate of its noise.
    device, memory, progress, client
        As in `kinestack.pca.fit`.

    Returns
    -------
    dict of (H, W) float32, or float64 for float64 data
        NaN at pixels that are masked or not finite, and where a ratio is undefined.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> stack = np.array([1, 3, 2], np.uint8).reshape(3, 1, 1)
    >>> {name: image.item() for name, image in ks.speckle.describe(stack, ["avd", "gd"]).items()}
    {'avd': 1.5, 'gd': 4.0}
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack, laser=True)
        request = Request.checked(source, names, locals())
        pixels = select(mask, source)
        request.check_values(pixels)
        camera = (
            Camera(source, pixels, request.gain) if DECORRELATION in request.descriptors else None
        )
        return Maps(activity_maps(source, pixels, request, camera)["original"])
