from .colouring import colour_regions
from .results import Colouring, Segmentation
from .segmentation import merge, segment, segment_texture
from .survey import Speckle

__all__ = [
    "Colouring",
    "Segmentation",
    "Speckle",
    "colour_regions",
    "merge",
    "segment",
    "segment_texture",
]
