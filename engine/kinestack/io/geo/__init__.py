"""Rasters that lie on the Earth."""
