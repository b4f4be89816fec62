"""Dynamic speckle: activity maps of a stack, and of its slow, middle and fast components."""

from kinestack.speckle.analysis import Analysis, analyze
from kinestack.speckle.checks import Checks
from kinestack.speckle.comparison import Comparison, compare
from kinestack.speckle.corrections import Corrected, correct
from kinestack.speckle.descriptors import DESCRIPTORS, describe
from kinestack.speckle.scales import TimeScales, grain_size, rank_frequency

__all__ = [
    "DESCRIPTORS",
    "Analysis",
    "Checks",
    "Comparison",
    "Corrected",
    "TimeScales",
    "analyze",
    "compare",
    "correct",
    "describe",
    "grain_size",
    "rank_frequency",
]
