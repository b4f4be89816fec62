"""Volumes with their geometry, alone and in sets."""
