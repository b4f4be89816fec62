"""Motion magnification: videos in which motion or colour change within a band is enlarged."""

from kinestack.magnify.functions import eulerian, large_motion, phase, riesz, write
from kinestack.magnify.record import Magnification

__all__ = ["Magnification", "eulerian", "large_motion", "phase", "riesz", "write"]
