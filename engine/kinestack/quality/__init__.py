"""Corrections of a recording, for every subject."""
