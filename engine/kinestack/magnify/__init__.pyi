from .functions import eulerian, large_motion, phase, riesz, write
from .record import Magnification

__all__ = ["Magnification", "eulerian", "large_motion", "phase", "riesz", "write"]
