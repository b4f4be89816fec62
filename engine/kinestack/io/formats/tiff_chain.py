"""Following the chain of pages that an acquisition program wrote, as far as they are whole.

tifffile goes by the counts in these programs' headers, which a stop or a crash makes wrong.
"""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kinestack.errors import InputError
from kinestack.io.formats.tiff_pages import Page, PageArray
from kinestack.io.reader import Array, PinnedFile
from kinestack.io.timing import Rate, Stamps

_WIDTH, _HEIGHT, _OFFSETS, _COUNTS = 256, 257, 273, 279
_CODES = {3: "H", 4: "I", 16: "Q"}
"""The types of a tag that hold whole numbers. Text is bytes."""


class Link(NamedTuple):
    """A page, the place of its tags in the file, and the text of one of these."""

    page: Page
    position: int
    text: bytes


class Layout(NamedTuple):
    """The pixels of a TIFF with tifffile's letters for their axes, and what is known of them."""

    array: Any
    axes: str
    first: Page
    notes: tuple[str, ...] = ()
    rate: Rate | None = None
    stamps: Stamps | None = None
    frame_numbers: Array | None = None
    black_levels: tuple[float, ...] = ()
    """Of each channel."""
    has_series: bool = False
    """Whether `dataset` can choose among planes or positions."""


def arranged(
    links: list[Link], numbers: Array, axes: str, chosen: str | None
) -> tuple[Layout, Array]:
    """Return the layout of the pages with these `numbers`, and the first number of each frame.

    `axes` names the axes of `numbers`, of which T is the first. `chosen` picks a position R or,
    where there is only one, a plane Z.
    """
    several = [axis for axis in "RZ" if axis in axes and numbers.shape[axes.index(axis)] > 1]
    if chosen is not None and several and len(numbers) > 1:
        count = numbers.shape[place := axes.index(several[0])]
        if not (chosen.isdecimal() and int(chosen) < count):
            raise InputError(
                f"dataset is {chosen!r}; give a position or plane from 0 to {count - 1}"
            )
        numbers = numbers.take([int(chosen)], place)
    elif chosen not in (None, "0"):
        raise InputError(f"dataset is {chosen!r}, but the TIFF holds one series; leave it out")
    kept = [place for place, size in enumerate(numbers.shape) if size > 1]
    pages = [links[number].page for number in numbers.flat]
    array = PageArray(pages, tuple(numbers.shape[place] for place in kept))
    layout = Layout(array, "".join(axes[place] for place in kept) + pages[0].axes, pages[0])
    return layout._replace(has_series=bool(several) and chosen is None), numbers.reshape(
        len(numbers), -1
    )[:, 0]


@functools.lru_cache(256)
def _layout(order: str, kind: int, count: int) -> struct.Struct:
    return struct.Struct(f"{order}{count}{_CODES.get(kind, 's')}")


def links(tiff: Any, text_tag: int) -> Iterator[Link]:
    """Yield the whole pages of a file, which must all be like the first."""
    first, form = tiff.pages.first, tiff.tiff
    file = PinnedFile(Path(tiff.filehandle.path))
    model, order = Page(first, file), form.byteorder
    count_of, entry_of = (
        struct.Struct(form.tagnoformat),
        struct.Struct(form.tagformat1 + form.tagformat2[1:]),
    )
    offset_of = struct.Struct(form.offsetformat)
    wanted = (_WIDTH, _HEIGHT, _OFFSETS, _COUNTS, text_tag)
    # ScanImage went on writing evenly spaced pages where its 32-bit offsets had run out.
    outgrown = not tiff.is_bigtiff and file.size >= 2**31 and text_tag == 270

    with file.open() as handle:

        def read(position: int, size: int) -> bytes:
            handle.seek(position)
            return handle.read(min(size, file.size))

        def values(kind: int, count: int, field: bytes) -> Any:
            layout = _layout(order, kind, count)
            if layout.size > len(field):
                field = read(offset_of.unpack(field)[0], layout.size)
            return layout.unpack_from(field)

        position, seen = first.offset, set()
        recent: list[tuple[int, Any, Any]] = []
        while position and position not in seen:
            seen.add(position)
            if (
                outgrown
                and len(recent) == 2
                and position + 2 * (step := recent[1][0] - recent[0][0]) >= 2**31
            ):
                _, offsets, counts = recent[1]
                while (
                    page := model.moved(offsets := [at + step for at in offsets], counts)
                ).is_whole():
                    yield Link(page, 0, b"")
                return
            try:
                (count,) = count_of.unpack(read(position, count_of.size))
                table = read(position + count_of.size, count * entry_of.size + offset_of.size)
                entries = entry_of.iter_unpack(table[: count * entry_of.size])
                tags = {entry[0]: values(*entry[1:]) for entry in entries if entry[0] in wanted}
                size, offsets, counts = tags[_HEIGHT] + tags[_WIDTH], tags[_OFFSETS], tags[_COUNTS]
                (following,) = offset_of.unpack_from(table, count * entry_of.size)
            except (struct.error, KeyError, OverflowError):
                return  # The tags are cut, or the file goes on as the zeros that were set aside.
            if size != (first.imagelength, first.imagewidth):
                raise InputError(
                    f"page {len(seen) - 1} of {file.path} is {size}, but the first is "
                    f"{first.shape}; save frames of one size"
                )
            if not (page := model.moved(offsets, counts)).is_whole():
                return
            yield Link(page, position, tags.get(text_tag, [b""])[0])
            recent, position = [*recent[-1:], (position, offsets, counts)], following
