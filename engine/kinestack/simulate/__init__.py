"""Simulated recordings whose truth is known."""

from kinestack.simulate.coin import DryingCoin, drying_coin

__all__ = ["DryingCoin", "drying_coin"]
