"""The words of kernels whose threads work together. Only a GPU runs those, as twins.

Such a kernel has no lane loop. It gets a warp for each lane, in blocks of `WARPS` warps.
The functions here are only names: `intrinsics` compiles them.
"""

from typing import Any

WARP = 32
THREADS = 256
"""The widest block. At this width every kernel fits, whatever its number of registers."""
WARPS = THREADS // WARP


class Word:
    """A function that exists only in CUDA."""

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("only a kernel on a GPU can call this")


thread_index = Word()
"""``thread_index()`` is the thread's place in its block."""
block_index = Word()
"""``block_index()`` is the block's place among those of its group."""
shared = Word()
"""``shared(dtype, *shape)`` declares an array of the block, at the top level of a kernel."""
barrier = Word()
"""``barrier()`` waits for all threads of the block, which then see what the others wrote."""
shuffle = Word()
"""``shuffle(value, seat)`` gives the `value` of the warp's thread `seat`. All 32 must call it."""
to_key = Word()
"""``to_key(value)`` gives an integer of a float's width, which sorts as the float does."""
from_key = Word()
"""``from_key(key)`` gives the float back."""
