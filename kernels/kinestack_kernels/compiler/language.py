"""The words that a kernel is written with; ``docs/kernels.md`` explains the form."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""A C-contiguous NumPy or CuPy array."""
Scalar: TypeAlias = Any
"""A number whose type follows the arrays that the kernel is launched on."""
Static: TypeAlias = Annotated[Any, "static"]
"""A parameter fixed at compile time: an integer, a flag or a scalar type. These come last."""

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class _Axis:
    x: int


lane = _Axis(0)
"""``threadIdx`` on the GPU, and zero on the CPU."""
lanes = _Axis(1)
"""``blockDim`` on the GPU, and one on the CPU."""


def unroll(items: Iterable[_Item]) -> Iterable[_Item]:
    """Mark a loop over constants, which the compiler writes out once for each item."""
    return items


def registers() -> dict[int, Scalar]:
    """Declare a local array indexed by constants only. Each element becomes a variable."""
    return {}


def atomic_add(array: Array, index: tuple[Scalar, ...], value: Scalar) -> None:
    """Add to an element that other lanes and groups may add to as well, and that none reads.

    The CPU runs such a kernel on one thread, and does not vectorise the lane loop that adds.
    """
    array[index] += value


@dataclass(frozen=True)
class Helper:
    """A function of scalars that kernels can call."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Scalar) -> Scalar:
        return self.function(*arguments)


@Helper
def quick_quotient(a: Scalar, b: Scalar) -> Scalar:
    """Return a / b. A GPU takes float32 to two units in the last place, in a fifth of the steps."""
    return a / b


class Kernel:
    """A function of one group, whose inner loop runs over independent lanes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        self.static_names = tuple(p.name for p in parameters if p.annotation == Static)
        self._arity = len(parameters) - 1 - len(self.static_names)
        self.scatters = atomic_add.__name__ in function.__code__.co_names
        self.cooperates = "thread_index" in function.__code__.co_names
        self._twin: tuple[Kernel, Callable[..., bool]] | None = None

    def __repr__(self) -> str:
        return f"<kernel {self.function.__name__}>"

    def __reduce__(self) -> str:
        return self.function.__name__

    def split(self, arguments: tuple[Any, ...]) -> tuple[list[Any], tuple[Any, ...]]:
        """Separate a launch's run-time arguments from its static ones.

        Python numbers become 32 bits wide, as they would in CUDA but not in Numba.
        """
        values = [
            np.int32(a) if type(a) is int else np.float32(a) if type(a) is float else a
            for a in arguments[: self._arity]
        ]
        return values, arguments[self._arity :]

    def gpu_twin(self, when: Callable[..., bool]) -> Callable[[Callable[..., Any]], "Kernel"]:
        """Declare a kernel with the same signature that a GPU runs where ``when(*arguments)``."""

        def declare(function: Callable[..., Any]) -> Kernel:
            self._twin = (type(self)(function), when)
            return self._twin[0]

        return declare

    @functools.cached_property
    def without_twin(self) -> "Kernel":
        """The same kernel, which a GPU runs as it is written."""
        return type(self)(self.function)

    def for_gpu(self, arguments: tuple[Any, ...]) -> "Kernel":
        """The kernel that a GPU should run on these arguments."""
        return self._twin[0] if self._twin and self._twin[1](*arguments) else self


class Chain(Kernel):
    """Kernels that run one after another on the same groups, so that one twin can replace them.

    Its function is plain Python. It takes no group, and yields each kernel with its arguments.
    """


kernel = Kernel
chain = Chain
helper = Helper
