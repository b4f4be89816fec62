"""Whether a recording is fit for speckle analysis."""
