"""The light that the codes of HDR video stand for, by the formulas of ITU-R BT.2100."""

import numpy as np

from kinestack.io.reader import Array

# The transfer characteristics of ITU-T H.273.
_PQ, _HLG = 16, 18


def light_table(transfer: int, top: int) -> tuple[Array, type, str] | None:
    """Return the light of the codes 0 to `top`, a type to hold it, and a note; None unless HDR."""
    if transfer not in (_PQ, _HLG):
        return None
    signal = np.linspace(0, 1, top + 1)
    if transfer == _HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = 65535 * np.where(signal <= 0.5, signal**2 / 3, bright).clip(0, 1)
        note = "HDR video (HLG) was converted to the scene's linear light, from 0 to 65535."
        return light.astype(np.float32), np.uint16, note
    power = signal ** (32 / 2523)
    ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
    light = 10000 * ratio ** (8192 / 1305)
    # These span more than 16 bits can hold.
    return light.astype(np.float32), np.float32, "HDR video (PQ) was converted to light in cd/m²."
