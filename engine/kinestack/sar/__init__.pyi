from .classes import classify
from .colouring import colour_regions
from .results import Classification, Colouring, Segmentation
from .segmentation import merge, segment, segment_texture
from .survey import Speckle

__all__ = [
    "Classification",
    "Colouring",
    "Segmentation",
    "Speckle",
    "classify",
    "colour_regions",
    "merge",
    "segment",
    "segment_texture",
]
