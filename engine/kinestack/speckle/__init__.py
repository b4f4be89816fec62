"""Dynamic speckle: activity maps of a stack, and of its slow, middle and fast components."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
