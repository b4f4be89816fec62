"""Regions of like activity, found in the maps of an analysis."""
