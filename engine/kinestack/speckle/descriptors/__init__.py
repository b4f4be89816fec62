"""Activity descriptors, of whole recordings and of windows of time."""
