"""From a stack to its covariance, and to the model of its principal components."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import (
    Client,
    Memory,
    Progress,
    Source,
    StackLike,
    running,
)
from kinestack.pca import solvers
from kinestack.pca.model import PrincipalComponents
from kinestack.pca.moments import check_size, frame_variances, moments
from kinestack.pca.pixels import Mask, ValidPixels, mask_name, select
from kinestack.verbs import Option
from kinestack.verbs.values import Positive

_TOLERANCE = Option("tolerance", solvers.TOLERANCE, Positive(), "The largest relative residual.")


def covariance(
    stack: StackLike,
    *,
    mask: Mask = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> NDArray[Any]:
    """Return the covariance between a stack's frames, taken over their pixels.

    It is S = X·Xᵀ/(M − 1), where row k of X holds the M pixels of frame k, less their mean.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    device, memory, progress, client
        As in `kinestack.pca.fit`.

    Returns
    -------
    (N, N) float64
        The covariance, in squared grey levels.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.pca.covariance(np.uint8([[[0, 2, 4]], [[4, 2, 0]]]))
    array([[ 4., -4.],
           [-4.,  4.]])

    References
    ----------
    - I. T. Jolliffe, "Principal Component Analysis", 2nd edition, Springer (2002).
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack)
        check_size(source)
        return context.deliver(moments(source, select(mask, source))[1])


def fit(
    stack: StackLike,
    *,
    components: int | None = None,
    tolerance: float = solvers.TOLERANCE,
    mask: Mask = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    client: Client = None,
) -> PrincipalComponents:
    """Find the principal components of a stack's frames.

    Each frame, less its mean, is one variable, and each pixel is one observation. The components
    are the eigenvectors of the frames' covariance S. In dynamic speckle they run from slow to fast.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or a NumPy, CuPy, DLPack, h5py or
        Zarr array of any real type. It is never changed.
    components : int, optional
        How many of the leading components to find. By default that is all of them for up to 2,048
        frames. A longer record gets 256, or 128 if it has over 2²⁷ samples. A frame of few pixels
        may give fewer.
    tolerance : float
        Where the components are found by iteration, each eigenvector e and its eigenvalue λ meet
        ‖S·e − λ·e‖ ≤ tolerance·λ.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all. A pixel that is not
        finite in some frame is always left out.
    device : "auto", "cpu", "cuda" or "cuda:n"
        Where to compute. ``"auto"`` takes the GPU that holds the data, or else any usable GPU, or
        else the CPU. ``"cuda"`` and ``"cuda:n"`` (the GPU with the number n) raise
        `kinestack.DeviceError` if that GPU cannot be used, and never fall back to the CPU. On any
        device, arrays come back where the input lives: as NumPy arrays for files and host data, and
        as CuPy arrays for data on a GPU.
    memory : int or str, optional
        The budget for working memory, in bytes or as text such as ``"2GB"`` or ``"512MiB"``. It
        holds for the host and the GPU alike. By default it is half of the host's free memory and
        80% of the GPU's. A stack that does not fit is read in parts, and a result that does not fit
        is backed by scratch space on disk. Work that cannot be split is refused with
        `kinestack.InputError`. The budget and the device change results only by rounding.
    progress : bool or callable, optional
        True shows a bar on standard error, or in a notebook's cell. A function is called on the
        calling thread as ``progress(stage, done, total)``, with the name of the stage and two
        counts, and can stop the job by raising an exception. By default nothing is shown.
    client : dask.distributed.Client or str, optional
        A Dask cluster, or its scheduler's address, whose workers share out the rows of a file.
        `device` and `memory` then hold for each worker.

    Returns
    -------
    PrincipalComponents
        The eigenvalues and eigenvectors, with methods that give the component images and filter the
        stack.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> scene = np.random.default_rng(0).integers(0, 80, (32, 32), np.uint8)
    >>> model = ks.pca.fit(np.stack([scene, 2 * scene, 3 * scene]))
    >>> model.weights.round(6)
    array([1., 0., 0.])

    References
    ----------
    - I. T. Jolliffe, "Principal Component Analysis", 2nd edition, Springer (2002).
    - J. M. López-Alonso and others, "Dynamic speckle analysis using multivariate techniques",
      Journal of Optics 17, 035609 (2015). doi:10.1088/2040-8978/17/3/035609
    - G. H. Golub and C. F. Van Loan, "Matrix Computations", 4th edition, Johns Hopkins University
      Press (2013), for the block Lanczos method.
    """
    with running(device, memory, progress, stack, client) as context:
        source = Source(context, stack, least_frames=2)
        count = _checked_count(components, source)
        tolerance = _TOLERANCE.checked(tolerance)
        solvers.check_size(source, count)
        model = decompose(source, select(mask, source), mask_name(mask), count, None, tolerance)
        return model.delivered(context)


def _checked_count(components: int | None, source: Source) -> int:
    if components is None:
        return solvers.held_count(source)
    frames = source.frame_count
    is_whole = isinstance(components, Integral) and not isinstance(components, bool)
    if not (is_whole and 1 <= components <= frames):
        raise InputError(
            f"components is {components!r}; give a whole number from 1 to {frames}, "
            "the number of frames"
        )
    return int(components)


def decompose(
    source: Source,
    pixels: ValidPixels,
    mask: str | None,
    count: int | None = None,
    meanwhile: Callable[[], object] | None = None,
    tolerance: float = solvers.TOLERANCE,
) -> PrincipalComponents:
    """The model of a checked source. Its eigenvectors are on the device, and the rest on the host.

    It holds `count` components, or as many as `solvers.held_count` says. A full eigendecomposition
    leaves a GPU mostly idle, so there `meanwhile` queues work beside it.
    """
    context, frames = source.context, source.frame_count
    means, found = solvers.solve(
        source, pixels, count or solvers.held_count(source), tolerance, meanwhile
    )
    xp, courses = context.xp, found.courses
    courses *= xp.sign(courses[xp.arange(len(courses)), xp.abs(courses).argmax(axis=1)])[:, None]
    is_whole = len(courses) == frames
    model = PrincipalComponents(
        found.values,
        (context.hold_on_gpu if is_whole else context.hold_on_device)(courses).T,
        means,
        pixels.count,
        pixels.mask,
        None if is_whole else frame_variances(source, pixels, means),
        found.residual,
        **source.provenance(mask=mask),
    )
    values, means = model._summary.eigenvalues, model._summary.frame_means
    if np.sqrt(values[0]) <= 1e-14 * np.abs(means).max():
        raise InputError(
            "the stack is constant: no frame has any contrast, so it has no components; "
            "check the channel, the region and the exposure"
        )
    return model.moved(eigenvalues=values, frame_means=means)
