"""Segmentation of radar images under the statistics of their speckle."""

from kinestack.sar.colouring import colour_regions
from kinestack.sar.results import Colouring, Segmentation
from kinestack.sar.segmentation import merge, segment, segment_texture
from kinestack.sar.survey import Speckle

__all__ = [
    "Colouring",
    "Segmentation",
    "Speckle",
    "colour_regions",
    "merge",
    "segment",
    "segment_texture",
]
