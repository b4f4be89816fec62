"""What every device offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack.choices import DeviceName
from kinestack_kernels import products
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.spectra import filter_spectra

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""
Reader: TypeAlias = Callable[[int, int, NDArray[Any]], NDArray[Any]]
"""Writes the frames from a start up to a stop into a host array, and returns what they fill.

For a GPU that may be the array's first bytes, in a narrower type.
"""


class ChunkLayout(NamedTuple):
    """The matrices into which a tile is cut for its Gram matrix."""

    dtype: type[np.number[Any]]
    groups: int
    """The most groups of lanes in one."""
    rows: int
    """Those past the size that was asked for may hold anything."""


class Device(ABC):
    """A place where arrays live and kernels run."""

    name: DeviceName
    """``"cpu"`` or ``"cuda:n"``."""
    xp: Any
    """The array namespace: NumPy or CuPy."""
    shares_host_memory: bool
    tile_bytes: int
    """The working set at which a tile runs best."""

    @property
    @abstractmethod
    def hardware(self) -> str:
        """The maker's name for the processor."""

    @property
    @abstractmethod
    def threads(self) -> int:
        """How many host threads should feed the device."""

    @property
    def multiplies_bytes(self) -> bool:
        """Whether it has units for products of bytes, of which several cost less than float64."""
        return False

    @property
    def has_slow_float64(self) -> bool:
        """Whether float64 runs at a small share of the rate of float32, as on workstation cards."""
        return False

    @property
    def slices_float64(self) -> bool:
        """Whether large products in float64 are better taken as `sliced` ones."""
        return self.multiplies_bytes and self.has_slow_float64

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """Set the device up for a job, and put everything back afterwards."""

    @abstractmethod
    def marked(self, stage: str) -> AbstractContextManager[object]:
        """Name a stage for profilers."""

    @abstractmethod
    def spare_bytes(self) -> int:
        """The share of free memory that a job may take unasked."""

    @abstractmethod
    def most_bytes(self) -> int:
        """The most memory that a job can count on, if it is asked to take all."""

    def lending(self, budget: int) -> AbstractContextManager[object]:
        """On the active device, see to it that the memory which a call takes is given back."""
        return nullcontext()

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An uninitialised array, aligned for vector loads."""

    @abstractmethod
    def put(self, array: Array) -> Array:
        """`array` on this device; a copy only if it lives elsewhere."""

    def put_all(self, arrays: Sequence[Array]) -> list[Array]:
        """`put` for several arrays. The small ones travel in one transfer, and share its memory."""
        return [self.put(array) for array in arrays]

    def keep(self, array: NDArray[Any]) -> Array:
        """`put` for a cached filter, which never changes. The copy may last as long as it does."""
        return self.put(array)

    @abstractmethod
    def fill(self, target: Array, read: Reader, batch: int, dtype: DTypeLike) -> Iterator[int]:
        """Fill `target` from the host, `batch` frames at a time; yield the number done.

        On their way to a GPU the frames have `dtype`, which may be narrower than the target's.
        """

    def fill_directly(self, target: Array, source: NDArray[Any]) -> bool:
        """Copy `source` to a contiguous `target` if it is pinned, and return whether it was."""
        return False

    def pinned_empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An uninitialised host array that this device reads and writes without staging."""
        return np.asarray(self.empty(shape, dtype))

    def checkpoint(self) -> object:
        """Mark the end of the work that is queued so far."""
        return None

    def beside(self, checkpoint: object) -> AbstractContextManager[object]:
        """Let the block's work run beside what was queued since `checkpoint`.

        It follows all before the checkpoint, and all that is queued after the block follows it.
        """
        return nullcontext()

    @abstractmethod
    def launch(
        self, kernel: Kernel, groups: int, lanes: int, *arguments: Any, threads: int = 1
    ) -> None:
        """Run `groups` groups of a kernel whose lane loops are `lanes` long."""

    def team(self, threads: int) -> AbstractContextManager[Callable[..., None]]:
        """A `launch` for many kernels in a row, which shares each among the same threads."""
        return nullcontext(self.launch)

    @abstractmethod
    def chunk_layout(self, values: Array, levels: NDArray[Any], size: int) -> ChunkLayout:
        """How `add_gram` wants `size` rows, made from a tile less `levels`.

        Levels of type uint8 say that every difference fits in a signed byte.
        """

    @abstractmethod
    def add_gram(self, chunks: Array, total: Array) -> None:
        """Add c·cᵀ for each matrix c of `chunks` to the lower triangle of `total`.

        Each product is taken in the chunks' type, or exactly for integers; the sum is in float64.
        """

    def multiply_bytes(self, left: Array, right: Array, out: Array) -> None:
        """Set out[c] = left[c]·right[c]ᵀ exactly, from int8 to contiguous int32.

        The rows are contiguous, and a multiple of 16 long; each matrix has a multiple of 8.
        """
        self.xp.matmul(left.astype(np.int32), right.astype(np.int32).swapaxes(1, 2), out=out)

    def add_product(self, left: Array, right: Array, total: Array) -> None:
        """Add left·right to `total`, for a small `left`. The other two have contiguous rows."""
        piece = max(1, self.tile_bytes // (16 * max(left.shape)))
        for start in range(0, total.shape[1], piece):
            part = total[:, start : start + piece]
            part += self.xp.matmul(left, right[:, start : start + piece])

    @abstractmethod
    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        """Ascending eigenvalues and eigenvectors of a symmetric matrix; failure raises."""

    @property
    @abstractmethod
    def fft(self) -> Any:
        """FFTs with NumPy's names, which keep single precision and run on the calling thread."""

    @abstractmethod
    def spectra_of(self, images: Array) -> Array:
        """The contiguous 2-D FFTs of contiguous float32 images."""

    def half_spectra_of(self, images: Array) -> Array:
        """`spectra_of`, with only the columns of a real FFT where that is the quicker."""
        return self.spectra_of(images)

    @abstractmethod
    def filtered(self, spectra: Array, mask: Array, out: Array) -> None:
        """Write the real images of `spectra` times a real `mask`, given on their left half."""

    @abstractmethod
    def inverse(self, spectra: Array) -> Array:
        """The inverse 2-D FFTs of contiguous complex64 `spectra`, not divided by their size.

        The result is `spectra` itself where the device can work in place.
        """

    def bands(self, spectra: Array, masks: Array, turn: complex, out: Array) -> None:
        """Write out[frame, k], the `inverse` of turn·masks[k]·spectra[frame].

        Smaller masks take the spectra's corners. Like that of `filtered`, they must never change.
        """
        _, height, width = masks.shape
        arguments = spectra.view(np.float32), masks, turn.real, turn.imag, out.view(np.float32)
        self.launch(filter_spectra, len(spectra) * height, width, *arguments)
        if (images := self.inverse(out)) is not out:
            out[...] = images

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work queued so far."""

    def self_test(self) -> None:
        """Compile and run a small kernel, and raise if its answer is wrong."""
        part = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
        with self.active():
            total = self.put(np.ones(part.shape))
            self.launch(products.add_lower_triangle, 64, 64, self.put(part), total)
            if not bool((total == self.put(1.0 + np.tril(part))).all()):
                raise ArithmeticError("a test kernel gave a wrong answer")
