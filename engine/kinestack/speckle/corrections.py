"""The corrections, which `kinestack.speckle` offers beside its analyses."""

from kinestack.quality.corrections import Corrected, correct

__all__ = ["Corrected", "correct"]
