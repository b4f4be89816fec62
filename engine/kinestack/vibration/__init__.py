"""Visual vibrometry: from a video to modes, material properties and sound."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
