"""What a magnification is asked for: the method and its options."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self, TypeAlias

from kinestack.errors import InputError, positive, whole
from kinestack.io.time_axis import Fps
from kinestack.magnify import tracking
from kinestack.pyramid import filters
from kinestack.vibration.cells import Region

Band: TypeAlias = tuple[float, float] | None

GAIN = 20.0
METHODS = {
    "phase": ("orientations", "smoothing"),
    "riesz": ("smoothing",),
    "eulerian": ("amplify", "amplitude"),
    "large-motion": ("region", "model", "orientations", "smoothing"),
}
"""Each method's own options."""
COMMON = "band", "gain", "fps", "levels"

_MOST_GAIN = 1e6
_MOST_SMOOTHING = 100


@dataclass(frozen=True)
class Request:
    method: str
    band: Band = None
    gain: float = GAIN
    fps: Fps = None
    levels: int | None = None
    orientations: int = 4
    smoothing: int = 1
    amplify: str = "motion"
    amplitude: float | None = None
    region: Region = None
    model: str = "translation"

    @classmethod
    def checked(cls, method: str, **options: Any) -> Self:
        """Check all that can be checked without the frames."""
        name = str(method).replace("_", "-")
        if name not in METHODS:
            raise InputError(f"method is {method!r}; give one of {', '.join(METHODS)}")
        for option in options.keys() - {*COMMON, *METHODS[name]}:
            takers = " or ".join(other for other, own in METHODS.items() if option in own)
            remedy = f"leave it out, or use the method {takers}" if takers else "check its spelling"
            raise InputError(f"{option} is not an option of the method {name}; {remedy}")
        asked = cls(name, **options)
        if not isinstance(asked.gain, Real) or not -1 <= float(asked.gain) <= _MOST_GAIN:
            raise InputError(f"gain is {asked.gain!r}; give a number from −1 to 10⁶, such as 20")
        whole("smoothing", asked.smoothing, 0, _MOST_SMOOTHING)
        amplify = "colour" if asked.amplify == "color" else asked.amplify
        if amplify not in ("motion", "colour"):
            raise InputError(f"amplify is {amplify!r}; give motion or colour")
        if amplify == "colour" and asked.band is None:
            raise InputError(
                "a band is found only for motion; give that of the colour change with band= "
                "(--band), such as 0.8 to 2 Hz for a pulse"
            )
        if asked.model not in tracking.MODELS:
            raise InputError(f"model is {asked.model!r}; give translation or affine")
        if asked.amplitude is not None:
            positive("amplitude", asked.amplitude)
        filters.check_orientations(asked.orientations)
        return replace(asked, amplify=amplify, gain=float(asked.gain))
