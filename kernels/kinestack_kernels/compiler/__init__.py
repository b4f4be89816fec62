"""The kernel language. `cpu` and `cuda` compile it, and import their libraries when they do."""

from kinestack_kernels.compiler.language import (
    Array,
    Kernel,
    Scalar,
    Static,
    atomic_add,
    helper,
    kernel,
    lane,
    lanes,
    registers,
    unroll,
)

__all__ = [
    "Array",
    "Kernel",
    "Scalar",
    "Static",
    "atomic_add",
    "helper",
    "kernel",
    "lane",
    "lanes",
    "registers",
    "unroll",
]
