"""2-D FFTs on the CPU that take eight columns, and then eight rows, in each instruction.

They stand in for a library's because they can take a pyramid's filter on their way in, leave out
the columns that it zeroes, and go through a batch of small planes without holding the GIL.
"""

from kinestack_kernels.fft.planes import bands, filtered, forward, inverse, suits

__all__ = ["bands", "filtered", "forward", "inverse", "suits"]
