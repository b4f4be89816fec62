"""Given regions painted with a statistic of their pixels: `colour_regions`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.choices import DeviceName, RadarScale, RegionStatistic
from kinestack.execution import Memory, Progress, running
from kinestack.sar.laws import Texture
from kinestack.sar.painting import paint
from kinestack.sar.results import Colouring, Segmentation, finished
from kinestack.sar.scene import Image, Scene, first_layer
from kinestack.sar.survey import sample
from kinestack.sar.user_regions import measured
from kinestack.sar.verbs import BY, STATISTICS, TEXTURES

_UNIFORM = 1e-6
"""A measure below this is the rounding of float32."""


def colour_regions(
    image: Image,
    labels: Any,
    scale: RadarScale | None = None,
    *,
    by: RegionStatistic = BY.default,
    nodata: float | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Colouring:
    """Paint each region with a statistic of its intensity, in each layer.

    Parameters
    ----------
    image, scale, nodata
        As in `segment`. Each date and each polarimetric channel is a layer.
    labels : array-like of shape (H, W), path or Segmentation
        The regions, as in `merge`.
    by : {"mean", "blacknell-tough", "log", "order", "contrast"}
        The statistic to paint. The mean is in the input's scale, and the next two are the measures
        of `segment_texture`. The order is that of the most likely gamma distribution, and the
        contrast is the standard deviation over the mean.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Colouring
        The painted `image`, of shape ([layers,] H, W), and a table of `regions` with all five
        statistics.

    Examples
    --------
    >>> image = np.array([[1.0, 3.0], [4.0, 4.0]])
    >>> colour_regions(image, [[0, 0], [1, 1]], "intensity").image.tolist()
    [[2.0, 2.0], [4.0, 4.0]]

    References
    ----------
    - C. Oliver and S. Quegan, Understanding Synthetic Aperture Radar Images, Artech House, 1998.
    - D. Blacknell and R. J. A. Tough, Parameter estimation for the K-distribution based on z
      log(z), IEE Proceedings - Radar, Sonar and Navigation, 2001.
    """
    BY.checked(by)
    if scale is None and isinstance(labels, Segmentation):
        scale = labels.parameters.get("scale")
    with running(device, memory, progress, first_layer(image)) as context:
        scene = Scene(context, image, scale, nodata)
        sample(scene)
        layers = scene.layers * scene.channels
        laws = [Texture(layers, scene.floor, gaps=scene.has_gaps, measure=m) for m in TEXTURES]

        def features(xp: Any, values: Array) -> Array:
            plain, end = laws[0].features(xp, values), 3 * layers
            parts = plain[..., :end], xp.square(plain[..., :layers]), plain[..., end:]
            return xp.concatenate(parts, axis=2)

        mosaic, names = measured(context, scene, labels, features, 4 * layers)
        sums = mosaic.graph.sums
        (floored, first), (_, second) = (law.moments(np, sums) for law in laws)
        mean, square = laws[0].averages(np, sums, (4, 1))[:, ::3, :, 0].swapaxes(0, 1)
        contrast = np.sqrt(np.maximum(square - mean * mean, 0)) / floored
        values = scene.in_own_scale(mean), first, second, _gamma_order(second - first), contrast
        seen = (scene.per_layer(laws[0].where_seen(column, sums)) for column in values)
        columns = dict(zip(STATISTICS, seen, strict=True))
        painted = paint(mosaic, scene, {"image": columns[by]}, names=names)
        return Colouring(**finished(context, scene, painted, columns, {"by": by}))


def _gamma_order(gap: NDArray[np.float64]) -> NDArray[np.float64]:
    """Solve ln k − ψ(k) = ln⟨I⟩ − ⟨ln I⟩ by Newton's method; NaN for pixels that are all alike."""
    from scipy import special

    gap = np.where(gap > _UNIFORM, gap, np.nan)
    order = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(3):
        excess = np.log(order) - special.digamma(order) - gap
        order -= excess / (1 / order - special.polygamma(1, order))
    return np.asarray(order)
