"""Photron recordings: pixels in an MRAW file, described by a CIH or CIHX file beside it."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader
from kinestack.io.blocks import RawArray
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, batches, reading, require_file, truncated
from kinestack.io.timing import Rate, positive

# Each field's name in a CIH file, and its place in a CIHX file.
_FIELDS = {
    "Record Rate(fps)": "recordInfo/recordRate",
    "Save Step": "frameInfo/skipFrame",
    "Total Frame": "frameInfo/totalFrame",
    "Image Height": "imageDataInfo/resolution/height",
    "Image Width": "imageDataInfo/resolution/width",
    "Color Bit": "imageDataInfo/colorInfo/bit",
    "EffectiveBit Depth": "imageDataInfo/effectiveBit/depth",
    "EffectiveBit Side": "imageDataInfo/effectiveBit/side",
    "File Format": "imageFileInfo/fileFormat",
}


class _Header:
    """The fields of a CIH or CIHX file, under the names that CIH gives them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "a Photron header", OSError, ValueError, ElementTree.ParseError):
            # The fields are ASCII; comments, and the bytes around a CIHX's XML, can be anything.
            text = path.read_text(encoding="latin-1")
            if path.suffix.lower() == ".cih":
                # Reversed, so that a field beats a later comment line that looks like it.
                self._fields = dict(reversed(re.findall(r"^(.+?) : (.*)$", text, re.MULTILINE)))
            elif xml := re.search(r"<cih>.*</cih>", text, re.DOTALL):
                root = ElementTree.fromstring(xml[0])
                self._fields = {name: root.findtext(place, "") for name, place in _FIELDS.items()}
            else:
                raise ValueError("it has no <cih> element")

    def text(self, name: str) -> str:
        return str(self._fields.get(name, "")).strip()

    def count(self, name: str, default: str = "") -> int:
        text = self.text(name) or default
        if not (text.isdecimal() and int(text)):
            raise InputError(
                f"{self.path} has no usable {name} ({text!r}); check that it is whole and of "
                "Photron's format"
            )
        return int(text)


class _Packed12:
    """12-bit pixels, two in three bytes with the high bits first, as a lazy (T, H, W) array."""

    dtype = np.dtype(np.uint16)

    def __init__(self, packed: RawArray, shape: tuple[int, int, int]) -> None:
        self._packed, self.shape = packed, shape

    def read_direct(self, out: Array, key: tuple[slice, slice, slice]) -> None:
        frames, rows, columns = key
        width = self.shape[2]
        whole_rows = out.shape[2] == width
        spare = np.empty((out.shape[1], width), self.dtype)
        for some, part in batches(frames, out, 1):
            for frame, packed in zip(part, self._packed[some, rows], strict=True):
                unpack_12_bits(packed, frame if whole_rows else spare)
                if not whole_rows:
                    frame[...] = spare[:, columns]


def unpack_12_bits(packed: Array, out: Array) -> None:
    """Spread each three bytes over two pixels. Both arrays are contiguous."""
    pairs = out.reshape(-1, 2)
    # Bytes 0 and 1 of each three hold the first pixel, and bytes 1 and 2 the second.
    first, second = (np.ndarray(len(pairs), ">u2", packed, start, (3,)) for start in (0, 1))
    np.right_shift(first, 4, out=pairs[:, 0])
    np.bitwise_and(second, 0xFFF, out=pairs[:, 1])


def open_reader(path: Path, options: Options) -> Reader:
    """Open a recording by the name of either of its two files."""
    given_pixels = path.suffix.lower() == ".mraw"
    header = _Header(_beside(path, ".cihx", ".cih") if given_pixels else path)
    shape = count, height, width = (
        header.count("Total Frame"),
        header.count("Image Height"),
        header.count("Image Width"),
    )
    bits = header.count("Color Bit")
    if (saved_as := header.text("File Format")).lower() not in ("mraw", ""):
        raise InputError(
            f"{header.path} describes {saved_as} files, not MRAW; open those files or their "
            "folder, and give the rate with fps= (--fps)"
        )
    if bits not in (8, 12, 16) or width * bits % 8:
        raise InputError(
            f"{header.path} describes rows of {width} pixels of {bits} bits, which are not "
            "supported; save the recording as monochrome MRAW of 8 or 16 bits, or as TIFF"
        )

    pixels = path if given_pixels else _beside(path, ".mraw")
    require_file(pixels)
    row_bytes = width * bits // 8
    if (whole := pixels.stat().st_size // (height * row_bytes)) < count:
        raise truncated(pixels, whole, count)
    if bits == 12:
        packed = RawArray(pixels, 0, (count, height, row_bytes), np.dtype(np.uint8))
        reader = ArrayReader(_Packed12(packed, shape), "THW", options.channel, pixels)
        reader.reads_bands, reader.chunk_rows = True, 1
    else:
        block = RawArray(pixels, 0, shape, np.dtype(f"<u{bits // 8}"))
        reader = ArrayReader(block, "THW", options.channel, pixels, block.map)

    if whole > count:
        reader.notes += (f"The MRAW file has room for {whole} frames; its header gives {count}.",)
    depth = header.count("EffectiveBit Depth", default=str(bits))
    if depth < bits and header.text("EffectiveBit Side").lower() == "higher":
        reader.notes += (
            f"The camera's {depth} bits are the upper ones of {bits}, and are read as stored.",
        )
    if fps := positive(header.text("Record Rate(fps)")):
        step = header.count("Save Step", default="1")
        reader.rate = Rate(fps / step, "Photron header")
        if step > 1:
            reader.notes += (
                f"One frame in {step} was saved, so the camera's {fps:g} fps is {fps / step:g}.",
            )
    return reader


def members(path: Path) -> list[Path]:
    """Return both files of a recording."""
    others = (".cihx", ".cih") if path.suffix.lower() == ".mraw" else (".mraw",)
    return [path, _beside(path, *others)]


def header_of(path: Path) -> Path:
    """Return the header of a recording that is named by either file, or `path` if it has none."""
    try:
        return _beside(path, ".cihx", ".cih") if path.suffix.lower() == ".mraw" else path
    except InputError:
        return path


def _beside(path: Path, *suffixes: str) -> Path:
    """Return the recording's other file."""
    for suffix in suffixes:
        for other in (path.with_suffix(suffix), path.with_suffix(suffix.upper())):
            if other.exists():
                return other
    names = " or ".join(path.stem + suffix for suffix in suffixes)
    raise InputError(f"{path} is half of a Photron recording; put {names} beside it")
