"""The pairs of frames whose flow is wanted, and the pixels that count."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.execution import Source
from kinestack.flow.planes import Size
from kinestack.flow.verbs import PAIRS
from kinestack.pca import pixels
from kinestack.quality import screening

_Outcome = TypeVar("_Outcome")

_SHORTEST_INTERVAL = 0.1


def screened_pairs(
    source: Source, separate: bool, mask: Any, screen: bool, work: Callable[["Pairs"], _Outcome]
) -> tuple["Pairs", _Outcome]:
    """Return the pairs of the sound frames, and the outcome of `work`, which streams them."""

    def attempt(sound: Source) -> tuple[Pairs, _Outcome]:
        frames = Pairs(sound, separate, mask)
        return frames, work(frames)

    treatment = screening.PAIRS if separate else screening.FLOW
    return screening.screened_pass(source, treatment, screen, attempt, mask)[1]


class Pairs:
    """Each frame with the next; or, if they are `separate`, the frames as A, B, A, B…

    Attributes
    ----------
    mask
        True at the pixels to use; None for all.
    holes
        The same as a summand: zero at those pixels, and NaN at the others.
    rates
        What turns each field into one per frame, which is less across a dropped frame. None if
        that is always 1.
    valid
        Each field's share of the used pixels whose motion is not lost. Streaming fills it in.
    """

    def __init__(self, source: Source, separate: bool = False, mask: Any = None) -> None:
        self.source, self.stride = source, 1 + PAIRS.checked(separate)
        self.size: Size = source.shape[1:]
        if source.frame_count % self.stride:
            raise InputError(
                f"pairs need an even number of frames, but there are {source.frame_count}; "
                "leave out the one that has no partner (--frames)"
            )
        self.count = (source.frame_count - 2) // self.stride + 1
        self.mask = pixels.given(mask, source).mask
        self.holes = None if self.mask is None else np.where(self.mask, 0, np.nan).astype("f4")
        self.valid = np.ones(self.count, np.float32)
        self.rates: NDArray[np.float32] | None = None
        if not (separate or source.time_axis.is_even):
            intervals = np.diff(source.time_axis.positions).clip(min=_SHORTEST_INTERVAL)
            self.rates = np.asarray(1 / intervals, np.float32)

    @property
    def parameters(self) -> dict[str, Any]:
        used = math.prod(self.size) if self.mask is None else int(self.mask.sum())
        return {"pairs": self.stride == 2, "masked_pixels": math.prod(self.size) - used}

    def areas(self, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> NDArray[np.float32]:
        """Return the number of used pixels in each cell between these edges."""
        if self.mask is None:
            return np.outer(np.diff(rows), np.diff(columns)).astype(np.float32)
        strips = np.add.reduceat(self.mask, rows[:-1], axis=0, dtype=np.float32)
        return np.add.reduceat(strips, columns[:-1], axis=1)

    @property
    def all_notes(self) -> tuple[str, ...]:
        """What the screening did, and then the `notes`."""
        return (*(self.source.flaws.notes if self.source.flaws else ()), *self.notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was lost, once the fields have been streamed."""
        if self.valid.min() == 1:
            return ()
        note = (
            f"The motion was lost in {1 - self.valid.mean():.1%} of the vectors, in "
            f"{np.count_nonzero(self.valid < 1)} of {self.count} fields. They are NaN, and are "
            "left out of all means. The frames do not match there: the motion is too large, the "
            "texture changes or is drowned in noise, or a frame is blank."
        )
        if self.stride == 1 and self.count > 2 and self.valid[1::2].max() < self.valid[::2].min():
            note += " Every second field is worse; if the frames are pairs, say so (--pairs)."
        return (note,)
