"""Runs a method's steps over a stack: tiles, the memory budget, threads and progress."""

from kinestack.execution.context import Context, Memory, Progress, running
from kinestack.execution.primitives import map_tiles, reduce_tiles, scan
from kinestack.execution.source import Source, StackLike
from kinestack.execution.tile import MapStep, ReduceStep, Tile

__all__ = [
    "Context",
    "MapStep",
    "Memory",
    "Progress",
    "ReduceStep",
    "Source",
    "StackLike",
    "Tile",
    "map_tiles",
    "reduce_tiles",
    "running",
    "scan",
]
