"""Image pyramids of every frame of a stack: complex steerable, Laplacian and Riesz."""

from kinestack.pyramid.isotropic import LaplacianPyramid, RieszPyramid, laplacian, riesz
from kinestack.pyramid.oriented import SteerablePyramid, steerable

__all__ = [
    "LaplacianPyramid",
    "RieszPyramid",
    "SteerablePyramid",
    "laplacian",
    "riesz",
    "steerable",
]
