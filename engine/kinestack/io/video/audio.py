"""Sound files of any usual format, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.io.reader import reading, require_file
from kinestack.io.video.ffmpeg import open_container

SUFFIXES = frozenset(
    f".{name}"
    for name in "wav wave w64 flac mp3 ogg oga opus m4a aac aif aiff aifc au caf sph wma amr "  # noqa: SIM905
    "webm mka mp4".split()
)

# FFmpeg picks a demuxer by content, and those for playlists would open whatever they name.
_LOCAL_ONLY = {
    "format_whitelist": "wav,w64,flac,mp3,ogg,mov,aac,aiff,au,caf,nistsphere,asf,amr,matroska",
    "protocol_whitelist": "file",
}


def sample_rate(path: Path) -> int:
    with _opened(path) as stream:
        return int(stream.codec_context.sample_rate)


def read_sound(path: Path, rate: int, most: int) -> NDArray[np.float32]:
    """(channels, samples) at `rate`. Decoding stops soon after `most` samples."""
    import av

    parts, count = [], 0
    with _opened(path) as stream:
        resampler = av.AudioResampler("flt", rate=rate)

        def converted(frame: Any) -> list[NDArray[Any]]:
            return [f.to_ndarray().reshape(f.samples, -1) for f in resampler.resample(frame)]

        for frame in stream.container.decode(stream):
            parts += converted(frame)
            if (count := count + frame.samples) * rate > most * frame.sample_rate:
                break
        parts += converted(None)
    return np.concatenate(parts).T if parts else np.zeros((1, 0), np.float32)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import av

    require_file(path := path.absolute())
    with (
        reading(path, "sound", av.FFmpegError, ValueError),
        open_container(path, _LOCAL_ONLY) as container,
    ):
        stream = container.streams.best("audio")
        if stream is None or stream.codec_context is None:
            raise InputError(f"{path} has no sound that can be decoded; give a recording")
        yield stream
