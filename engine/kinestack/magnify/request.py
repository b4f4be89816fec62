"""What a magnification is asked for: the method and its options."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from kinestack.errors import InputError
from kinestack.io.time_axis import Fps
from kinestack.magnify.verbs import (
    AMPLIFY,
    METHOD,
    MODEL,
    OF_METHODS,
    SMOOTHING,
    require_taken,
)
from kinestack.verbs import chosen
from kinestack.verbs.shared import ORIENTATIONS
from kinestack.vibration.cells import Region

Band: TypeAlias = tuple[float, float] | None


@dataclass(frozen=True)
class Request:
    method: str
    band: Band = None
    at: float | None = None
    gain: float | None = None
    fps: Fps = None
    levels: int | None = None
    orientations: int = ORIENTATIONS.default
    smoothing: int = SMOOTHING.default
    amplify: str = AMPLIFY.default
    amplitude: float | None = None
    region: Region = None
    model: str = MODEL.default

    @classmethod
    def checked(cls, method: str, **options: Any) -> Self:
        """Check all that can be checked without the frames."""
        require_taken(method := METHOD.checked(method), options)
        asked = cls(method, **options | chosen(OF_METHODS, options))
        if asked.band is not None and asked.at is not None:
            raise InputError("band and at both say what to magnify; give only one")
        if asked.amplify == "colour" and asked.band is None and asked.at is None:
            raise InputError(
                "a band is found only for motion; give that of the colour change with band= "
                "(--band), such as 0.8 to 2 Hz for a pulse"
            )
        return asked
