"""The parts that results are made of."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

from kinestack import backend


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
        parts = (
            f"{name}={_brief(value)}"
            for name, value in self.contents().items()
            if name != "exhibits" and (name != "flaws" or value is not None)
        )
        return f"{type(self).__name__}({', '.join(parts)})"

    def contents(self) -> dict[str, Any]:
        """The fields by name."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def stored(self) -> dict[str, Any]:
        """Return the members of the record's group in a file, which are its fields by default."""
        return self.contents()

    @classmethod
    def of_stored(cls, **members: Any) -> Self:
        """Return the record whose group in a file has these members."""
        return cls(**members)

    def to_host(self) -> Self:
        """Return a copy whose arrays are all NumPy arrays, fetched from a GPU if need be."""
        return replace(self, **_on_host(self.contents()))


class Maps(dict[str, Any]):
    """A dict of arrays, or of such dicts, that prints their shapes and not their values."""

    def __repr__(self) -> str:
        return _brief(self)

    @classmethod
    def of(cls, maps: dict[str, Any]) -> Self:
        return cls({k: cls.of(v) if isinstance(v, dict) else v for k, v in maps.items()})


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
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_brief(item)}' for key, item in value.items())}}}"
    if getattr(value, "ndim", 0):
        return f"<{'×'.join(map(str, value.shape))} {value.dtype}>"
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
