"""Optical flow, its confidence, and the features by which motions are told apart."""

from kinestack.flow.colours import to_colours
from kinestack.flow.estimation import Confidence, Invariants, confidence, estimate, invariants
from kinestack.flow.methods import METHODS
from kinestack.flow.motion import Motion
from kinestack.flow.pooling import Features, features, features_from_flow
from kinestack.flow.statistics import NAMES as FEATURES
from kinestack.io.flo import read_flo, write_flo

__all__ = [
    "FEATURES",
    "METHODS",
    "Confidence",
    "Features",
    "Invariants",
    "Motion",
    "confidence",
    "estimate",
    "features",
    "features_from_flow",
    "invariants",
    "read_flo",
    "to_colours",
    "write_flo",
]
