from .activity.timeline import Timeline, over_time
from .classes.analysis import Analysis, analyze
from .classes.comparison import Comparison, compare
from .corrections import Checks, Corrected, correct
from .descriptors.describe import describe
from .history.cooccurrence import Cooccurrence, cooccurrence
from .history.dynamics import Dynamics, dynamics
from .history.filter_bands import band_pass, band_power
from .history.structure_function import autocorrelation_time, structure_function
from .history.thsp import correlation_curve, time_history
from .live import Live
from .lsci.contrast import contrast
from .lsci.correlation_time import correlation_time, flow_index
from .lsci.perfusion import Perfusion, perfusion
from .noise import Noise
from .options import DESCRIPTORS, EXTRA_DESCRIPTORS
from .region_levels import Level, Levels
from .regions import Regions
from .segmentation.method import segment
from .segmentation.result import Segmentation
from .time_scales import TimeScales, grain_size, rank_frequency

__all__ = [
    "DESCRIPTORS",
    "EXTRA_DESCRIPTORS",
    "Analysis",
    "Checks",
    "Comparison",
    "Cooccurrence",
    "Corrected",
    "Dynamics",
    "Level",
    "Levels",
    "Live",
    "Noise",
    "Perfusion",
    "Regions",
    "Segmentation",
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
    "segment",
    "structure_function",
    "time_history",
]
