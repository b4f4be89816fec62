"""Runs a method's steps over a stack: tiles, the memory budget, threads and progress."""

from kinestack.execution.calls import running, running_beside
from kinestack.execution.cluster import Client
from kinestack.execution.context import Context, Memory
from kinestack.execution.frames import FrameStep, map_frames, scan
from kinestack.execution.primitives import map_tiles, reduce_tiles
from kinestack.execution.progress import Progress
from kinestack.execution.source import Source, StackLike
from kinestack.execution.tile import MapStep, ReduceStep, Tile, Workspace

__all__ = [
    "Client",
    "Context",
    "FrameStep",
    "MapStep",
    "Memory",
    "Progress",
    "ReduceStep",
    "Source",
    "StackLike",
    "Tile",
    "Workspace",
    "map_frames",
    "map_tiles",
    "reduce_tiles",
    "running",
    "running_beside",
    "scan",
]
