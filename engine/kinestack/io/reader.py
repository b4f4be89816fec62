"""What every format's reader provides, and the plumbing that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import host
from kinestack.errors import InputError
from kinestack.io.scratch import ScratchError
from kinestack.io.timing import Rate, Stamps
from kinestack.io.watching import Watch

Array: TypeAlias = NDArray[Any]

_DECODING_THREADS = 8
_BATCH_BYTES = 1 << 23


class Reader(ABC):
    """The frames of one source, as (T, H, W) with one value per pixel, before any selection."""

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    """In native byte order."""
    rate: Rate | None = None
    """The header's rate. `kinestack.io.timing` describes this and the next three."""
    stamps: Stamps | None = None
    frame_numbers: Sequence[int] | Array | None = None
    capture_rate: Rate | None = None
    is_interlaced: bool = False
    """Whether its frames, and their rate and stamps, are those of a video's fields."""
    black_level: float = 0.0
    """What `read` gives for no light. The reader leaves it in, and the analyses take it off."""
    scaling: tuple[np.dtype[Any], float, float] | None = None
    """The stored type, scale and offset, where `read` gives scale × stored + offset."""
    files: Sequence[Path | str] = ()
    """The files that `read` draws on, besides the opened path. The `Stack` watches them all."""
    grows: bool = False
    """Whether its writer may still add to the file, which is then no change to these frames."""
    notes: tuple[str, ...] = ()
    chunk_frames: int = 1
    chunk_rows: int | None = None
    """With `chunk_frames`, the block that is read or decoded as one. None is all rows."""
    reads_bands: bool = False
    """Whether a band of rows through all frames costs only the copying of its own bytes."""
    lossy_coding: str | None = None
    """The name of the codec, if it is a lossy one."""
    location: str | None = None
    """Which array of a container it reads; see `arrays.location`."""

    @abstractmethod
    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        """Fill the C-contiguous `out`, from any thread or forked process.

        The slices are ascending, not empty and within `shape`, with all three fields set.
        """

    def inherit(self, other: "Reader") -> None:
        """Take over all that `other` states, for a reader that only changes its values."""
        for name in Reader.__annotations__:
            setattr(self, name, getattr(other, name))

    def colours(self, frames: slice, rows: slice, columns: slice) -> Array | None:
        """Return about these frames as (3, n, h, w) red, green and blue, if `read` gives luma."""
        return None

    def mapped(self) -> Array | None:
        """Return a (T, H, W) view of a memory map, with any strides, if there can be one."""
        return None

    def twin(self, colour: bool) -> "Reader | None":
        """Return a reader with its own place in a file that can only be decoded in order.

        With `colour`, it fills arrays of shape (T, H, W, 3).
        """
        return None

    def close(self) -> None:  # noqa: B027 (most readers hold nothing between reads)
        """Release files and memory."""


class PinnedFile:
    """A file that is opened anew for each read, and must not change in between.

    Threads and forked processes then share no file position and no lock.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size
        self._watch = Watch([path])

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield the file, open for reading."""
        with self._watch.checking(), reading(self.path, "a file", OSError):
            self._watch.check()
            with self.path.open("rb") as file:
                yield file


@contextmanager
def reading(path: Path | str, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn the `errors` that a library raises for a bad file into an `InputError`."""
    try:
        yield
    except (InputError, MemoryError, ScratchError):
        raise
    except PermissionError as error:
        raise InputError(f"{path} may not be read; check its permissions") from error
    except errors as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(
            f"{path} cannot be read as {kind} ({cause}); check that it is whole and of that format"
        ) from error


def require_file(path: Path) -> None:
    """Raise an `InputError` unless `path` is a file with something in it."""
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; give the path of a file")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty; copy or save it again")


def truncated(path: Path | str, whole: int, total: int | None = None) -> InputError:
    """Return the error for a file that ends early."""
    count = f"{whole}" if total is None else f"{whole} of {total}"
    return InputError(f"{path} is truncated: {count} frames are whole; copy or save it again")


def single_image(source: Path | str) -> InputError:
    """Return the error for one picture given where a stack is needed."""
    return InputError(
        f"{source} is a single 2-D image, not a stack; "
        "give a file of several frames, or a folder or glob of numbered images"
    )


def undecided(path: Path | str, cause: str, choices: list[str]) -> InputError:
    """Return the error for a file in which `dataset` does not single out one array."""
    return InputError(
        f"{path} has {cause}; choose from {listing(choices)} with dataset= (--dataset)"
    )


def listing(items: list[str], most: int = 8) -> str:
    """Join `items` for a one-line message."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def batches(frames: slice, out: Array, unit: int) -> Iterator[tuple[slice, Array]]:
    """Split a read that needs a copy on the way into short ones, of multiples of `unit` frames."""
    batch = unit * max(1, _BATCH_BYTES // (out[0].nbytes * unit))
    for first in range(0, len(out), batch):
        part = range(frames.start, frames.stop, frames.step)[first : first + batch]
        yield slice(part.start, part[-1] + 1, part.step), out[first : first + batch]


def decode_each(decode: Callable[[int], None], count: int, threaded: bool) -> None:
    """Call `decode` on 0 to `count` − 1, on several threads if `threaded`."""
    workers = min(count, host.cores(), _DECODING_THREADS) if threaded else 1
    if workers <= 1:
        for index in range(count):
            decode(index)
        return
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(decode, range(count)))
