"""Multi-page TIFF: plain, ImageJ, OME and BigTIFF, and those of acquisition programs."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, given_order
from kinestack.io.blocks import RawArray
from kinestack.io.calibration import Reinterpreted, scaled
from kinestack.io.conventions import recall
from kinestack.io.formats import micromanager, scanimage
from kinestack.io.formats.tiff_chain import Layout
from kinestack.io.formats.tiff_counts import cut_layout, declared_pages, shaped, shaped_pages
from kinestack.io.formats.tiff_pages import (
    SIGNED,
    Page,
    PageArray,
    full_pages,
    has_only_alpha,
    imagej_calibration,
    open_tiff,
)
from kinestack.io.options import Options
from kinestack.io.reader import PinnedFile, Reader, single_image, truncated, undecided
from kinestack.io.timing import SECONDS, Rate, Stamps, positive

_MOST_CHANNELS = 8
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_PLAIN_TYPES = ("uint32", "int32", "float64")

_JPEG = (tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG)


def open_reader(path: Path, options: Options, continuation: Sequence[Path] = ()) -> Reader:
    """Open the stack in a TIFF file. ScanImage's may go on in the files of `continuation`."""
    files = [path, *continuation] if continuation else []
    with open_tiff(path) as tiff:
        if micromanager.is_stack(path):
            layout, files = micromanager.layout(tiff, path, options)
        elif scanimage.is_scanimage(tiff.pages.first):
            layout = scanimage.layout(tiff, list(continuation), options.dataset)
        else:
            layout = cut_layout(tiff, path, options) or _layout(tiff, path, options.dataset)
            files = members(path) if tiff.is_ome else []
        reader = _reader(tiff, layout, path, options)
        reader.files = files
        line = imagej_calibration(tiff)
    if line == SIGNED and reader.dtype == np.uint16:
        return Reinterpreted(reader, np.dtype(np.int16), shifted=True)
    return scaled(reader, *line)


def _reader(tiff: Any, layout: Layout, path: Path, options: Options) -> Reader:
    array, axes = layout.array, layout.axes
    if has_only_alpha(tiff.pages.first) and options.axes is None:
        axes = axes.replace("C", "1")
    order, axis_notes = _order(axes, array.shape, options.axes, path, layout.has_series)
    mapping = array.map if isinstance(array, RawArray) else None
    reader = ArrayReader(array, order, options.channel, path, mapping)
    reader.lossy_coding = "JPEG" if tiff.pages.first.compression in _JPEG else None
    reader.notes += (*layout.notes, *layout.first.notes(), *axis_notes)
    frame_axis = axes[order.index("T")]
    if frame_axis == "T":
        reader.rate, reader.stamps = layout.rate, layout.stamps
        reader.frame_numbers = layout.frame_numbers
    if reader.rate is None:
        reader.rate, rate_notes = _imagej_rate(tiff, frame_axis)
        reader.notes += tuple(rate_notes)
    channel = options.channel if "C" in axes and order[axes.index("C")] == "C" else 0
    if isinstance(channel, int) and channel < len(layout.black_levels):
        reader.black_level = layout.black_levels[channel]
    recall(reader, tiff.imagej_metadata or shaped(tiff.pages.first))
    return reader


def is_scanimage(path: Path) -> bool:
    """Return whether ScanImage wrote a file."""
    with open_tiff(path) as tiff:
        return scanimage.is_scanimage(tiff.pages.first)


def members(path: Path) -> list[Path]:
    """Return the files that an OME-TIFF names, or the parts of a Micro-Manager recording."""
    if micromanager.is_stack(path):
        return micromanager.members(path)
    with open_tiff(path) as tiff:
        xml = tiff.ome_metadata if tiff.is_ome else "<none/>"
        names = {
            part.get("FileName") for part in ElementTree.fromstring(xml).iterfind(".//{*}UUID")
        }
    return [path.parent / name for name in sorted(filter(None, names))]


def is_picture(path: Path) -> bool:
    """Say whether the file holds one image, as the frames in a folder do."""
    with open_tiff(path) as tiff:
        # ImageJ's count may be left over from the stack of which this was a frame.
        has_room = tiff.filehandle.size >= 2 * tiff.pages.first.nbytes
        is_single = declared_pages(tiff) == 1 or (tiff.is_imagej and not has_room)
        return is_single and len(list(itertools.islice(full_pages(tiff), 2))) == 1


def create(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], attributes: dict[str, Any]
) -> int:
    """Write a file with room for the frames, and return the offset of the first."""
    if dtype.name not in _IMAGEJ_TYPES + _PLAIN_TYPES:
        raise InputError(f"ImageJ cannot open a TIFF of {dtype}; write .h5 or .npy instead")
    timing = attributes | ({"finterval": 1 / attributes["fps"]} if "fps" in attributes else {})
    # ImageJ's own format loses axes of length 1.
    imagej = dtype.name in _IMAGEJ_TYPES and min(shape) > 1
    colour = len(shape) == 4
    imagej &= not colour or dtype == np.uint8
    # Past 4 GB, ImageJ keeps the first page's tags only and finds the others by counting.
    large = math.prod(shape) * dtype.itemsize + 256 * shape[0] > 2**32 - 2**25
    with tifffile.TiffWriter(path, imagej=imagej, bigtiff=large and not imagej) as writer:
        block = writer.write(
            shape=shape,
            dtype=dtype,
            photometric="rgb" if colour else "minisblack",
            metadata={"axes": "TYXS" if colour else "TYX", **timing},
            truncate=large and imagej,
            returnoffset=True,
        )
    assert block is not None
    return block[0]


def _layout(tiff: Any, path: Path, wanted: str | None) -> Layout:
    pin = functools.cache(lambda name: PinnedFile(Path(name)))
    series, notes = _choose_series(tiff, wanted, path)
    if series is None:
        return Layout(*_from_pages(tiff, pin(path)), tuple(notes))
    timing = _ome_timing(tiff.ome_metadata, tiff.series.index(series)) if tiff.is_ome else ()
    return Layout(*_from_series(series, pin, path), tuple(notes), *timing)


def _choose_series(tiff: Any, wanted: str | None, path: Path) -> tuple[Any, list[str]]:
    """Return the series to read, or None if the frames are simply the file's pages."""
    first = tiff.pages.first
    described = shaped(first)
    page_by_page = described and shaped_pages(first) == 1 and not described.get("name")
    if wanted is None and page_by_page and tiff.pages.is_multipage:
        return None, []  # tifffile would make a series of each, in quadratic time.
    try:
        everything = list(tiff.series)
    except RuntimeError:  # A page has another width than the first; `_from_pages` names it.
        return None, []

    if wanted is not None:
        for index, series in enumerate(everything):
            if wanted in (str(index), series.name):
                return series, []
    else:
        main = [series for series in everything if not series.keyframe.is_reduced] or everything
        if len(main) == 1 and _covers_pages(main[0], tiff):
            return main[0], []
        if len(main) == 1 or all(s.kind == "generic" or s.size == first.size for s in main):
            return None, []
        if all(s.ndim <= first.ndim + 1 and s.kind != "ome" and not s.name for s in main):
            return None, ["The TIFF was written in several parts, which were joined in order."]
    choices = [
        f"{k} {series.name or ''}".strip() + f" {series.shape}"
        for k, series in enumerate(everything)
    ]
    cause = "several series" if wanted is None else f"no series {wanted!r}"
    raise undecided(path, cause, choices)


def _covers_pages(series: Any, tiff: Any) -> bool:
    """Say whether a file's only series can be trusted to describe its frames."""
    if series.kind == "imagej":
        # Pages appended later are not in the header's count.
        return bool(series.size >= len(tiff.pages) * series.keyframe.size)
    if series.kind == "uniform" and len(series) > 1:
        # tifffile compared only a few pages. Evenly spaced pixels show that the rest are alike.
        spacings = np.diff([page.dataoffsets[0] for page in series])[1:]
        plain = series.keyframe.is_final and series.keyframe.colormap is None
        return bool(plain and len(set(spacings)) <= 1)
    return True


def _from_pages(tiff: Any, file: PinnedFile) -> tuple[Any, str, Page]:
    pages = [Page(page, file) for page in full_pages(tiff)]
    first = pages[0]
    for index, page in enumerate(pages):
        if (page.shape, page.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"page {index} of {file.path} is {page.shape} {page.dtype}, but the first is "
                f"{first.shape} {first.dtype}; save frames of one size and type, or choose a "
                "series with dataset= (--dataset)"
            )
    _require_pages(pages, file.path)
    return PageArray(pages, (len(pages),)), "I" + first.axes, first


def _from_series(
    series: Any, pin: Callable[[Any], PinnedFile], path: Path
) -> tuple[Any, str, Page]:
    key = series.keyframe
    first = Page(key, pin(key.parent.filehandle.path))
    count = series.size // key.size
    axes = series.axes if "S" in first.axes else series.axes.replace("S", "C")
    if first.as_stored and series.dataoffset is not None and not series.is_multifile:
        dtype = first.dtype.newbyteorder(key.parent.byteorder)
        block = RawArray(Path(key.parent.filehandle.path), series.dataoffset, series.shape, dtype)
        if (whole := block.share_present(count)) < count:
            raise truncated(path, whole, count)
        return block, axes, first

    pages = [Page(page, pin(page.parent.filehandle.path)) for page in series if page is not None]
    if len(pages) < count:
        raise InputError(
            f"{path} declares {count} planes, but only {len(pages)} were found; "
            "put all files of the recording in one folder, under their original names"
        )
    _require_pages(pages, path)
    split = next(k for k in range(series.ndim, -1, -1) if math.prod(series.shape[:k]) == count)
    return PageArray(pages, series.shape[:split]), axes[:split] + first.axes, first


def _require_pages(pages: list[Page], path: Path) -> None:
    if (whole := sum(page.is_whole() for page in pages)) < len(pages):
        raise truncated(path, whole, len(pages))


def _order(
    axes: str, shape: tuple[int, ...], given: str | None, path: Path, has_series: bool
) -> tuple[str, list[str]]:
    """Translate tifffile's axes for `ArrayReader`."""
    if len(shape) == 2:
        raise single_image(path)
    if given is not None:
        return given_order(given, shape, path), []
    letters = {"Y": "H", "X": "W", "S": "S", "C": "C", "1": "1"}
    order = "".join(
        letters.get(axis, "T") if size > 1 or axis in "YX" else "1"
        for axis, size in zip(axes, shape, strict=True)
    )
    if "T" not in order:
        if "C" in order and shape[order.index("C")] > _MOST_CHANNELS and order.endswith("HW"):
            # tifffile labels the frames of a 3-D array so, when asked for ImageJ's format.
            return order.replace("C", "T"), ["The TIFF's many channels were taken as frames."]
        if order.replace("1", "") != "HW":
            raise InputError(
                f"{path} is a single image with channels (axes {axes}, shape {shape}), not a "
                'stack; if its channels are frames, name its order with axes="THW" or axes="HWT"'
            )
        if axes[0] not in "TQ":
            raise single_image(path)
        order = "T" + order[1:]
    if order.count("T") > 1 or order.count("C") + order.count("S") > 1:
        remedy = (
            "choose a plane or position with dataset="
            if has_series
            else "save one series of frames"
        )
        raise InputError(
            f"{path} has the axes {axes} of shape {shape}, too many for one stack; {remedy}, "
            'or name an axis C, as in axes="TCHW", and choose a channel on it'
        )
    return order, []


def _imagej_rate(tiff: Any, frame_axis: str) -> tuple[Rate | None, list[str]]:
    metadata = tiff.imagej_metadata or shaped(tiff.pages.first)
    interval = positive(metadata.get("finterval"))
    if interval is None or (frame_axis != "T" and metadata.get("frames", 1) > 1):
        return None, []
    unit = str(metadata.get("tunit", "s"))
    if unit.lower() not in SECONDS:
        return None, [f"The frame interval is in the unknown unit {unit!r} and was ignored."]
    fps = 1 / (interval * SECONDS[unit.lower()])
    # ImageJ's "fps" is a playback speed. It serves only to undo the rounding of 1 / interval.
    playback = positive(metadata.get("fps"))
    exact = playback if playback and math.isclose(playback, fps, rel_tol=1e-12) else fps
    return Rate(exact, "ImageJ finterval"), []


def _ome_timing(xml: str, image: int) -> tuple[Rate | None, Stamps | None]:
    images = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")
    if image >= len(images):
        return None, None

    def seconds(element: ElementTree.Element, name: str) -> float:
        unit = SECONDS.get(element.get(name + "Unit", "s"), math.nan)
        return float(element.get(name, "nan")) * unit

    times = {
        int(plane.get("TheT", "0")): seconds(plane, "DeltaT")
        for plane in images[image].findall("{*}Plane")
        if plane.get("TheC", "0") == plane.get("TheZ", "0") == "0"
    }
    interval = positive(seconds(images[image], "TimeIncrement"))
    return (
        Rate(1 / interval, "OME TimeIncrement") if interval else None,
        Stamps([times[frame] for frame in sorted(times)], "OME timestamps") if times else None,
    )
