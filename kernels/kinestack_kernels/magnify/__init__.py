"""Kernels of motion magnification.

A *plane* is one channel of one frame, as float32. The channels of a frame are adjacent planes.
"""
