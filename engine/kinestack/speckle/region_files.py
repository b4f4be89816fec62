"""The one reader of regions: label pictures, Fiji's selections, and the output of ``segment``."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io import imagej_rois
from kinestack.io.labels import read_labels
from kinestack.io.options import as_slice
from kinestack.results import load
from kinestack.results.file import result_file
from kinestack.verbs.values import Span

_MOST_COLOURS = 256
_ANY_SIZE = 2**31 - 1


class Frame(NamedTuple):
    """The `rows` and `columns` that are analysed, of a `whole` frame whose shape may be unknown."""

    rows: range
    columns: range
    whole: tuple[int, int] | None

    @classmethod
    def of(cls, whole: tuple[int, int], roi: tuple[slice, slice] = np.s_[:, :]) -> Self:
        return cls(range(whole[0])[roi[0]], range(whole[1])[roi[1]], whole)

    @classmethod
    def of_result(cls, result: Any, shape: tuple[int, int]) -> Self:
        """Return the frame of a result whose maps have this `shape`."""
        if "roi" not in result.parameters:
            return cls.of(shape)
        spans = (range(_ANY_SIZE)[Span().parse(text)] for text in result.parameters["roi"])
        rows, columns = (span[:size] for span, size in zip(spans, shape, strict=True))
        return cls(rows, columns, None)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def bounds(self) -> tuple[int, int]:
        """The shape of the whole frame, or one that is sure to hold it."""
        return self.whole or (_ANY_SIZE, _ANY_SIZE)

    def cut(self, picture: NDArray[Any]) -> NDArray[Any]:
        """Return the analysed part of a picture of the whole frame. Any other stays as it is."""
        part = picture[as_slice(self.rows), as_slice(self.columns)]
        is_whole = picture.shape == self.whole if self.whole else part.shape == self.shape
        return part if is_whole else picture


def read_regions(path: str | Path, frame: Frame) -> Any:
    """Return the regions in a file, as `Regions.of_frame` takes them."""
    file = expanded(path)
    if file.suffix.lower() in imagej_rois.SUFFIXES:
        return imagej_rois.read_rois(file, frame.rows, frame.columns)
    if (saved := result_file(file)) is not None:
        return _of_result(saved, frame)
    labels, coloured = read_labels(file)
    labels = frame.cut(labels)
    if not coloured or labels.shape != frame.shape or not labels.any():
        return labels
    if len(colours := np.unique(labels[labels > 0])) > _MOST_COLOURS:
        raise InputError(f"{path} has {len(colours)} colours; paint each region in a flat one")
    return {f"#{colour % 2**24:06x}": labels == colour for colour in colours.tolist()}


def _of_result(path: Path, frame: Frame) -> Any:
    """Return a result's regions, moved from the part of the frame that they were found in."""
    result = load(path)
    if (regions := getattr(result, "regions", None)) is None:
        raise InputError(f"{path} holds no regions; give the output of kinestack segment")
    own = Frame.of_result(result, regions.cells.shape)
    places = [_indices(*axes) for axes in ((frame.rows, own.rows), (frame.columns, own.columns))]
    is_same_camera = None in (own.whole, frame.whole) or own.whole == frame.whole
    if not is_same_camera and own.shape == frame.shape:
        return regions  # They were found in a copy of this part.
    if not is_same_camera or min(map(max, places)) < 0:
        raise InputError(
            f"the regions in {path} were found in other pixels than these; use frames of the same "
            "size, and the same --roi"
        )
    if own.rows.step > frame.rows.step or own.columns.step > frame.columns.step:
        raise InputError(f"the regions in {path} were found with a step in --roi; use the same one")
    padded = np.pad(regions.cells, (0, 1), constant_values=-1)
    return replace(regions, cells=padded[np.ix_(*places)])


def _indices(wanted: range, held: range) -> list[int]:
    """Return where each of the `wanted` pixels is among those `held`, or −1."""
    return [held.index(pixel) if pixel in held else -1 for pixel in wanted]
