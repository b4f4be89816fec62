"""Laser speckle contrast imaging."""
