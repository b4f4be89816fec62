"""Searching a set of volumes."""
