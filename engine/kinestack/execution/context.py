"""The setting of one call: its device, its memory budget and where its progress goes."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack import backend, io
from kinestack.backend import Array, Device, host
from kinestack.errors import InputError
from kinestack.execution import outputs, scratch
from kinestack.execution.derived import origin
from kinestack.execution.progress import Report
from kinestack.execution.sizes import format_bytes as format_bytes
from kinestack.execution.sizes import parse_bytes as parse_bytes
from kinestack.execution.tile import MapStep, PixelIndices, ReduceStep
from kinestack_kernels.compiler import Kernel

Memory: TypeAlias = int | str | None
"""A budget in bytes, or as text such as ``"2GB"``; None takes a safe share of what is free."""

_SAMPLES_PER_THREAD = 2**17
_LEAST_PROBE = 2**16


class Workers(Protocol):
    """A stack whose rows are spread over a cluster, which runs the primitives on them."""

    device_name: str
    multiplies_bytes: bool

    def reduce(self, step: ReduceStep, pixels: PixelIndices, rows: range) -> NDArray[Any]: ...

    def map(self, step: MapStep, pixels: PixelIndices, out: Any, rows: range) -> Any: ...

    def frames(self, indices: list[int], rows: range) -> NDArray[Any]: ...


@dataclass
class Context:
    """What the primitives need to know about the call that they serve."""

    device: Device
    home: Device
    """Where the input lives, and results go."""
    budget: int
    """Bytes of the device's memory that the call may still take."""
    report: Report
    cleanup: ExitStack
    share_out: Callable[[io.Stack], Workers] | None = None
    """Spreads a stack over the call's cluster, if it has one."""
    _expected: list[list[Array]] = field(default_factory=list)

    @classmethod
    def on(cls, device: str, limit: int | None, data: Any, cleanup: ExitStack) -> Self:
        """A context that reports nothing. Its device is not made active."""
        home = backend.home_of(origin(data))
        chosen = backend.choose(device, home)
        budget = chosen.spare_bytes() if limit is None else limit
        context = cls(chosen, home, budget, lambda stage, done, total: None, cleanup)
        if limit is not None or chosen.shares_host_memory:
            context.host_budget = budget
        if limit is not None and not chosen.shares_host_memory:
            context.budget = min(limit, chosen.most_bytes())  # A GPU cannot swap.
        return context

    @functools.cached_property
    def host_budget(self) -> int:
        """Found only when it is needed, since that takes as long as a small job on a GPU."""
        return host.spare_bytes()

    @property
    def host_room(self) -> int:
        """Bytes of the host's memory that the call may still take."""
        return self.budget if self.device.shares_host_memory else self.host_budget

    def hold(self, array: NDArray[Any]) -> NDArray[Any]:
        """Count a new host array against the budget, for as long as it or a view of it lives."""
        self._count(array, "budget" if self.device.shares_host_memory else "host_budget")
        return array

    def hold_on_gpu(self, array: Array) -> Array:
        """`hold` for an array on the device, if that has memory of its own."""
        if not self.device.shares_host_memory:
            self._count(array, "budget")
        return array

    def hold_on_device(self, array: Array) -> Array:
        """`hold` for an array on the device, whichever that is."""
        self._count(array, "budget")
        return array

    def _count(self, array: Array, name: str) -> None:
        def change(size: int) -> None:
            setattr(self, name, getattr(self, name) + size)

        change(-array.nbytes)
        owner = array if array.base is None else array.base
        self.cleanup.callback(weakref.finalize(owner, change, array.nbytes).detach)

    def result(
        self, shape: tuple[int, ...], dtype: DTypeLike, working: float = math.inf
    ) -> NDArray[Any]:
        """An uninitialised host array. One too large for the budget is paged to scratch space.

        It leaves half of the budget, or the `working` bytes that the job needs if those are fewer.
        Fill it in parts, and call `host.release` on it after each.
        """
        room = self.host_room
        if math.prod(shape) * np.dtype(dtype).itemsize > max(room // 2, room - working):
            return scratch.paged_array(shape, np.dtype(dtype))
        writer = self.device if host.wants_pinned_results() else backend.choose("cpu")
        return self.hold(writer.pinned_empty(shape, dtype))

    def result_nearby(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An uninitialised array on a GPU if it fits there, and otherwise as `result` makes it."""
        fits = math.prod(shape) * np.dtype(dtype).itemsize <= self.budget // 3
        if fits and not self.device.shares_host_memory:
            return self.device.empty(shape, dtype)
        return self.result(shape, dtype)

    def result_at_home(
        self, shape: tuple[int, ...], dtype: DTypeLike, working: float = math.inf
    ) -> Array:
        """An uninitialised array where the input lives; on the host, as `result` makes it."""
        if self.home.shares_host_memory:
            return self.result(shape, dtype, working)
        size = math.prod(shape) * np.dtype(dtype).itemsize
        outputs.require_room(self.home, size, "pass less at a time, or pass it from the host")
        with self.home.active():
            result = self.home.empty(shape, dtype)
        if self.is_at_home:
            self.budget = min(self.budget, self.device.spare_bytes())
        return result

    def try_empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array | None:
        """An uninitialised array on the device, or None if the budget proves too hopeful.

        Other programs share the free memory. The budget then becomes what is really to be had.
        """
        with suppress(MemoryError):
            return self.device.empty(shape, dtype)
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self.budget = min(self.budget, self.device.spare_bytes(), size)
        while self.budget > _LEAST_PROBE:
            with suppress(MemoryError):
                self.device.empty((self.budget,), np.uint8)
                break
            self.budget //= 2
        return None

    @property
    def is_at_home(self) -> bool:
        """Whether the work runs where the input lives, so that it can fill a result directly."""
        return self.home.name == self.device.name

    def holds(self, array: Array) -> bool:
        """Whether `array` lies on the call's device, so that kernels can write to it."""
        return backend.home_of(array).name == self.device.name

    @property
    def xp(self) -> Any:
        return self.device.xp

    def deliver(self, array: Array) -> NDArray[Any]:
        """`array`, moved to where the input lives. CuPy has no types, so it passes as NumPy's."""
        return cast("NDArray[Any]", self.home.put(array))

    def deliver_all(self, arrays: Sequence[Array]) -> list[Array]:
        """`deliver` for several arrays, of which the small ones take one transfer or one wait.

        None stays None.
        """
        moved = iter(self.home.put_all([array for array in arrays if array is not None]))
        return [None if array is None else next(moved) for array in arrays]

    def deliver_fields(self, *groups: dict[str, Any]) -> list[dict[str, Array]]:
        """`deliver_all` for the arrays among the fields of several records, by their names."""
        arrays = [{k: v for k, v in group.items() if getattr(v, "ndim", 0)} for group in groups]
        moved = iter(self.deliver_all([array for each in arrays for array in each.values()]))
        return [{name: next(moved) for name in each} for each in arrays]

    def later(self, *arrays: Array) -> Callable[[], list[NDArray[Any]]]:
        """A function that gives small `arrays` on the host. Until then they must not change.

        The first that is called fetches those of all the others too, so a GPU is awaited once.
        """
        self._expected.append(mine := list(arrays))

        def fetched() -> list[NDArray[Any]]:
            if any(each is mine for each in self._expected):
                values = iter(backend.all_to_host(*(a for each in self._expected for a in each)))
                for each in self._expected:
                    each[:] = [next(values) for _ in each]
                self._expected.clear()
            return mine

        return fetched

    def reduced_later(self, array: Array, *steps: Callable[[Any], Any]) -> Callable[[], Any]:
        """`later` for what these `steps` on the host, in turn, make of an array.

        One that is on the host already, or that takes much of the budget, is reduced at once.
        """
        if isinstance(array, np.ndarray) or array.nbytes > self.budget // 32:
            array = backend.to_host(array)
            for step in steps:
                array = step(array)
            return lambda: array
        fetched = self.later(array)
        return functools.cache(lambda: self.reduced_later(fetched()[0], *steps)())

    def require(self, size: int, purpose: str, remedy: str) -> None:
        """Refuse a job that needs more than the budget."""
        if size > self.budget:
            raise InputError(
                f"{purpose} needs {format_bytes(size)}, but the budget on {self.device.name} "
                f"leaves {format_bytes(self.budget)}; {remedy}, or raise memory= (--memory)"
            )

    def launch(self, kernel: Kernel, groups: int, lanes: int, *arguments: Any) -> None:
        """Run a kernel over whole arrays, on all threads if it is large enough to gain."""
        threads = max(1, min(self.device.threads, groups * lanes // _SAMPLES_PER_THREAD))
        self.device.launch(kernel, groups, lanes, *arguments, threads=threads)
