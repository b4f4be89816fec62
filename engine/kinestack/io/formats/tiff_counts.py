"""How many pages a TIFF file declares, and the whole frames of one that ends early."""

import itertools
import json
import math
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import tifffile

from kinestack.io.formats.salvage import require_within
from kinestack.io.formats.tiff_chain import Layout
from kinestack.io.formats.tiff_pages import Page, PageArray, full_pages
from kinestack.io.options import Options
from kinestack.io.reader import PinnedFile, truncated


def cut_layout(tiff: Any, path: Path, options: Options) -> Layout | None:
    """Return None for a whole file. Of one that ends early, only whole frames may be asked for."""
    first, handle, file = tiff.pages.first, tiff.filehandle, PinnedFile(path)
    declared, found = declared_pages(tiff), len(tiff.pages)
    handle.seek(tiff.pages.next_page_offset)
    chain_ends = handle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    model, pages = Page(first, file), []
    # Such files keep all their pixels in one block, with any other pages' tags after it.
    is_counted = declared > 1 or chain_ends
    declared = declared if is_counted else _pages_in_block(tiff)
    if first.is_final and declared > found:
        whole = min(declared, (handle.size - first.dataoffsets[0]) // first.nbytes)
        if whole == declared and is_counted:
            return None
        pages = [
            model.moved([first.dataoffsets[0] + k * first.nbytes], [first.nbytes])
            for k in range(whole)
        ]
    else:
        # The tags of the last page may be cut.
        with suppress(tifffile.TiffFileError, IndexError, struct.error):
            if (
                chain_ends
                and declared <= found
                and Page(tiff.pages.get(found - 1, cache=False), file).is_whole()
            ):
                return None
            for page in itertools.takewhile(
                Page.is_whole, (Page(p, file) for p in full_pages(tiff))
            ):
                pages.append(page)
    inner = _pages_of_a_frame(tiff)
    size = math.prod(inner.values())
    whole = len(pages) // size
    if any(page.shape != model.shape for page in pages):
        raise truncated(path, whole)
    require_within(options.frames, path, whole, declared // size if declared > 1 else None)
    array = PageArray(pages[: whole * size], (whole, *inner.values()))
    is_time = not tiff.is_imagej or tiff.imagej_metadata.get("frames", 1) > 1
    return Layout(array, "".join(["T" if is_time else "I", *inner, model.axes]), model)


def _pages_in_block(tiff: Any) -> int:
    """Return how many pages fill the file from the first one's pixels to the second one's tags."""
    first, form, handle = tiff.pages.first, tiff.tiff, tiff.filehandle
    if ".ome." in tiff.filename and not tiff.is_ome:
        return 1  # What tells its channels from its frames was at the end.
    handle.seek(first.offset)
    (tags,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    handle.seek(tags * form.tagsize, 1)
    (second,) = struct.unpack(form.offsetformat, handle.read(form.offsetsize))
    count, padding = divmod(second - first.dataoffsets[0], first.nbytes)
    return int(count) if count > 1 and padding <= 1 else 1


def _pages_of_a_frame(tiff: Any) -> dict[str, int]:
    """Return the axes and sizes of the pages within one step of the outermost axis."""
    first = tiff.pages.first
    if tiff.is_ome:
        sizes = {
            axis: int(size) for axis, size in re.findall(r'Size([TZC])="(\d+)"', first.description)
        }
        sizes["C"] = sizes.get("C", 1) // first.samplesperpixel
        stated = re.search(r'DimensionOrder="XY(\w+)"', first.description)
        sizes = {axis: sizes.get(axis, 1) for axis in (stated[1][::-1] if stated else "TZC")}
        if sizes["T"] > 1 and next(axis for axis in sizes if sizes[axis] > 1) != "T":
            raise truncated(tiff.filehandle.path, 0)  # Each frame needs pages from the file's end.
    elif tiff.is_imagej:
        names = {"T": "frames", "Z": "slices", "C": "channels"}
        sizes = {axis: tiff.imagej_metadata.get(name, 1) for axis, name in names.items()}
        sizes["C"] //= first.samplesperpixel
    else:
        shape = shaped(first).get("shape", first.shape)[: -first.ndim]
        sizes = dict(zip(shaped(first).get("axes", "IQRS"), shape, strict=False))
    return dict([(axis, size) for axis, size in sizes.items() if size > 1][1:])


def declared_pages(tiff: Any) -> int:
    """Return the number of pages by the first one's description; 1 if it gives none."""
    first = tiff.pages.first
    # OME's count may span several files, and its series is checked plane by plane instead.
    if tiff.is_ome or not tiff.is_imagej:
        return shaped_pages(first)
    metadata = tiff.imagej_metadata
    if metadata.get("channels") == first.samplesperpixel > 1:
        # Bio-Formats counts the samples of one page as separate images.
        return int(metadata.get("frames", 1) * metadata.get("slices", 1))
    return int(metadata.get("images", 1))


def shaped(page: Any) -> dict[str, Any]:
    """Return the description that tifffile writes, or nothing."""
    text = page.shaped_description or ""
    return json.loads(text) if text.startswith("{") else {}


def shaped_pages(page: Any) -> int:
    """Return the number of pages by that description."""
    return int(math.prod(shaped(page).get("shape", page.shape)) // page.size)
