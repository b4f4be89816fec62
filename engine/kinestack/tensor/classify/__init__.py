"""Classifying a set of volumes."""
