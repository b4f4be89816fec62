"""The base of all results."""

import os
import pkgutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from kinestack._version import __version__
from kinestack.files import expanded
from kinestack.manifest import REPORT
from kinestack.results.file import save
from kinestack.results.flaws import Flaws
from kinestack.results.record import Maps, Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _RecordedRate:
    """A result's `fps` from its parameters. Unlike a property, it gives way to a field."""

    def __get__(self, result: "Result | None", owner: type) -> float | None:
        if result is None:
            raise AttributeError("fps")  # Or a dataclass would take this for the field's default.
        rate, step = result.parameters.get("fps"), f"{result.parameters.get('frames')}::"
        return rate / int(step.split(":")[2] or 1) if isinstance(rate, int | float) else None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Record):
    """What an analysis found, and how it was run. Every result has these fields and methods.

    Attributes
    ----------
    parameters
        The options of the call, and the part of the file that was selected.
    source
        The path of the input, or ``"array"``.
    device
        Where it ran: ``"cpu"`` or ``"cuda:n"``.
    version
        The version of kinestack that ran it.
    exhibits
        What only the report shows, such as the first frame. A report does without any of them.
    flaws
        What the screening left out or repaired; None if that was nothing.
    fps : float or None
        The rate of the frames that were analysed; None if it is unknown, or there is no time axis.
    """

    parameters: dict[str, Any] = field(default_factory=dict)
    source: str = "array"
    device: str = "cpu"
    version: str = __version__
    exhibits: dict[str, Any] = field(default_factory=dict)
    flaws: Flaws | None = None
    fps = _RecordedRate()

    def __post_init__(self) -> None:
        for name in {"maps", "curves"} & vars(self).keys():
            object.__setattr__(self, name, Maps.of(getattr(self, name)))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the result as plain HDF5, which `kinestack.load` reads back.

        Parameters
        ----------
        path : path-like
            The file to write. It gets this name only once it is complete.
        overwrite : bool
            Whether an existing file may be replaced.
        """
        save(self.to_host(), path, overwrite)

    def exhibiting(self, **exhibits: Any) -> Self:
        """Return the same result with further `exhibits`."""
        return replace(self, exhibits=self.exhibits | exhibits)

    def recording(self, **parameters: Any) -> Self:
        """Return the same result with further `parameters`."""
        return replace(self, parameters=self.parameters | parameters)

    def report(
        self,
        folder: str | os.PathLike[str],
        *,
        pixel_size: float | str | None = None,
        colour_limits: str | dict[str, tuple[float, float]] | None = None,
        colour_map: str | None = None,
        vector: str | None = None,
        tiff: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Write the figures, the tables and ``report.html``, as ``kinestack report`` does.

        Parameters
        ----------
        folder : path-like
            The folder to write into.
        pixel_size : float or str, optional
            The size of a pixel on the sample, for scale bars: µm, or text such as ``"0.04mm"``.
        colour_limits : "shared" or dict, optional
            One colour scale for each row of maps, or fixed limits such as ``{"gd": (0, 9e5)}``.
        colour_map : str, optional
            The name of one of Matplotlib's colour maps, in place of viridis.
        vector : "svg" or "pdf", optional
            Save each figure in this format too.
        tiff : bool
            Save the values of the maps as float TIFF too.
        overwrite : bool
            Whether an earlier report in the folder may be replaced.

        Returns
        -------
        pathlib.Path
            The path of ``report.html``.
        """
        figures = {"pixel_size": pixel_size, "colour_limits": colour_limits, "vector": vector}
        report = _above("runner:report")
        report(self, out=folder, colour_map=colour_map, tiff=tiff, overwrite=overwrite, **figures)
        return expanded(folder) / REPORT

    def plot(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Show a figure of the report with Matplotlib.

        Parameters
        ----------
        name
            The name of the figure's file, without ``.png``; by default the first figure.
        ax
            The axes to draw on; by default those of a new figure of pyplot's.

        Returns
        -------
        matplotlib.axes.Axes
            The axes, which show the figure as one image.
        """
        axes: Axes = _above("notebook.views:plot")(self, name, ax)
        return axes

    def to_pandas(self, name: str | None = None) -> Any:
        """Return a table of the report. This needs the extra ``notebook``.

        Parameters
        ----------
        name
            The name of the table's file, without ``.csv``; by default the first table.

        Returns
        -------
        pandas.DataFrame
            The rows and columns of that file.
        """
        return _above("notebook.views:data_frame")(self, name)

    def to_xarray(self) -> Any:
        """Return the arrays with named axes and units. This needs the extra ``notebook``.

        Returns
        -------
        xarray.Dataset
            Its axes ``y`` and ``x`` are in µm if the size of a pixel is known.
        """
        return _above("notebook.datasets:dataset")(self)

    def _repr_html_(self) -> str:
        return str(_above("notebook.views:html")(self))


def _above(name: str) -> Any:
    """Return a function of `kinestack.app`, which stands above the results and so comes later."""
    return pkgutil.resolve_name(f"kinestack.app.{name}")
