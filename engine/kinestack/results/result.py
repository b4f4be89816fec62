"""The base of all results."""

import os
import pkgutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from kinestack._version import __version__
from kinestack.files import expanded
from kinestack.manifest import REPORT
from kinestack.results.file import save
from kinestack.results.flaws import Flaws
from kinestack.results.record import Record


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Record):
    """What an analysis found, and how it was run.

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
    """

    parameters: dict[str, Any] = field(default_factory=dict)
    source: str = "array"
    device: str = "cpu"
    version: str = __version__
    exhibits: dict[str, Any] = field(default_factory=dict)
    flaws: Flaws | None = None

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the result as plain HDF5, which `kinestack.load` reads back."""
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
        """Write the figures, the tables and ``report.html`` into `folder`, and return that page.

        The options are those of ``kinestack report``. A bare `pixel_size` is in µm.
        """
        # The pages stand above the results, so they are looked up when they are needed.
        report = pkgutil.resolve_name("kinestack.app.runner:report")
        figures = {"pixel_size": pixel_size, "colour_limits": colour_limits, "vector": vector}
        report(self, out=folder, colour_map=colour_map, tiff=tiff, overwrite=overwrite, **figures)
        return expanded(folder) / REPORT
