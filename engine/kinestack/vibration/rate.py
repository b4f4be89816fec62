"""The rate at which a recording was captured, which a video file need not state."""

from typing import Any, Literal, TypeAlias

from kinestack.errors import InputError, positive

Fps: TypeAlias = float | Literal["file"] | None
"""Frames a second; ``"file"`` accepts the rate that a video stores."""


def capture_rate(stack: Any, fps: Fps) -> tuple[float, str]:
    """The rate and where it came from; `stack` is None, or has a `Stack`'s source and rate."""
    if fps is not None and not (isinstance(fps, str) and fps == "file"):
        return positive("fps", fps), "given"
    if stack is None or stack.fps is None or stack.fps_source is None:
        raise InputError("frequencies need the frame rate, and none is known; give fps= (--fps)")
    if fps is None and stack.fps_source.startswith("video"):
        raise InputError(
            f"{stack.source} plays at {stack.fps:g} fps, but slow-motion video stores its playback "
            "rate, not its capture rate; give the capture rate with fps= (--fps), or accept the "
            "stored one with fps='file' (--fps file)"
        )
    return stack.fps, stack.fps_source


def checked_band(band: tuple[float, float] | None, fps: float) -> tuple[float, float] | None:
    """A band of frequencies in Hz that the frame rate can hold."""
    if band is None:
        return None
    try:
        low, high = (float(edge) for edge in band)
    except (TypeError, ValueError):
        raise InputError(f"band is {band!r}; give two frequencies in Hz, as in (20, 80)") from None
    if not 0 <= low < high:
        raise InputError(f"band is {low:g} to {high:g} Hz; give a low edge and then a higher one")
    if high > fps / 2:
        raise InputError(
            f"the band reaches {high:g} Hz, above the Nyquist limit of {fps / 2:g} Hz at {fps:g} "
            "frames a second; lower it, or correct fps= (--fps)"
        )
    return low, high
