"""Simulated recordings whose truth is known."""

from kinestack.simulate.coin import DryingCoin, drying_coin
from kinestack.simulate.radar import SarScene, sar_scene
from kinestack.simulate.surfaces import Vibrating, cantilever, membrane, moving_texture

__all__ = [
    "DryingCoin",
    "SarScene",
    "Vibrating",
    "cantilever",
    "drying_coin",
    "membrane",
    "moving_texture",
    "sar_scene",
]
