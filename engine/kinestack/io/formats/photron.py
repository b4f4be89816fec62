"""Photron recordings: pixels in an MRAW file, described by a CIH or CIHX file beside it."""

import glob
import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader
from kinestack.io.blocks import RawArray
from kinestack.io.formats.salvage import require_within
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, batches, reading, require_file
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

    def rate(self) -> Rate | None:
        """Return the rate of the saved frames."""
        fps = positive(self.text("Record Rate(fps)"))
        return Rate(fps / self.count("Save Step", default="1"), "Photron header") if fps else None

    def is_of_mraw(self) -> bool:
        return self.text("File Format").lower() in ("mraw", "")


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
    if not header.is_of_mraw():
        raise InputError(
            f"{header.path} describes {header.text('File Format')} files, not MRAW; put them "
            "beside it and open them, or their folder"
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
        require_within(options.frames, pixels, whole, count)
        shape = count, _, _ = whole, height, width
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
    reader.rate, reader.files = header.rate(), [header.path, pixels]
    if reader.rate and (step := header.count("Save Step", default="1")) > 1:
        fps = reader.rate.fps
        reader.notes += (
            f"One frame in {step} was saved, so the camera's {fps * step:g} fps is {fps:g}.",
        )
    return reader


def header_beside(path: Path, is_numbered: bool = False) -> Path | None:
    """Return the header that was saved with a video, or with an image that `is_numbered`."""
    # An image's number follows the header's name, which may itself end in digits.
    digits = len(path.stem) - len(path.stem.rstrip("0123456789")) if is_numbered else 0
    for cut in range(digits + 1):
        stem = path.stem[: len(path.stem) - cut]
        for name in {stem, stem.rstrip("_-")} - {""}:
            with suppress(InputError):
                return _beside(path.with_name(name + path.suffix), ".cihx", ".cih")
    return None


def rate_beside(path: Path, count: int, is_numbered: bool = False) -> Rate | None:
    """Return the camera's rate for `count` frames that were saved as a video or as images."""
    if (file := header_beside(path, is_numbered)) is None:
        return None
    header = _Header(file)
    # A preview of an MRAW recording may leave frames out.
    return None if header.is_of_mraw() and header.count("Total Frame") != count else header.rate()


def exported(path: Path) -> Path | None:
    """Return the video, or a glob for the images, that a header describes in place of MRAW."""
    if path.suffix.lower() == ".mraw" or (header := _Header(path)).is_of_mraw():
        return None
    kind = header.text("File Format").lower()[:3].replace("jpe", "jp")
    files = [file for file in path.parent.iterdir() if file.suffix.lower().startswith(f".{kind}")]
    files = [file for file in files if file.stem.startswith(path.stem)]
    if own := [file for file in files if file.stem == path.stem]:
        return own[0]
    return path.with_name(f"{glob.escape(path.stem)}*{files[0].suffix}") if files else None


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
