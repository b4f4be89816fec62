"""The eight ways in which a stored picture can lie, and turning it upright."""

from collections.abc import Sequence
from typing import NamedTuple

from kinestack.io.reader import Array

EXIF_TAG = 274
"""The number of the orientation tag, in TIFF and in EXIF."""


class Orientation(NamedTuple):
    """Rows and columns are exchanged if `transposed`, and then reversed as the others say."""

    transposed: bool = False
    rows_reversed: bool = False
    columns_reversed: bool = False

    @classmethod
    def from_exif(cls, code: object) -> "Orientation":
        """Return what the tag's values 1 to 8 ask for. Any other asks for nothing."""
        return cls(code in (5, 6, 7, 8), code in (3, 4, 7, 8), code in (2, 3, 6, 7))

    @classmethod
    def from_matrix(cls, matrix: Sequence[int]) -> "Orientation":
        """Return the nearest to a video's display matrix: x′ = a·x + c·y and y′ = b·x + d·y."""
        a, b, _, c, d = matrix[:5]
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def upright(self, pixels: Array, rows_axis: int = 0) -> Array:
        """Return a view of a picture whose columns are the axis after its rows."""
        if not any(self):
            return pixels
        turned = pixels.swapaxes(rows_axis, rows_axis + 1) if self.transposed else pixels
        rows, columns = (slice(None, None, -1 if reverse else 1) for reverse in self[1:])
        return turned[(slice(None),) * rows_axis + (rows, columns)]

    def notes(self, asker: str) -> list[str]:
        """Return a note on what was done to the frames, if anything was."""
        changes = (
            *(None, "mirrored", "flipped top to bottom", "turned by 180°"),
            *("transposed", "turned by -90°", "turned by 90°", "transposed and turned by 180°"),
        )
        change = changes[4 * self.transposed + 2 * self.rows_reversed + self.columns_reversed]
        return [f"Frames were {change}, as {asker} asks."] if change else []
