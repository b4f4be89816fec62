"""Video files, through PyAV."""

import copy
import math
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from kinestack.backend import host
from kinestack.errors import InputError
from kinestack.io import scratch
from kinestack.io.blocks import RawArray
from kinestack.io.options import EVERYTHING, Options
from kinestack.io.reader import Array, PinnedFile, Reader, listing, reading
from kinestack.io.timing import Rate, measure
from kinestack.io.video.containers import ends_early
from kinestack.io.video.ffmpeg import open_container
from kinestack.io.video.frames import Converter

# The counting pass keeps the selection in scratch space, if it takes at most this share of it.
SCRATCH_SHARE = 0.5
# Of a longer one the latest frames are kept, for threads that ask slightly out of turn.
RECENT_BYTES = 1 << 24
# Of colour that is read as luma, a few whole frames are kept, as going back would mean decoding.
_COLOUR_FRAMES = 16
_COLOUR_PIXELS = 1 << 24

# FFmpeg picks a demuxer by content, and those for playlists would open whatever they name.
_LOCAL_ONLY = {"format_whitelist": "avi,mov,matroska,gif", "protocol_whitelist": "file"}

# Decoders that came through a fork. Freeing one would wait for threads that did not.
_inherited: list[object] = []


class _Decoder:
    """One pass through a video, from its first frame."""

    def __init__(self, path: Path) -> None:
        self._process = os.getpid()
        self.container = open_container(path, _LOCAL_ONLY)
        stream = self.container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise InputError(f"{path} has no video that can be decoded; give a file with pictures")
        stream.codec_context.thread_type = "AUTO"
        if host.is_shared():
            stream.codec_context.thread_count = host.cores()
        self.stream = stream
        self.reformatter = VideoReformatter()
        self.frames = _frames(self.container, stream)
        self.position = 0

    def close(self) -> None:
        if self._process == os.getpid():
            self.container.close()

    def __del__(self) -> None:
        if self._process != os.getpid():
            _inherited.append(vars(self).copy())
        elif hasattr(self, "container"):
            # Left open, it would wait for the cycle collector, which may run after a fork.
            self.close()


def _frames(container: Any, stream: Any) -> Iterator[av.VideoFrame]:
    for packet in container.demux(stream):
        if packet.is_corrupt:
            yield from stream.decode(None)
            raise EOFError("a frame is cut short")
        # An empty packet would flush the decoder; only the last, without a time, is meant to.
        if packet.size or packet.dts is None:
            yield from packet.decode()


class _Cursor:
    """One process's place in a video that is too long to keep."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.decoder: _Decoder | None = None
        self.recent: OrderedDict[int, Array] = OrderedDict()


class _VideoReader(Reader):
    _in_order = False
    """Whether one thread reads it, which needs no recent frames."""

    def __init__(self, path: Path, options: Options) -> None:
        self._file = PinnedFile(path)
        self._cursors: dict[int, _Cursor] = {}
        self._spool = scratch.ScratchFile() if options.keeps_frames else None
        # Ends that count from the back are unknown until the whole video is decoded.
        part = options.frames or EVERYTHING
        start = part.start or 0
        stop = part.stop if part.stop is not None and part.stop > 0 <= start else sys.maxsize
        self._wanted = range(start, stop, part.step or 1) if start >= 0 else range(stop)
        self._options, self._stride = options, 1
        self._in_colour: dict[int, av.VideoFrame] = {}
        with closing(_Decoder(path)) as decoder:
            self._survey(decoder, options)

    def _survey(self, decoder: _Decoder, options: Options) -> None:
        """Decode up to the last wanted frame, to count frames and keep them if they fit."""
        path, stream = self._file.path, decoder.stream
        room = scratch.free_bytes() * SCRATCH_SHARE
        declared = len(
            range(min(stream.frames, self._wanted.stop))[self._wanted.start :: self._wanted.step]
        )
        count, ticks, concealed, damaged = 0, [], [], False
        try:
            for frame in decoder.frames:
                if count == 0:
                    self._converter = Converter(frame, options, path)
                self._converter.require_alike(frame, count)
                if frame.pts is not None:
                    ticks.append(frame.pts)
                if frame.is_corrupt:
                    concealed.append(str(count))
                if self._spool is not None and count in self._wanted:
                    self._keep(self._converter.convert(frame, decoder.reformatter), declared, room)
                if options.keeps_frames and self._converter.is_luma and count in self._wanted:
                    self._keep_in_colour(frame, count, declared)
                count += 1
                if count == self._wanted.stop:
                    break
        except (av.FFmpegError, EOFError):
            damaged = True
        finished = count != self._wanted.stop
        cut = finished and ends_early(path, decoder.container.format.name)
        if cut or damaged or count == 0:
            whole = int(concealed[0]) if concealed else count
            salvage = f", or read those with frames=slice(0, {whole}) (--frames :{whole})"
            raise InputError(
                f"{path} is {'truncated' if cut else 'damaged'}: its first {whole} frames are "
                f"whole; copy it again{salvage if whole else ''}"
            )

        self.shape, self.dtype = (count, *self._converter.size), self._converter.dtype
        if self._spool is not None:
            self.reads_bands, self.chunk_rows = True, 1
        self.rate, notes = _rate(stream, ticks)
        codec = stream.codec_context.codec
        self.lossy_coding = codec.canonical_name if codec.lossy else None
        if concealed:
            notes.append(f"The decoder patched over damage in frames {listing(concealed)}.")
        if finished and stream.frames not in (0, count):
            notes.append(f"The header declares {stream.frames} frames, but {count} were decoded.")
        if len(decoder.container.streams.video) > 1:
            notes.append(f"The file has several video streams; stream {stream.index} was read.")
        self.notes = (*self._converter.notes, *notes)

    def _keep(self, pixels: Array, declared: int, room: float) -> None:
        """Add a frame to the scratch file, or give that up if the video will not fit."""
        assert self._spool is not None
        try:
            if max(self._spool.size + pixels.nbytes, declared * pixels.nbytes) <= room:
                self._spool.write(np.ascontiguousarray(pixels).data, self._spool.size)
                return
        except scratch.ScratchError:
            pass  # Something else has filled the disk.
        self._spool = None

    def _keep_in_colour(self, frame: av.VideoFrame, index: int, declared: int) -> None:
        """Keep evenly spread frames, thinning them out whenever there get to be too many."""
        most = max(2, min(_COLOUR_FRAMES, _COLOUR_PIXELS // (frame.height * frame.width)))
        self._stride = max(self._stride, -(-declared // most))
        if self._wanted.index(index) % self._stride == 0:
            self._in_colour[index] = frame
        if len(self._in_colour) > most:
            self._in_colour = dict(list(self._in_colour.items())[::2])
            self._stride *= 2

    def colours(self, frames: slice, rows: slice, columns: slice) -> Array | None:
        selected = self._options.frame_range(self.shape[0])
        # With ends that count from the back, frames were kept before the selection was known.
        kept = [f for k, f in self._in_colour.items() if selected[0] <= k <= selected[-1]]
        if not kept:
            return None
        options = replace(self._options, roi=(rows, columns))
        converters = [
            Converter(kept[0], replace(options, channel=k), self._file.path) for k in range(3)
        ]
        reformatter = VideoReformatter()
        planes = np.array([[each.convert(f, reformatter) for f in kept] for each in converters])
        return planes[:, :, :: rows.step, :: columns.step]

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        inside = tuple(
            slice(part.start - kept.start, part.stop - kept.start, part.step)
            for part, kept in zip((rows, columns), self._converter.window, strict=True)
        )
        indices = range(self.shape[0])[frames]
        if (spool := self._spool) is not None:
            kept, window = self._wanted, self._converter.window
            shape = (kept.index(indices[-1]) + 1, *(part.stop - part.start for part in window))
            places = slice(kept.index(indices[0]), None, max(1, indices.step // kept.step))
            RawArray(spool, 0, shape, self.dtype).read_direct(out, (places, *inside))
            return
        # A forked process gets a cursor of its own: the parent's lock may be held for ever.
        cursor = self._cursors.setdefault(os.getpid(), _Cursor())
        with cursor.lock, reading(self._file.path, "video", av.FFmpegError, EOFError):
            for position, index in enumerate(indices):
                if index not in cursor.recent:
                    self._advance(cursor, index)
                out[position] = cursor.recent[index][inside]

    def twin(self, colour: bool) -> Reader:
        other = copy.copy(self)
        other._cursors, other._in_order = {}, True
        if colour:
            other._spool, other._converter = None, self._converter.for_colour()
        return other

    def _advance(self, cursor: _Cursor, target: int) -> None:
        """Decode up to frame `target`. Going back restarts, as seeking is not always exact."""
        # The cursor gets its decoder back only on success, as a failure leaves its place unknown.
        decoder, cursor.decoder = cursor.decoder, None
        if decoder is None or decoder.position > target:
            with self._file.open():
                decoder = _Decoder(self._file.path)
        pixels = math.prod(part.stop - part.start for part in self._converter.window)
        keep = 1 if self._in_order else max(1, RECENT_BYTES // (pixels * self.dtype.itemsize))
        for index in range(decoder.position, target + 1):
            if (frame := next(decoder.frames, None)) is None:
                raise EOFError(f"frame {index} is gone")
            if index in self._wanted and target - index < keep * self._wanted.step:
                cursor.recent[index] = self._converter.convert(frame, decoder.reformatter)
                if len(cursor.recent) > keep:
                    cursor.recent.popitem(last=False)
        decoder.position = target + 1
        cursor.decoder = decoder

    def close(self) -> None:
        self._spool, self._in_colour = None, {}
        cursor = self._cursors.pop(os.getpid(), _Cursor())
        with cursor.lock:
            if cursor.decoder is not None:
                cursor.decoder.close()


def open_reader(path: Path, options: Options) -> Reader:
    """Open a video, decoding it once to count its frames."""
    with reading(path, "AVI, MP4, MOV, MKV or GIF video", av.FFmpegError, OSError):
        return _VideoReader(path, options)


def _rate(stream: Any, ticks: list[int]) -> tuple[Rate | None, list[str]]:
    """Return the container's rate if the timestamps bear it out, and otherwise theirs."""
    declared = [rate for rate in (stream.guessed_rate, stream.average_rate) if rate]
    if declared and declared[-1] * stream.time_base > 1:
        declared = declared[-1:]  # FFmpeg never guesses above the clock, 1,000 fps in Matroska.
    tick = float(stream.time_base)
    # Matroska counts whole milliseconds, so 30 fps alternates between 33 and 34 of them.
    exact = declared and (1 / (declared[0] * stream.time_base)).denominator == 1
    rounding = 0.0 if exact else tick
    measured, notes = measure([count * tick for count in ticks], rounding)
    for rate in map(float, declared):
        if measured is None or abs(measured / rate - 1) <= 0.01 + rounding * rate / len(ticks):
            return Rate(rate, "video container"), notes
    return (Rate(measured, "video timestamps") if measured else None), notes
