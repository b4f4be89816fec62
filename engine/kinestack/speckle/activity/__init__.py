"""Speckle activity over time."""
