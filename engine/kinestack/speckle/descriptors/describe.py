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
    """Map the activity of each pixel over time, by the descriptors of dynamic speckle.

    With x[k] for a pixel's value in frame k, and d = x[k+1] − x[k], the default descriptors are:

    - ``mean``, ``std`` (ddof 0) and ``range`` (max − min), over time
    - ``snr``, the signal-to-noise ratio mean/std, and the temporal ``contrast`` std/mean
    - ``avd``, the absolute value of the differences: the mean of |d|
    - ``fujii``, Fujii's index: Σ|d|/(x[k] + x[k+1])
    - ``gd``, the generalised differences: Σ over k < l of |x[k] − x[l]|
    - ``wgd``, the weighted generalised differences: Σₖ Σₗ pₗ·|x[k] − x[k+l]|
    - ``lasca``, laser speckle contrast analysis: std/mean in a window of one frame

    These are computed on request:

    - ``inertia``, the inertia moment: the mean of d²
    - ``rvd``, the regular value of the differences: the mean of d
    - ``ptd``, the parameterised temporal difference: the mean of |d|ᵖ
    - ``mhi``, the motion history image: 255·Σₖ k·(|dₖ| > U)/Σₖ k, with k from 1
    - ``skewness`` and ``kurtosis`` (not excess), over time
    - ``decorrelation``: the share of the pattern's correlation that is lost in one frame, in a
      window a few grains wide. Only this one does not count the camera's noise as activity.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    names : str or sequence of str
        The descriptors to compute, or ``"all"``. The default is the ten of `DESCRIPTORS`.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    wgd_weights : sequence of float
        The weights pₗ of the lags l = 1, 2, … in ``wgd``.
    lasca_frame : int, optional
        The frame of ``lasca``, counted from 0. By default it is N // 2.
    lasca_window : int
        The odd side of its window in pixels. Windows leave out what lies past the edge or is
        masked.
    ptd_power : float
        The power p of ``ptd``, at most 8.
    mhi_threshold : float
        The change U in grey levels above which ``mhi`` counts a pixel as moving.
    gain : float, optional
        The camera's electrons per grey level, which refines the estimate of its noise.
    device, memory, progress, client
        As in `kinestack.pca.fit`.

    Returns
    -------
    dict of (H, W) float32, or float64 for float64 data
        A map for each name. It is NaN at pixels that are masked or not finite, and where a ratio is
        undefined. Ratios have no unit, ``decorrelation`` is per frame, ``mhi`` runs to 255, and the
        others are in grey levels or their powers.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> maps = ks.speckle.describe(np.uint8([1, 3, 2]).reshape(3, 1, 1), ["avd", "gd"])
    >>> maps["avd"].item(), maps["gd"].item()
    (1.5, 4.0)

    References
    ----------
    - H. Fujii and others, "Evaluation of blood flow by laser speckle image sensing", Applied Optics
      26, 5321–5325 (1987).
    - R. Arizaga and others, "Display of local activity using dynamical speckle patterns", Optical
      Engineering 41, 287–294 (2002).
    - R. A. Braga and others, "Evaluation of activity through dynamic laser speckle using the
      absolute value of the differences", Optics Communications 284, 646–650 (2011).
    - R. Arizaga, M. Trivi and H. Rabal, "Speckle time evolution characterization by the
      co-occurrence matrix analysis", Optics and Laser Technology 31, 163–169 (1999).
    - J. D. Briers and S. Webster, "Laser speckle contrast analysis (LASCA): a nonscanning,
      full-field technique for monitoring capillary blood flow", Journal of Biomedical Optics 1,
      174–179 (1996).
    - P. D. Minz and A. K. Nirala, "Intensity based algorithms for biospeckle analysis", Optik 125,
      3633–3636 (2014).
    - R. P. Godinho and others, "Online biospeckle assessment without loss of definition and
      resolution by motion history image", Optics and Lasers in Engineering 50, 366–372 (2012).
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
