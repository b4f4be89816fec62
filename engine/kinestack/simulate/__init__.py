"""Simulated recordings whose truth is known."""

from kinestack.simulate.coin import DryingCoin, drying_coin
from kinestack.simulate.radar import SarScene, sar_scene

__all__ = ["DryingCoin", "SarScene", "drying_coin", "sar_scene"]
