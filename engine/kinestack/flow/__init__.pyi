from .colours import to_colours
from .estimation import Confidence, Invariants, confidence, estimate, invariants
from .flo import read_flo, write_flo
from .motion import Motion
from .pooling import Features, features, features_from_flow
from .statistics import FEATURES
from .table import VectorGrid, vectors
from .verbs import METHODS

__all__ = [
    "FEATURES",
    "METHODS",
    "Confidence",
    "Features",
    "Invariants",
    "Motion",
    "VectorGrid",
    "confidence",
    "estimate",
    "features",
    "features_from_flow",
    "invariants",
    "read_flo",
    "to_colours",
    "vectors",
    "write_flo",
]
