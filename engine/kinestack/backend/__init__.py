"""Devices: which one runs a job, its array namespace, and transfers to and from it."""

from kinestack.backend.arrays import adopt, all_to_host, to_host
from kinestack.backend.choice import (
    Diagnosis,
    assign,
    bytes_on_gpu,
    choose,
    diagnose,
    gpus,
    home_of,
    overlap,
    release_memory,
)
from kinestack.backend.device import Array, Device
from kinestack.backend.host import pinned_results
from kinestack.backend.nvidia import sharing_gpu

__all__ = [
    "Array",
    "Device",
    "Diagnosis",
    "adopt",
    "all_to_host",
    "assign",
    "bytes_on_gpu",
    "choose",
    "diagnose",
    "gpus",
    "home_of",
    "overlap",
    "pinned_results",
    "release_memory",
    "sharing_gpu",
    "to_host",
]
