"""What a measurement was made on."""

import platform
import sys
from importlib.metadata import version
from typing import Any

from kinestack._version import __version__
from kinestack.backend import Device, host


def describe(device: Device) -> dict[str, Any]:
    """The hardware and the libraries; no name of a host, user or path."""
    versions = {"kinestack": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("numpy", "scipy", "numba")}
    if not device.shares_host_memory:
        versions["cupy"] = sys.modules["cupy"].__version__
    return {
        "device": device.name,
        "hardware": device.hardware,
        "processor": host.processor(),
        "cores": host.cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
    }
