"""How figures are to be made for a paper. It holds for all that a report draws."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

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
    colours : str or None
        The colour map of levels. Frames stay grey, and signed maps red and blue.
    """

    pixel_size: tuple[float, float] | None = None
    shared: bool = False
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    vector: str | None = None
    tiff: bool = False
    colours: str | None = None

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Make this the style of what this thread draws."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def limits_of(self, key: str) -> tuple[float, float] | None:
        """The limits that were given for the map `key`."""
        return self.limits.get(key) or self.limits.get(key.rpartition(".")[2])

    def files_beside(self, name: str) -> list[str]:
        """The further files that a figure of this name may get."""
        return [f"{name}.{self.vector}"] * bool(self.vector) + [name + TIFF_SUFFIX] * self.tiff

    def scale_bar(self, columns: int, step: float | None = 1) -> ScaleBar | None:
        """A round length of at most a third of an image that has so many columns.

        Each column spans `step` pixels. None says that the image has no such scale.
        """
        if self.pixel_size is None or step is None:
            return None
        width = self.pixel_size[1] * step
        most = width * columns / 3
        decade = 10.0 ** math.floor(math.log10(most))
        length = max(step * decade for step in (0.5, 1, 2, 5) if step * decade <= most)
        factor, unit = next((u for u in _UNITS if length > 0.99 * u[0]), _UNITS[-1])
        return ScaleBar(length / width, f"{length / factor:g} {unit}")


_current: ContextVar[Style | None] = ContextVar("style", default=None)


def current() -> Style:
    """The style of the report at hand."""
    return _current.get() or Style()
