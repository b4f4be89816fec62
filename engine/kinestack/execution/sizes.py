"""Sizes in bytes, as people write them."""

import re

from kinestack.errors import InputError


def parse_bytes(memory: int | str) -> int:
    """Bytes in a budget such as ``"1.5GB"`` (powers of 1000) or ``"512 MiB"`` (of 1024)."""
    match = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", str(memory).strip().lower())
    if match is None or float(match[1]) == 0:
        raise InputError(f"memory is {memory!r}; give a size such as '2GB' or '500MB'")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def format_bytes(size: float) -> str:
    """A size as people write it."""
    power = min(4, (len(str(int(abs(size)))) - 1) // 3)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
