"""Screening, checks and corrections of a recording, for every subject."""
