"""Bringing several values per pixel down to one: a chosen channel, or luma."""

from pathlib import Path
from typing import Any

import numpy as np

from kinestack.errors import InputError
from kinestack.io.reader import Array

LUMA_NOTE = "Colour was reduced to luma; choose a channel to use one colour alone."
MOSAIC_NOTE = "The colour sensor's raw mosaic is read as stored, not interpolated."

COLOURS = ("red", "green", "blue")
_NAMES = {"luma": "luma"} | {key: name for name in COLOURS for key in (name, name[0])}


def parse_channel(channel: Any) -> int | str | None:
    """Return an index, or one of "red", "green", "blue" and "luma"."""
    if channel is None:
        return None
    text = str(channel).strip().lower()
    if text.isdecimal():
        return int(text)
    if text not in _NAMES:
        raise InputError(f"channel is {channel!r}; give red, green, blue, luma or an index from 0")
    return _NAMES[text]


def choose(channel: int | str | None, count: int, colour: bool, source: Path | str) -> int | None:
    """Return the index to take from `count` channels, or None for their luma.

    `colour` says that the first three are red, green and blue. Otherwise they are unrelated
    measurements, which are mixed only on request.
    """
    if count == 1:
        if channel in (None, 0, "luma"):
            return 0
        raise InputError(f"{source} is grey and has no channel {channel}; leave channel out")
    if channel is None and colour:
        return None
    if isinstance(channel, str) and count in (3, 4):
        return None if channel == "luma" else COLOURS.index(channel)
    if isinstance(channel, int) and channel < count:
        return channel
    missing = "" if channel is None else f", and no channel {channel}"
    raise InputError(
        f"{source} has {count} channels{missing}; "
        f"choose one from 0 to {count - 1} with channel= (--channel)"
    )


def to_grey(pixels: Array, index: int | None) -> Array:
    """Return one channel of an (H, W, C) image or, for None, its BT.601 luma in the same type."""
    if index is not None:
        return pixels[..., index]
    if pixels.dtype == np.uint8:
        from PIL import Image

        return np.asarray(Image.fromarray(pixels).convert("L"))
    red, green, blue = (pixels[..., k].astype(np.result_type(pixels, float)) for k in range(3))
    # Written around green, so that equal channels give exactly their value.
    with np.errstate(invalid="ignore"):
        luma = green + 0.299 * (red - green) + 0.114 * (blue - green)
    grey: Array = (luma if pixels.dtype.kind in "fc" else np.rint(luma)).astype(pixels.dtype)
    return grey
