"""Image pyramids of every frame of a stack: complex steerable, Laplacian and Riesz."""

from kinestack.pyramid.oriented import SteerablePyramid, steerable
from kinestack.pyramid.isotropic import LaplacianPyramid, RieszPyramid, laplacian, riesz

__all__ = [
    "LaplacianPyramid",
    "RieszPyramid",
    "SteerablePyramid",
    "laplacian",
    "riesz",
    "steerable",
]
