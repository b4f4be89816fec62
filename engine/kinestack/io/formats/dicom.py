"""DICOM series and multi-frame files, with their geometry or their times, through pydicom."""

import re
from collections import defaultdict
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from kinestack.errors import InputError, missing_extra
from kinestack.io.arrays import ArrayReader, given_order
from kinestack.io.blocks import read_at
from kinestack.io.formats.tiff_pages import PageArray
from kinestack.io.options import Options
from kinestack.io.reader import Array, PinnedFile, Reader, reading, single_image, undecided
from kinestack.io.timing import Rate, Stamps, positive

try:
    import pydicom
except ImportError as error:
    raise missing_extra("dicom", "reading DICOM needs pydicom") from error

_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PLAIN = (pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.ExplicitVRLittleEndian)
_LOSSY = (pydicom.uid.JPEGBaseline8Bit, pydicom.uid.JPEGExtended12Bit)
# pydicom would want further plugins for these, one of them under the GPL.
_DECODERS = {
    pydicom.uid.JPEGLossless: "jpeg_decode",
    pydicom.uid.JPEGLosslessSV1: "jpeg_decode",
    pydicom.uid.JPEGLSLossless: "jpegls_decode",
    pydicom.uid.JPEGLSNearLossless: "jpegls_decode",
}
_CLOCKS = {
    "NominalCardiacTriggerDelayTime": "CardiacSynchronizationSequence",
    "FrameAcquisitionDateTime": "FrameContentSequence",
    "TriggerTime": "",
    "AcquisitionTime": "",
}
"""The attributes that may give a frame's time, each with its functional group."""
_SAME_PLACE = 1e-2
"""Positions within so many millimetres are one."""
_UNEVEN = 0.05
"""Steps between slices that differ by more than this share are not rounded, but unequal."""


class _Image:
    """One frame of a file, which `PageArray` reads as it does a page."""

    def __init__(self, header: Any, file: PinnedFile, index: int) -> None:
        self.header, self.file, self.index = header, file, index
        own = header.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
        self._groups = [*own, *header.get("SharedFunctionalGroupsSequence", [])]
        self.position = self._numbers("ImagePositionPatient", "PlanePositionSequence")
        self.directions = self._numbers("ImageOrientationPatient", "PlaneOrientationSequence")
        """Of a row, and then of a column."""
        is_palette = header.get("PhotometricInterpretation") == "PALETTE COLOR"
        samples = 3 if is_palette else header.get("SamplesPerPixel", 1)
        self.shape = (header.Rows, header.Columns, *[samples] * (samples > 1))
        slope = self.get("RescaleSlope", "PixelValueTransformationSequence")
        intercept = self.get("RescaleIntercept", "PixelValueTransformationSequence")
        self.line = float(slope or 1), float(intercept or 0)
        self._lookup = is_palette or "ModalityLUTSequence" in header
        self.stored = np.dtype(pydicom.pixels.utils.pixel_dtype(header, "PixelData" not in header))
        self.dtype = np.dtype(np.uint16) if self._lookup else self.stored.newbyteorder("=")
        syntax = header.file_meta.TransferSyntaxUID
        is_plain = syntax in _PLAIN and samples == 1 and header.BitsAllocated >= 8
        self.compressed = self._lookup or not (is_plain and "PixelData" in header)

    def get(self, name: str, group: str) -> Any:
        """Return an attribute of the frame, which enhanced files keep in a functional group."""
        for groups in self._groups:
            for item in groups.get(group) or []:
                if name in item:
                    return item.get(name)
        return self.header.get(name)

    def _numbers(self, name: str, group: str) -> tuple[float, ...] | None:
        values = self.get(name, group)
        return tuple(map(float, values)) if values else None

    def read(self, out: Array | None = None, file: Any = None) -> Array:
        """Return the pixels in the units of the modality, in `out` if that is given."""
        if file is None:
            with self.file.open() as opened:
                return self.read(out, opened)
        out = np.empty(self.shape, self.dtype) if out is None else out
        with _reading(self.file.path):
            stored = self._stored_pixels(file, out)
            if self._lookup and len(self.shape) > 2:
                stored = pydicom.pixels.apply_color_lut(stored, self.header)
            elif self._lookup:
                stored = pydicom.pixels.apply_modality_lut(stored, self.header)
        if stored is not out:
            out[...] = stored
        if self.line != (1, 0) and not self._lookup:
            out *= self.line[0]
            out += self.line[1]
        return out

    def _stored_pixels(self, file: Any, room: Array) -> Array:
        header = self.header
        decoder = _DECODERS.get(header.file_meta.TransferSyntaxUID)
        if self.compressed and not (decoder and header.SamplesPerPixel == 1):
            return np.asarray(pydicom.pixels.pixel_array(file, index=self.index))
        start = header.get_item("PixelData", keep_deferred=True).value_tell
        if decoder:
            file.seek(start)
            count = int(header.get("NumberOfFrames") or 1)
            data = pydicom.encaps.get_frame(file, self.index, number_of_frames=count)
            stored: Array = getattr(imagecodecs, decoder)(data).astype(self.stored)
        else:
            stored = room if room.dtype == self.stored else np.empty(self.shape, self.stored)
            read_at(file, start + self.index * stored.nbytes, stored)
        # The bits above the stored ones may hold anything.
        if unused := header.BitsAllocated - header.BitsStored:
            stored <<= unused
            stored >>= unused
        return stored


class Series(NamedTuple):
    """Images by time and by slice, with the places of the slices and the times."""

    images: list[list[_Image]]
    positions: Array | None
    """Each slice's first pixel in the patient's frame, in mm."""
    seconds: Array | None


def open_reader(path: Path, options: Options) -> Reader:
    """Open a file of several frames."""
    return open_files([path], path, options)


def open_files(files: list[Path], source: Path, options: Options) -> Reader:
    """Open a series, whose files may come in any order."""
    series = _series(files, source, options.dataset)
    images = [image for row in series.images for image in row]
    first, leading = images[0], (len(series.images), len(series.images[0]))
    if len(images) == 1:
        raise single_image(first.file.path)
    if odd := [i for i in images if (i.shape, i.dtype) != (first.shape, first.dtype)]:
        raise InputError(
            f"{odd[0].file.path} is {odd[0].shape} {odd[0].dtype}, but {first.file.path.name} is "
            f"{first.shape} {first.dtype}; give only the files of one stack"
        )
    notes = []
    stored = first.dtype
    if any(image.line != (1, 0) for image in images):
        notes.append("As the files ask, their slope and intercept were applied.")
        for image in images:
            image.dtype = np.promote_types(image.dtype, np.float32)
    array = PageArray(images, leading)
    order = _order(array.shape, options.axes, source)
    if order.index("T") == 1:
        _even_step(series.positions, options.frames, source)
    reader = ArrayReader(array, order, options.channel, source)
    reader.files = list(dict.fromkeys(image.file.path for image in images))
    if {image.line for image in images} == {first.line} != {(1, 0)}:
        reader.scaling = stored, *first.line
    header = first.header
    if header.get("PhotometricInterpretation") == "MONOCHROME1":
        notes.append("The files ask to be shown with the lowest value white; values are as stored.")
    reader.notes += tuple(notes)
    if header.file_meta.TransferSyntaxUID in _LOSSY or header.get("LossyImageCompression") == "01":
        reader.lossy_coding = "JPEG"
    if order.index("T") == 0:
        if interval := positive(header.get("FrameTime")):
            reader.rate = Rate(1000 / interval, "DICOM frame time")
        if series.seconds is not None:
            reader.stamps = Stamps(series.seconds, "DICOM timestamps")
    return reader


def affine_of(files: list[Path], source: Path, options: Options) -> Array | None:
    """Return the affine from (column, row, slice, 1) to NIfTI's world in mm, if there is one."""
    series = _series(files, source, options.dataset)
    first, leading = series.images[0][0], (len(series.images), len(series.images[0]))
    order = _order(leading + first.shape, options.axes, source)
    with _reading(first.file.path):
        sizes, directions = first.get("PixelSpacing", "PixelMeasuresSequence"), first.directions
    if series.positions is None or directions is None or not sizes or order[1:4] != "THW":
        return None
    step, start = _even_step(series.positions, options.frames, source)
    affine: Array = np.eye(4)
    # The first spacing is between rows, and the first direction is along one.
    across, down = np.reshape(directions, (2, 3)) * np.array(sizes, float)[::-1, None]
    affine[:3] = np.column_stack([across, down, step, start])
    affine[:2] *= -1  # DICOM counts to the left and the back, and NIfTI to the right and the front.
    return affine


def frame_count(path: Path) -> int:
    """Return the number of images in a file."""
    return len(_images(path))


def _reading(path: Path) -> AbstractContextManager[None]:
    return reading(path, "DICOM", Exception)  # pydicom raises anything for a damaged file.


def _images(path: Path) -> list[_Image]:
    file = PinnedFile(path)
    with _reading(path):
        header = pydicom.dcmread(path, defer_size=256)
        if not any(name in header for name in _PIXELS):
            if "Rows" in header:
                raise EOFError("it has no pixels")
            return []  # A report, or the index of a disc.
        if "MOSAIC" in header.get("ImageType", ()):
            raise InputError(
                f"{path} is a Siemens mosaic, with all slices in one picture; convert the series "
                "to NIfTI, as dcm2niix does"
            )
        return [_Image(header, file, k) for k in range(int(header.get("NumberOfFrames") or 1))]


def _series(files: list[Path], source: Path, wanted: str | None) -> Series:
    """Read the headers, choose one stack of images, and sort it."""
    stacks: dict[Any, list[_Image]] = defaultdict(list)
    found = [image for file in files for image in _images(file)]
    with _reading(source):
        for image in found:
            # A series may hold a scout view, or several echoes, beside its slices.
            directions = image.directions
            facing = next(
                (key[1] for key in stacks if _is_parallel(key[1], directions)), directions
            )
            stacks[
                image.header.get("SeriesInstanceUID"), facing, str(image.header.get("EchoNumbers"))
            ].append(image)
        if not stacks:
            raise InputError(f"{source} holds DICOM files, but no images; give a series of images")
        return _sorted(_choose(list(stacks.values()), wanted, source), source)


def _choose(stacks: list[list[_Image]], wanted: str | None, source: Path) -> list[_Image]:
    stacks = [stack for stack in stacks if len(stack) > 1] or stacks
    numbers = [str(stack[0].header.get("SeriesNumber", "")) for stack in stacks]
    names = [
        n if n and numbers.count(n) == 1 else f"{n}.{numbers[:k].count(n)}"
        for k, n in enumerate(numbers)
    ]
    titles = [str(stack[0].header.get("SeriesDescription", "")) for stack in stacks]
    chosen = [s for s, *keys in zip(stacks, names, titles, strict=True) if wanted in (None, *keys)]
    if len(chosen) == 1:
        return chosen[0]
    choices = [f"{n} {t} ({len(s)})" for s, n, t in zip(stacks, names, titles, strict=True)]
    raise undecided(source, "several series" if chosen else f"no series {wanted!r}", choices)


def _sorted(images: list[_Image], source: Path) -> Series:
    """Order slices along their normal, and the images of each slice by time."""
    images.sort(key=lambda i: (int(i.header.get("InstanceNumber") or 0), i.file.path, i.index))
    unique = {
        (
            i.header.get("SOPInstanceUID") or id(i),
            i.header.get("InstanceNumber"),
            i.index,
            i.position,
        ): i
        for i in images
    }
    images = list(unique.values())  # A file that was copied twice counts once.
    places, directions = [image.position for image in images], images[0].directions
    slices, positions = [images], None
    if directions is not None and None not in places:
        normal = np.cross(directions[:3], directions[3:])
        depths = np.array(places) @ normal
        ranks = np.argsort(depths, kind="stable")
        groups = np.split(ranks, 1 + np.flatnonzero(np.diff(depths[ranks]) > _SAME_PLACE))
        slices = [[images[k] for k in sorted(group)] for group in groups]
        positions = np.array([places[group[0]] for group in groups])
    if len(counts := {len(each) for each in slices}) > 1:
        raise InputError(
            f"the slices in {source} have {min(counts)} to {max(counts)} images each; check that "
            "no file is missing, and give only those of one stack"
        )
    seconds = _seconds(slices[0])
    if seconds is not None:
        turns = np.argsort(seconds, kind="stable")
        seconds, slices = seconds[turns], [[each[k] for k in turns] for each in slices]
    return Series([list(row) for row in zip(*slices, strict=True)], positions, seconds)


def _seconds(images: list[_Image]) -> Array | None:
    """Return the times of one slice's images, from the first attribute that tells them apart."""
    header = images[0].header
    if len(images) < 2:
        return None
    if np.size(steps := header.get("FrameTimeVector", [])) == len(images):
        return np.cumsum([float(step) / 1000 for step in steps])
    for name, group in _CLOCKS.items():
        values = (image.get(name, group) for image in images)
        texts = [str(value) for value in values if value not in (None, "")]
        if len(set(texts)) == len(images):
            # Times of day start anew at midnight.
            return np.unwrap([_in_seconds(name, text) for text in texts], period=86400)
    return None


def _in_seconds(name: str, text: str) -> float:
    if "Trigger" in name:
        return float(text) / 1000
    of_day = re.split("[-+]", text[8:])[0] if "Date" in name else text.replace(":", "")
    return 3600 * int(of_day[:2]) + 60 * int(of_day[2:4] or 0) + float(of_day[4:] or 0)


def _is_parallel(one: tuple[float, ...] | None, other: tuple[float, ...] | None) -> bool:
    return bool(one and other and max(abs(a - b) for a, b in zip(one, other, strict=True)) < 1e-3)


def _order(shape: tuple[int, ...], axes: str | None, source: Path) -> str:
    """Return the letters of the axes time, slice, row, column and colour."""
    if axes is not None and len(axes) == 4 and min(shape[:2]) > 1:
        return given_order(axes, shape, source)
    if axes not in (None, "THW") or min(shape[:2]) > 1:
        raise InputError(
            f"{source} holds {shape[0]} times of {shape[1]} slices; of several volumes choose one "
            'with axes="CTHW", or one slice through time with axes="TCHW", and its index '
            "with channel="
        )
    return ("1T" if shape[1] > 1 else "T1") + "HWS"[: len(shape) - 2]


def _even_step(positions: Array | None, frames: slice | None, source: Path) -> tuple[Array, Array]:
    """Return the step between the selected slices, and where slice 0 would lie at that step."""
    assert positions is not None
    kept = range(len(positions))[slice(frames.start, frames.stop) if frames else slice(None)]
    if len(kept) < 2:
        kept = range(min(kept.start, len(positions) - 2), len(positions))[:2]
    steps = np.diff(positions[kept.start : kept.stop], axis=0)
    uneven = np.linalg.norm(steps - steps[0], axis=1) > _UNEVEN * np.linalg.norm(steps[0])
    if uneven.any():
        even, lengths = kept.start + int(uneven.argmax()) + 1, np.linalg.norm(steps, axis=1)
        raise InputError(
            f"the slices in {source} are {lengths.min():.3g} to {lengths.max():.3g} mm apart; put "
            f"back any that are missing, or select an even run such as "
            f"frames=slice({kept.start}, {even}) (--frames {kept.start}:{even})"
        )
    return steps.mean(axis=0), positions[kept.start] - kept.start * steps.mean(axis=0)
