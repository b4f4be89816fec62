"""How figures are to be made for a paper. It holds for all that a job draws."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kinestack.errors import InputError, positive

VECTOR_FORMATS = ("svg", "pdf")
TIFF_SUFFIX = "-float.tif"

_UNITS = ((1e6, "m"), (1e3, "mm"), (1, "µm"), (1e-3, "nm"))


class ScaleBar(NamedTuple):
    pixels: float
    label: str


@dataclass(frozen=True)
class Style:
    """The default draws PNG files alone, with no scale bar and robust colour limits for each map.

    Attributes
    ----------
    pixel_size : (height, width) or None
        Of a pixel of the maps, on the sample, in µm.
    shared : bool
        Whether the maps of one quantity in a figure have the same colour limits.
    limits : dict
        Colour limits by quantity, as ``"gd"``, or for one of its maps, as ``"P3.gd"``.
    vector : "svg", "pdf" or None
        Another format in which each figure is saved.
    tiff : bool
        Whether the values of each figure of maps are saved as float TIFF.
    """

    pixel_size: tuple[float, float] | None = None
    shared: bool = False
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    vector: str | None = None
    tiff: bool = False

    def __post_init__(self) -> None:
        for size in self.pixel_size or ():
            if not 1e-6 < positive("the pixel size", size) < 1e9:
                raise InputError(f"the pixel size is {size:g} µm; give its size on the sample")
        for name, (low, high) in self.limits.items():
            if not -math.inf < low < high < math.inf:
                raise InputError(f"the colour limits of {name} are {low:g}:{high:g}; give low:high")
        if self.vector not in (None, *VECTOR_FORMATS):
            raise InputError(f"the vector format is {self.vector!r}; give svg or pdf")

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Make this the style of what this thread draws."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def recorded(self) -> dict[str, Any]:
        """What a result should keep among its parameters."""
        return {} if self.pixel_size is None else {"pixel_size_um": list(self.pixel_size)}

    def require_known(self, quantities: Collection[str], parts: Collection[str] = ()) -> None:
        """Refuse limits for a map that the job does not draw, before its work begins."""
        for name in self.limits:
            part, dot, quantity = name.rpartition(".")
            if quantity not in quantities or (dot and part not in parts):
                prefixes = f", alone or after {'. or '.join(parts)}." if parts else ""
                raise InputError(
                    f"there is no map {name!r} to set colour limits for; "
                    + (f"use {', '.join(quantities)}{prefixes}" if quantities else "leave them out")
                )

    def limits_of(self, key: str) -> tuple[float, float] | None:
        """The limits that were given for the map `key`."""
        return self.limits.get(key) or self.limits.get(key.rpartition(".")[2])

    def files_beside(self, name: str) -> list[str]:
        """The further files that a figure of this name may get."""
        return [f"{name}.{self.vector}"] * bool(self.vector) + [name + TIFF_SUFFIX] * self.tiff

    def scale_bar(self, columns: int) -> ScaleBar | None:
        """A round length of at most a third of an image that has so many columns."""
        if self.pixel_size is None:
            return None
        most = self.pixel_size[1] * columns / 3
        decade = 10.0 ** math.floor(math.log10(most))
        length = max(step * decade for step in (0.5, 1, 2, 5) if step * decade <= most)
        factor, unit = next((u for u in _UNITS if length > 0.99 * u[0]), _UNITS[-1])
        return ScaleBar(length / self.pixel_size[1], f"{length / factor:g} {unit}")


_current: ContextVar[Style | None] = ContextVar("style", default=None)


def current() -> Style:
    """The style of the job at hand."""
    return _current.get() or Style()
