"""The checks and corrections, which `kinestack.speckle` offers beside its analyses."""

from kinestack.quality.checks import Checks
from kinestack.quality.corrections import Corrected, correct

__all__ = ["Checks", "Corrected", "correct"]
