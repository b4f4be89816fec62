"""Video files, through PyAV."""

import copy
import itertools
import math
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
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
from kinestack.io.formats import photron
from kinestack.io.formats.salvage import salvage
from kinestack.io.options import EVERYTHING, Options
from kinestack.io.reader import Array, PinnedFile, Reader, listing, reading
from kinestack.io.timing import Rate, Stamps, positive
from kinestack.io.video.containers import BARE_STREAMS, CONTAINERS, ends_early
from kinestack.io.video.ffmpeg import open_container
from kinestack.io.video.fields import field_order
from kinestack.io.video.frames import Converter

# The counting pass keeps the selection in scratch space, if it takes at most this share of it.
SCRATCH_SHARE = 0.5
# Of a longer one the latest frames are kept, for threads that ask slightly out of turn.
RECENT_BYTES = 1 << 24
# Of colour that is read as luma, a few whole frames are kept, as going back would mean decoding.
_COLOUR_FRAMES = 16
_COLOUR_PIXELS = 1 << 24

# Slow motion and time lapse are further than this factor from the rate of their timestamps.
_REAL_TIME = 1.5
_UNSPECIFIED = 2

# Decoders that came through a fork. Freeing one would wait for threads that did not.
_inherited: list[object] = []

_Picture = tuple[av.VideoFrame, int | None]
"""A frame, and the first row of the field that is meant, or None for all of it."""


class _Decoder:
    """One pass through a video, from its first frame."""

    def __init__(self, path: Path, threaded: bool) -> None:
        self._process = os.getpid()
        self.container = _open(path, CONTAINERS | BARE_STREAMS)
        stream = self.container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise InputError(f"{path} has no video that can be decoded; give a file with pictures")
        stream.codec_context.thread_type = "AUTO" if threaded else "SLICE"
        if host.is_shared():
            stream.codec_context.thread_count = host.cores()
        self.stream = stream
        self.reformatter = VideoReformatter()
        self.position = 0
        frames = _frames(self.container, stream)
        stated = stream.codec_context.color_trc
        opening = list(itertools.islice(frames, 1))
        # A frame that names no transfer curve, as in ProRes, makes FFmpeg forget the container's.
        decoded = stream.codec_context.color_trc
        self.transfer = stated if decoded == _UNSPECIFIED else decoded
        self.fields: tuple[int | None, ...] = (None,)
        if opening and opening[0].interlaced_frame:
            # A pass of its own meets any damage where this one would, and says so then.
            with closing(_open(path, CONTAINERS | BARE_STREAMS)) as again:
                ahead = _until_damaged(_frames(again, again.streams[stream.index]))
                self.fields = field_order(ahead) or self.fields
        fields = self.fields
        self.pictures: Iterator[_Picture] = (
            (frame, field) for frame in itertools.chain(opening, frames) for field in fields
        )

    def close(self) -> None:
        if self._process == os.getpid():
            self.container.close()

    def __del__(self) -> None:
        if self._process != os.getpid():
            _inherited.append(vars(self).copy())
        elif hasattr(self, "container"):
            # Left open, it would wait for the cycle collector, which may run after a fork.
            self.close()


def _open(path: Path, demuxers: Iterable[str]) -> Any:
    allowed = {"format_whitelist": ",".join(demuxers), "protocol_whitelist": "file"}
    return open_container(path, allowed)


def _frames(container: Any, stream: Any) -> Iterator[av.VideoFrame]:
    packets = container.demux(stream)
    if container.format.name in ("mpeg", "mpegts"):
        # These are cut at any byte, and what precedes the first key frame cannot be decoded.
        packets = itertools.dropwhile(lambda each: each.size and not each.is_keyframe, packets)
    for packet in packets:
        if packet.is_corrupt:
            yield from stream.decode(None)
            raise EOFError("a frame is cut short")
        # An empty packet would flush the decoder; only the last, without a time, is meant to.
        if packet.size or packet.dts is None:
            yield from packet.decode()


def _until_damaged(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    with suppress(av.FFmpegError, EOFError):
        yield from frames


class _Cursor:
    """One process's place in a video that is too long to keep."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.decoder: _Decoder | None = None
        self.recent: OrderedDict[int, Array] = OrderedDict()


class _VideoReader(Reader):
    _in_order = False
    """Whether one thread reads it, which needs no recent frames."""

    def __init__(self, path: Path, options: Options, threaded: bool) -> None:
        self._file, self._threaded = PinnedFile(path), threaded
        self._cursors: dict[int, _Cursor] = {}
        self._spool = scratch.ScratchFile() if options.keeps_frames else None
        # Ends that count from the back are unknown until the whole video is decoded.
        part = options.frames or EVERYTHING
        start = part.start or 0
        stop = part.stop if part.stop is not None and part.stop > 0 <= start else sys.maxsize
        self._wanted = range(start, stop, part.step or 1) if start >= 0 else range(stop)
        self._options, self._stride = options, 1
        self._in_colour: dict[int, _Picture] = {}
        with closing(_Decoder(path, threaded)) as decoder:
            self._survey(decoder, options)

    def _survey(self, decoder: _Decoder, options: Options) -> None:
        """Decode up to the last wanted frame, to count frames and keep them if they fit."""
        path, stream = self._file.path, decoder.stream
        room = scratch.free_bytes() * SCRATCH_SHARE
        stated = stream.frames * len(decoder.fields)
        declared = len(
            range(min(stated, self._wanted.stop))[self._wanted.start :: self._wanted.step]
        )
        count, ticks, concealed, damaged = 0, [], [], False
        try:
            for picture in decoder.pictures:
                frame, field = picture
                if count == 0:
                    self._transfer = decoder.transfer
                    self._converter = Converter(frame, self._transfer, options, path)
                self._converter.require_alike(frame, count)
                if field == decoder.fields[0]:
                    ticks.append(frame.pts)
                if frame.is_corrupt:
                    concealed.append(count)
                if self._spool is not None and count in self._wanted:
                    self._keep(
                        self._converter.convert(*picture, decoder.reformatter), declared, room
                    )
                if options.keeps_frames and self._converter.is_luma and count in self._wanted:
                    self._keep_in_colour(picture, count, declared)
                count += 1
                if count == self._wanted.stop:
                    break
        except (av.FFmpegError, EOFError) as error:
            if self._threaded and isinstance(error, av.FFmpegError):
                raise
            damaged = True
        finished, demuxer = count != self._wanted.stop, decoder.container.format.name
        # An AVI counts its dropped frames too, and each has a tick of its own.
        is_complete = demuxer == "avi" and 0 < stream.frames <= 1 + max(
            filter(None, ticks), default=0
        )
        cut = finished and not is_complete and ends_early(path, demuxer)
        # A stream that states no length shows its cut only in its last frame.
        cut = cut or (finished and not stated and count - 1 in concealed)
        if cut or damaged or count == 0:
            whole = concealed[0] if concealed else count
            raise InputError(
                f"{path} is {'truncated' if cut else 'damaged'}: its first {whole} frames are "
                f"whole; copy it again{salvage(whole)}"
            )

        self.shape, self.dtype = (count, *self._converter.size), self._converter.dtype
        if self._spool is not None:
            self.reads_bands, self.chunk_rows = True, 1
        self._state_times(decoder, ticks)
        codec = stream.codec_context.codec
        self.lossy_coding = codec.canonical_name if codec.lossy else None
        notes = list(self._converter.notes)
        if len(decoder.fields) > 1:
            notes.append(
                "Interlaced video was split into its fields, at twice the rate; the rows that a "
                "field lacks are interpolated."
            )
        if concealed:
            damage = listing(list(map(str, concealed)))
            notes.append(f"The decoder patched over damage in frames {damage}.")
        if finished and stated not in (0, count):
            notes.append(f"The header declares {stated} frames, but {count} were decoded.")
        if len(decoder.container.streams.video) > 1:
            notes.append(f"The file has several video streams; stream {stream.index} was read.")
        self.notes = tuple(notes)

    def _state_times(self, decoder: _Decoder, ticks: list[Any]) -> None:
        """Set the nominal rate, the timestamps, and the camera's rate where the file has it."""
        stream, parts = decoder.stream, len(decoder.fields)
        self.is_interlaced = parts > 1
        is_bare = decoder.container.format.name in BARE_STREAMS
        # For a bare stream FFmpeg makes up 25 fps, and the stamps to go with it.
        nominal = positive(stream.codec_context.framerate if is_bare else _nominal_rate(decoder))
        self.rate = Rate(nominal * parts, "video container") if nominal else None
        if stream.time_base and not is_bare and None not in ticks:
            step = float(stream.time_base)
            frames = np.sort(ticks) * step
            # A field follows half a period later, which a dropped frame does not lengthen.
            period = 1 / nominal if nominal else np.inf
            period = min(period, np.diff(frames).max()) if len(frames) > 1 else 0.0
            seconds = (frames[:, None] + np.arange(parts) * period / parts).ravel()
            # Where a tick is a whole frame, as in AVI, the stamps are exact.
            exact = (
                nominal
                and step * nominal > 0.99
                and "matroska" not in decoder.container.format.name
            )
            self.stamps = Stamps(
                seconds[: self.shape[0]], "video timestamps", 0.0 if exact else step
            )

        if tagged := positive(decoder.container.metadata.get("com.android.capture.fps")):
            camera = Rate(tagged * parts, "Android capture rate")
            if self.stamps and nominal and 1 / _REAL_TIME < tagged / nominal < _REAL_TIME:
                # The stamps are the camera's own, and know better than the rate it was asked for.
                self.rate, self.stamps = camera, self.stamps._replace(source="Android timestamps")
            else:
                self.capture_rate = camera
        else:
            self.capture_rate = photron.rate_beside(self._file.path, stream.frames)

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

    def _keep_in_colour(self, picture: _Picture, index: int, declared: int) -> None:
        """Keep evenly spread frames, thinning them out whenever there get to be too many."""
        most = max(2, min(_COLOUR_FRAMES, _COLOUR_PIXELS // (picture[0].height * picture[0].width)))
        self._stride = max(self._stride, -(-declared // most))
        if self._wanted.index(index) % self._stride == 0:
            self._in_colour[index] = picture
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
            Converter(kept[0][0], self._transfer, replace(options, channel=k), self._file.path)
            for k in range(3)
        ]
        reformatter = VideoReformatter()
        planes = np.array([[each.convert(*f, reformatter) for f in kept] for each in converters])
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
                decoder = _Decoder(self._file.path, self._threaded)
        pixels = math.prod(part.stop - part.start for part in self._converter.window)
        keep = 1 if self._in_order else max(1, RECENT_BYTES // (pixels * self.dtype.itemsize))
        for index in range(decoder.position, target + 1):
            if (picture := next(decoder.pictures, None)) is None:
                raise EOFError(f"frame {index} is gone")
            if index in self._wanted and target - index < keep * self._wanted.step:
                cursor.recent[index] = self._converter.convert(*picture, decoder.reformatter)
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
    with reading(path, "video", av.FFmpegError, EOFError, OSError):
        # An error takes with it the good frames that other threads were decoding.
        with suppress(av.FFmpegError):
            return _VideoReader(path, options, threaded=True)
        return _VideoReader(path, options, threaded=False)


def is_video(path: Path) -> bool:
    """Return whether a file with an unknown ending is a container of video."""
    with suppress(av.FFmpegError, OSError), closing(_open(path, CONTAINERS)) as container:
        return bool(container.streams.video)
    return False


def _nominal_rate(decoder: _Decoder) -> Any:
    stream = decoder.stream
    # These two state a rate. Elsewhere the average counts frames, and dropped ones lower it.
    if decoder.container.format.name.startswith(("avi", "matroska")):
        return stream.average_rate or stream.guessed_rate
    return stream.guessed_rate or stream.average_rate
