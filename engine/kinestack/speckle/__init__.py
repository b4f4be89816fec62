"""Dynamic speckle: activity maps of a stack, and of its slow, middle and fast components."""

from kinestack.speckle.analysis import Analysis, analyze
from kinestack.speckle.bands import band_pass, band_power
from kinestack.speckle.checks import Checks
from kinestack.speckle.comparison import Comparison, compare
from kinestack.speckle.contrasts import contrast
from kinestack.speckle.corrections import Corrected, correct
from kinestack.speckle.decay import correlation_time, flow_index
from kinestack.speckle.descriptors import DESCRIPTORS, describe
from kinestack.speckle.lags import autocorrelation_time, structure_function
from kinestack.speckle.lsci import Perfusion, perfusion
from kinestack.speckle.regions import Regions
from kinestack.speckle.request import EXTRA_DESCRIPTORS
from kinestack.speckle.scales import TimeScales, grain_size, rank_frequency
from kinestack.speckle.survey import Dynamics, dynamics
from kinestack.speckle.thsp import correlation_curve, time_history
from kinestack.speckle.timeline import Timeline, over_time
from kinestack.speckle.transitions import Cooccurrence, cooccurrence

__all__ = [
    "DESCRIPTORS",
    "EXTRA_DESCRIPTORS",
    "Analysis",
    "Checks",
    "Comparison",
    "Cooccurrence",
    "Corrected",
    "Dynamics",
    "Perfusion",
    "Regions",
    "TimeScales",
    "Timeline",
    "analyze",
    "autocorrelation_time",
    "band_pass",
    "band_power",
    "compare",
    "contrast",
    "cooccurrence",
    "correct",
    "correlation_curve",
    "correlation_time",
    "describe",
    "dynamics",
    "flow_index",
    "grain_size",
    "over_time",
    "perfusion",
    "rank_frequency",
    "structure_function",
    "time_history",
]
