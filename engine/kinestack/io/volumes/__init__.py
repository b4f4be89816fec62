"""Volumes with their geometry."""
