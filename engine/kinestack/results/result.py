"""The base of all results."""

import os
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from kinestack import backend
from kinestack._version import __version__


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """A part of a result. Each subclass names its `kind`, under which files know it."""

    kinds: ClassVar[dict[str, type["Record"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind = kind
            Record.kinds[kind] = cls

    def __repr__(self) -> str:
        parts = (f"{name}={_brief(value)}" for name, value in self.contents().items())
        return f"{type(self).__name__}({', '.join(parts)})"

    def contents(self) -> dict[str, Any]:
        """The fields by name."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def to_host(self) -> Self:
        """The same record with every array in NumPy."""
        return replace(self, **_on_host(self.contents()))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Record):
    """What an analysis found, and how it was run.

    Attributes
    ----------
    parameters
        The options of the call, and the part of the file that was selected.
    source
        The path of the input, or ``"array"``.
    device
        Where it ran: ``"cpu"`` or ``"cuda:n"``.
    version
        The version of kinestack that ran it.
    """

    parameters: dict[str, Any] = field(default_factory=dict)
    source: str = "array"
    device: str = "cpu"
    version: str = __version__

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the result as plain HDF5, which `kinestack.load` reads back."""
        from kinestack.results.file import save

        save(self, path, overwrite)


def _on_host(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_host()
    if isinstance(value, list):
        return [_on_host(item) for item in value]
    if isinstance(value, dict):
        return {key: _on_host(item) for key, item in value.items()}
    return backend.to_host(value) if getattr(value, "ndim", 0) else value


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    if getattr(value, "ndim", 0):
        return f"<{'×'.join(map(str, value.shape))} {value.dtype}>"
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
