"""Simulated recordings whose truth is known."""

from kinestack.simulate.coin import DryingCoin, drying_coin
from kinestack.simulate.filming import Film, camera
from kinestack.simulate.flicker import DryingPaint, DynamicSpeckle, drying_paint, dynamic_speckle
from kinestack.simulate.radar import SarScene, sar_scene
from kinestack.simulate.surfaces import Vibrating, cantilever, membrane, moving_texture

__all__ = [
    "DryingCoin",
    "DryingPaint",
    "DynamicSpeckle",
    "Film",
    "SarScene",
    "Vibrating",
    "camera",
    "cantilever",
    "drying_coin",
    "drying_paint",
    "dynamic_speckle",
    "membrane",
    "moving_texture",
    "sar_scene",
]
