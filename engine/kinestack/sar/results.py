"""What the radar functions return."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack import backend
from kinestack.execution import Context
from kinestack.results import Result
from kinestack.sar.scene import Scene
from kinestack.sar.survey import Speckle


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Result, kind="sar.segmentation"):
    """An image cut into regions. Images have a first axis of layers if the input has.

    Attributes
    ----------
    labels : (H, W) int32
        Regions are numbered from 0, and missing pixels are −1.
    cartoon : ([layers,] H, W)
        Each region's mean intensity, in the input's scale; for polarimetric data, the determinant
        of its mean matrix. Missing pixels are NaN.
    ratio : ([layers,] H, W)
        The intensity over its region's mean; for polarimetric data, tr(mean⁻¹·Z)/p. It is pure
        speckle of mean one where the regions are right.
    regions : dict of arrays
        A table with one row for each label: ``label``, ``pixels``, the centroid's ``row`` and
        ``column``, and ``mean``, or ``determinant`` and ``covariance``. Some have ``texture``.
    speckle : Speckle
        The looks and the correlation that were used.
    texture : ([layers,] H, W) or None
        Each region's texture measure, after `segment_texture`.
    ratio_variance : float or None
        The variance of `ratio` inside the regions, over that of the speckle. It is 1 where the
        regions are right; more means texture, or detail too faint to be told from speckle.
    """

    labels: NDArray[Any]
    cartoon: NDArray[Any]
    ratio: NDArray[Any]
    regions: dict[str, NDArray[Any]]
    speckle: Speckle
    texture: NDArray[Any] | None = None
    ratio_variance: float | None = None

    @property
    def count(self) -> int:
        """The number of regions."""
        return len(self.regions["label"])

    def __repr__(self) -> str:
        size = "×".join(map(str, self.cartoon.shape))
        return (
            f"<Segmentation of {size} into {self.count:,} regions, {self.speckle.looks:.3g}-look>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Colouring(Result, kind="sar.colouring"):
    """Regions painted with a statistic. ``np.asarray`` gives the image.

    Attributes
    ----------
    image : ([layers,] H, W)
        NaN outside the regions, and where the statistic is undefined.
    labels : (H, W) int32
        As given, with −1 at missing pixels.
    regions : dict of arrays
        A table with one row for each label: ``label``, ``pixels``, ``row``, ``column``, and every
        statistic under its name.
    """

    image: NDArray[Any]
    labels: NDArray[Any]
    regions: dict[str, NDArray[Any]]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(backend.to_host(self.image), dtype, copy=copy)


@dataclass(frozen=True, eq=False, repr=False)
class Classification(Result, kind="sar.classification"):
    """Regions grouped into classes of backscatter.

    Attributes
    ----------
    classes : (H, W) int16
        Numbered from 0 for the darkest, with −1 outside the regions.
    labels : (H, W) int32
        The regions.
    regions : dict of arrays
        As in `Segmentation`, with each region's ``class``, and its intensity in ``dB`` averaged
        over its layers.
    table : dict of arrays
        One row for each ``class``: its ``regions``, its ``pixels``, their ``share`` of all that
        have a class, and the mean of their regions' ``dB``.
    """

    classes: NDArray[Any]
    labels: NDArray[Any]
    regions: dict[str, NDArray[Any]]
    table: dict[str, NDArray[Any]]


def finished(
    context: Context,
    scene: Scene,
    painted: dict[str, Any],
    columns: dict[str, NDArray[Any]],
    options: dict[str, Any],
) -> dict[str, Any]:
    """The fields that every result has."""
    table = {
        name: context.deliver(column) for name, column in (painted["regions"] | columns).items()
    }
    nodata: dict[str, float] = {} if scene.nodata is None else {"nodata": float(scene.nodata)}
    parameters = {**getattr(scene.data, "selection", {}), "scale": scene.scale, **nodata, **options}
    record = {"parameters": parameters, "source": scene.name, "device": context.device.name}
    return painted | {"regions": table} | record
