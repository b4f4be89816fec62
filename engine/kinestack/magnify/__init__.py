"""Motion magnification: videos in which motion or colour change within a band is enlarged."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
