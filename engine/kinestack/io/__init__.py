"""Image stacks in files: the lazy `Stack`, one reader per format, and the writers."""

from kinestack.io.formats.float_tiff import write_maps
from kinestack.io.formats.images import read_image
from kinestack.io.opening import open
from kinestack.io.signals import read_signal
from kinestack.io.stack import Stack
from kinestack.io.video.writer import write_video
from kinestack.io.wrapping import wrap
from kinestack.io.writing import write_stack

__all__ = [
    "Stack",
    "open",
    "read_image",
    "read_signal",
    "wrap",
    "write_maps",
    "write_stack",
    "write_video",
]
