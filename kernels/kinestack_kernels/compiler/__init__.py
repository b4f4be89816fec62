"""The kernel language. `cpu` and `cuda` compile it, and import their libraries when they do."""

from kinestack_kernels.compiler.language import (
    Array,
    Chain,
    Kernel,
    Scalar,
    Static,
    atomic_add,
    chain,
    helper,
    kernel,
    lane,
    lanes,
    quick_quotient,
    registers,
    unroll,
)

__all__ = [
    "Array",
    "Chain",
    "Kernel",
    "Scalar",
    "Static",
    "atomic_add",
    "chain",
    "helper",
    "kernel",
    "lane",
    "lanes",
    "quick_quotient",
    "registers",
    "unroll",
]
