"""The flow of a stack, how far it can be trusted, and its derivatives."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array, host
from kinestack.choices import DeviceName, FlowMethod
from kinestack.errors import InputError, warn_of_recording
from kinestack.execution import Context, Memory, Progress, StackLike, running
from kinestack.execution.outputs import checked_out, require_room, store
from kinestack.flow import methods
from kinestack.flow.pairs import Pairs
from kinestack.flow.products import MEASURES, Derivatives, Measured, Vectors
from kinestack.flow.streaming import Fields, Product, open_frames, stream, stream_fields, stream_raw
from kinestack.flow.verbs import METHOD, PAIRS, SMOOTHNESS
from kinestack.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class Confidence(Result, kind="flow.confidence"):
    """Two measures of how far each vector of a flow can be trusted.

    Intensities are in units of the pair's contrast, which is its typical step from pixel to pixel.

    Attributes
    ----------
    eigenvalue : array, shape (fields, H, W)
        The smaller eigenvalue of the structure tensor. Where it is near zero, the patch is blank or
        a straight edge, and its flow was filled in from elsewhere.
    residual : array, shape (fields, H, W)
        The absolute difference between the first frame and the warped second frame. It is large at
        occlusions and where the flow is wrong.
    """

    eigenvalue: NDArray[Any]
    residual: NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Invariants(Result, kind="flow.invariants"):
    """The derivatives of a flow (u, v) that do not depend on the axes, per frame.

    Attributes
    ----------
    divergence : array, shape ([fields,] H, W)
        ∂u/∂x + ∂v/∂y, which is positive where the scene spreads.
    curl : array, shape ([fields,] H, W)
        ∂v/∂x − ∂u/∂y, which is positive where the scene turns clockwise on the screen.
    deformation : array, shape ([fields,] H, W)
        √((∂u/∂x − ∂v/∂y)² + (∂u/∂y + ∂v/∂x)²), the rate of shear.
    """

    divergence: NDArray[Any]
    curl: NDArray[Any]
    deformation: NDArray[Any]


def estimate(
    stack: StackLike,
    method: FlowMethod = METHOD.default,
    *,
    pairs: bool = PAIRS.default,
    mask: Any = None,
    smoothness: float = SMOOTHNESS.default,
    out: Any = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Estimate the optical flow from each frame to the next.

    Parameters
    ----------
    stack : array-like or path, shape (T, H, W)
        Frames of at least 8×8 pixels. Their type and scale do not change the answer.
    method : {"dis", "brox", "lucas-kanade", "horn-schunck", "normal"}
        "dis" suits most work, and "brox" is the most accurate. "normal" is the fastest, but gives
        only the component along the gradient, for motions of up to about a pixel.
    pairs : bool
        Whether the frames are separate pairs, A, B, A, B…, which give T / 2 fields.
    mask : array-like, shape (H, W), optional
        True at the pixels to use. The others have no influence, and their flow is NaN.
    smoothness : float
        A factor on the method's regularisation. Try 3 for noisy frames.
    out : array-like, optional
        Floats of the result's shape, such as an HDF5 dataset, to be filled and returned.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    array of float32, shape (T − 1, H, W, 2)
        How far each pixel of frame t has moved in frame t + 1, to the right and down, in pixels.
        Where the motion was lost the flow is NaN, and a `kinestack.RecordingWarning` says so.

    Examples
    --------
    >>> import numpy as np
    >>> scene = np.random.default_rng(0).random((64, 66))
    >>> flow = estimate([scene[:, 2:], scene[:, :-2]])
    >>> flow.shape, round(float(np.median(flow[..., 0])), 1)
    ((1, 64, 64, 2), 2.0)

    References
    ----------
    - T. Kroeger, R. Timofte, D. Dai and L. Van Gool, Fast optical flow using dense inverse search,
      European Conference on Computer Vision, 2016.
    - T. Brox, A. Bruhn, N. Papenberg and J. Weickert, High accuracy optical flow estimation based
      on a theory for warping, European Conference on Computer Vision, 2004.
    - B. D. Lucas and T. Kanade, An iterative image registration technique with an application to
      stereo vision, International Joint Conference on Artificial Intelligence, 1981.
    - B. K. P. Horn and B. G. Schunck, Determining optical flow, Artificial Intelligence, 1981.
    """
    chosen = methods.choose(method, smoothness)
    with running(device, memory, progress, stack) as context:
        frames = Pairs(open_frames(context, stack), pairs, mask)
        vectors, count = Vectors(frames.size), frames.count
        if out is None:
            remedy = "pass an HDF5 dataset or a Zarr array as out=, or use ks.flow.features"
            out = target = _allocate(context, count, [vectors], remedy)[0]
        else:
            target = checked_out(out, (count, *vectors.shape), stack, frames.source.stack)
        _fill([vectors], [target], stream(frames, chosen, [vectors]))
        warn_of_recording(frames.notes)
        return cast(NDArray[Any], out)


def confidence(
    stack: StackLike,
    flow: Any = None,
    *,
    method: FlowMethod = METHOD.default,
    pairs: bool = PAIRS.default,
    mask: Any = None,
    smoothness: float = SMOOTHNESS.default,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Confidence:
    """Measure how far each vector of a stack's flow can be trusted.

    Parameters
    ----------
    stack : array-like or path, shape (T, H, W)
        The frames.
    flow : array-like, shape (T − 1, H, W, 2), optional
        The flow to judge, from any program, in pixels per frame. By default it is estimated.
    method, pairs, mask, smoothness
        As in `estimate`. The frames are smoothed as this method smooths them.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Confidence
        The maps `eigenvalue` and `residual`, each of shape (T − 1, H, W).

    Examples
    --------
    >>> scene = np.random.default_rng(0).random((32, 33), np.float32)
    >>> confidence([scene[:, 1:], scene[:, :-1]]).residual.shape
    (1, 32, 32)

    References
    ----------
    - J. Shi and C. Tomasi, Good features to track, IEEE Conference on Computer Vision and Pattern
      Recognition, 1994.
    - S. Fazekas and D. Chetverikov, Analysis and performance evaluation of optical flow features
      for dynamic texture recognition, Signal Processing: Image Communication, 2007.
      doi:10.1016/j.image.2007.05.013
    """
    chosen = methods.choose(method, smoothness)
    with running(device, memory, progress, stack) as context:
        source = open_frames(context, stack)
        frames = Pairs(source, pairs, mask)
        count, size = frames.count, frames.size
        given = None if flow is None else Fields(context, flow)
        if given is not None and (given.source.frame_count, given.size) != (count, size):
            raise InputError(
                f"the flow does not belong to a stack of shape {source.shape}; "
                f"give one of shape {(count, *size, 2)}"
            )
        products = [Measured(size, measure, frames.holes) for measure in MEASURES.values()]
        maps = _allocate(context, count, products, "select fewer frames")
        eigenvalue, residual = _fill(products, maps, stream_raw(frames, chosen, products, given))
        recorded = source.provenance(
            **chosen.parameters, **frames.parameters, estimated=given is None
        )
        return Confidence(eigenvalue, residual, **recorded)


def invariants(
    flow: Any,
    *,
    spacing: int = 1,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Invariants:
    """Map the divergence, curl and deformation of a flow, by plain differences.

    Parameters
    ----------
    flow : array-like, shape (fields, H, W, 2) or (H, W, 2)
        Vectors to the right and down, in pixels per frame. An unknown vector (NaN, masked or above
        1e9) gives NaN nearby.
    spacing : int
        The differences reach this many pixels to each side, from 1 to 8.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Invariants
        Three maps in units of 1 per frame, each with the shape of one component of `flow`.

    Examples
    --------
    >>> y, x = np.indices((32, 32), np.float32)
    >>> spreading = 0.25 * np.stack([x, y], axis=-1)
    >>> float(invariants(spreading).divergence[16, 16])
    0.5

    References
    ----------
    - J. J. Koenderink and A. J. van Doorn, Invariant properties of the motion parallax field due to
      the movement of rigid bodies relative to an observer, Optica Acta, 1975.
    """
    with running(device, memory, progress, flow) as context:
        given = Fields(context, flow)
        product = Derivatives(given.size, spacing)
        empty = _allocate(context, given.source.frame_count, [product], "select fewer fields")
        (maps,) = _fill([product], empty, stream_fields(given, [product]))
        divergence, curl, deformation = maps[0] if given.single else maps.transpose(1, 0, 2, 3)
        recorded = given.source.provenance(spacing=product.spacing)
        return Invariants(divergence, curl, deformation, **recorded)


def _allocate(
    context: Context, count: int, products: Sequence[Product], remedy: str
) -> list[Array]:
    size = sum(4 * count * math.prod(product.shape) for product in products)
    require_room(context.home, size, remedy)
    arrays = [context.result_at_home((count, *product.shape), np.float32) for product in products]
    if context.is_at_home:
        for product, array in zip(products, arrays, strict=True):
            # Pages that were filled directly would not count against the budget.
            product.target = None if host.is_paged(array) else array
    return arrays


def _fill(
    products: Sequence[Product], arrays: list[Any], runs: Iterator[tuple[slice, list[Array]]]
) -> list[Any]:
    for fields, results in runs:
        for product, array, result in zip(products, arrays, results, strict=True):
            if product.target is None:
                store(array, fields, result)
    return arrays
