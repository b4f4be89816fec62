"""The kinds of value that options take. Each has one syntax and one check, in every verb."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.verbs import units


@dataclass(frozen=True, kw_only=True)
class Value:
    """Any value. A subclass's methods raise a `ValueError` or a `TypeError` for a bad value."""

    form: str = ""
    """What stands for the value in the help, in place of the kind's own word."""
    advice: str = ""
    """What an error asks for, in place of the kind's own words."""

    def metavar(self) -> str:
        return "TEXT"

    def wanted(self) -> str:
        return "text"

    def parse(self, text: Any) -> Any:
        """Return the value of a command's text."""
        return text

    def check(self, value: Any) -> Any:
        """Return a program's value in its one spelling, by which a batch compares two runs."""
        return value

    def checked(self, name: str, value: Any, *, is_text: bool = False) -> Any:
        """`check` an argument, or a command's text, and raise an `InputError` that names it."""
        try:
            return self.check(self.parse(value) if is_text else value)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, OverflowError):
            raise InputError(f"{name} is {value!r}; give {self.advice or self.wanted()}") from None


class Text(Value):
    def check(self, value: Any) -> str:
        if not isinstance(value, str):
            raise TypeError
        return value


class Flag(Value):
    def wanted(self) -> str:
        return "True or False"

    def check(self, value: Any) -> bool:
        if value not in (True, False, None):
            raise ValueError
        return bool(value)


@dataclass(frozen=True)
class Number(Value):
    """A number from `least` to `most`, or unless it must be `finite`, any at all.

    A command's text may name any unit of the same dimension as `unit`.
    """

    least: float = -math.inf
    most: float = math.inf
    _: KW_ONLY
    unit: str = ""
    needs_unit: bool = False
    finite: bool = True

    def metavar(self) -> str:
        return "NUMBER"

    def wanted(self) -> str:
        return f"a number{self._span()}"

    def _span(self) -> str:
        low = f" from {self.least:.15g}" * math.isfinite(self.least)
        return low + f" to {self.most:.15g}" * math.isfinite(self.most)

    def parse(self, text: str) -> float:
        if not self.needs_unit:
            with suppress(ValueError):
                return float(text)
        return units.convert(text, self.unit)

    def check(self, value: Any) -> float:
        if not isinstance(value := _scalar(value), Real):
            raise TypeError
        if self.finite and not (math.isfinite(value) and self.least <= float(value) <= self.most):
            raise ValueError
        return float(value)


class Positive(Number):
    def wanted(self) -> str:
        return "a positive number" + f", up to {self.most:g}" * math.isfinite(self.most)

    def check(self, value: Any) -> float:
        if (number := super().check(value)) <= 0:
            raise ValueError
        return number


class Share(Positive):
    def wanted(self) -> str:
        return "a number between 0 and 1"

    def check(self, value: Any) -> float:
        if (number := super().check(value)) >= 1:
            raise ValueError
        return number


@dataclass(frozen=True)
class Whole(Number):
    odd: bool = field(default=False, kw_only=True)

    def metavar(self) -> str:
        return "N"

    def wanted(self) -> str:
        return ("an odd" if self.odd else "a whole") + f" number{self._span()}"

    def parse(self, text: str) -> int:
        return int(text)

    def check(self, value: Any) -> int:
        if not isinstance(value := _scalar(value), Integral):
            raise TypeError
        if not self.least <= int(value) <= self.most or (self.odd and value % 2 == 0):
            raise ValueError
        return int(value)


@dataclass(frozen=True)
class Choice(Value):
    """One of `names`. `synonyms` gives further words with what they stand for, such as None."""

    names: tuple[str, ...]
    synonyms: Mapping[str, str | None] = field(default_factory=dict)

    def metavar(self) -> str:
        return "|".join(self.names)

    def wanted(self) -> str:
        return f"{', '.join(self.names[:-1])} or {self.names[-1]}"

    def parse(self, text: str) -> str:
        return text.strip().lower()

    def check(self, value: Any) -> str | None:
        if not isinstance(value, str | None):
            raise TypeError
        if value is None or value in self.synonyms:
            return self.synonyms[value or "none"]
        if value not in self.names:
            raise ValueError
        return value


@dataclass(frozen=True)
class Several(Value):
    """A tuple of values, which a command takes as ``1,2,4`` or, for sizes, as ``16x32x32``."""

    item: Value
    count: int | None = None
    may_be_empty: bool = field(default=False, kw_only=True)

    def metavar(self) -> str:
        return "NAME,…" if isinstance(self.item, Choice) else f"{self.item.metavar()},…"

    def wanted(self) -> str:
        return f"{self.item.wanted()}, or a list of such"

    def parse(self, text: str) -> list[Any]:
        parts = re.split("[,x×]" if isinstance(self.item, Whole) else ",", text)
        return [self.item.parse(part) for part in parts]

    def check(self, value: Any) -> tuple[Any, ...]:
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        items = tuple(map(self.item.check, value if is_list else [value]))
        if self.count not in (None, len(items)) or not (items or self.may_be_empty):
            raise ValueError
        return items


@dataclass(frozen=True)
class Either(Value):
    """The first of some kinds that fits."""

    kinds: tuple[Value, ...]

    def metavar(self) -> str:
        return "|".join(kind.form or kind.metavar() for kind in self.kinds)

    def wanted(self) -> str:
        return ", or ".join(kind.advice or kind.wanted() for kind in self.kinds)

    def parse(self, text: str) -> Any:
        return self._first(text, parsing=True)

    def check(self, value: Any) -> Any:
        return self._first(value, parsing=False)

    def _first(self, value: Any, parsing: bool) -> Any:
        for kind in self.kinds:
            with suppress(ValueError, TypeError, KeyError):
                return kind.check(kind.parse(value) if parsing else value)
        raise ValueError


@dataclass(frozen=True)
class CountOrQuantity(Value):
    """A whole number, or a quantity of `unit`. That stays text until the frame rate is known."""

    unit: str
    least: int = 1

    def parse(self, text: str) -> int | str:
        return int(text) if text.strip().isdecimal() else text

    def check(self, value: Any) -> int | str:
        if isinstance(value, str):
            number = Number(0).check(units.convert(value, self.unit))
            return f"{number:.15g} {self.unit}"
        return Whole(self.least).check(value)


@dataclass(frozen=True)
class File(Value):
    """A path, or one of some `words`. A program may give the file's contents instead."""

    words: Mapping[str, str | None] = field(default_factory=dict)
    inside: str = ""
    """The file that a folder stands for, if it holds one of this name."""

    def metavar(self) -> str:
        return "|".join([*self.words, "PATH" if self.inside else "FILE"])

    def check(self, value: Any) -> Any:
        if isinstance(value, str) and value in self.words:
            return self.words[value]
        if not isinstance(value, str | os.PathLike):
            return value
        path = expanded(value)
        return path / self.inside if self.inside and (path / self.inside).is_file() else path


class Span(Value):
    def metavar(self) -> str:
        return "START:STOP[:STEP]"

    def wanted(self) -> str:
        return "a range, as in 0:200"

    def parse(self, text: str) -> slice:
        if not re.fullmatch(r"(-?\d+)?(:(-?\d+)?){1,2}", text := text.replace(" ", "")):
            raise ValueError
        return slice(*(int(end) if end else None for end in text.split(":")))

    def check(self, value: Any) -> slice:
        if not isinstance(value, slice | range):
            raise TypeError
        ends = value.start, value.stop, None if value.step == 1 else value.step
        return slice(*(None if end is None else Whole().check(end) for end in ends))


class Rectangle(Value):
    def metavar(self) -> str:
        return "R0:R1,C0:C1"

    def wanted(self) -> str:
        return "rows and columns, as in 110:366,400:656"

    def parse(self, text: str) -> tuple[slice, slice]:
        rows, columns = map(Span().parse, text.split(","))
        return rows, columns

    def check(self, value: Any) -> Any:
        rows, columns = map(Span().check, value)
        return rows, columns


class Rectangles(Rectangle):
    """Rectangles by name, from an option that is repeated."""

    def metavar(self) -> str:
        return f"[NAME=]{super().metavar()}"

    def parse(self, text: str | list[str]) -> Any:
        rectangles = {}
        for number, one in enumerate([text] if isinstance(text, str) else text, 1):
            name, _, spans = one.rpartition("=")
            if (name := name.strip() or str(number)) in rectangles:
                raise InputError(f"two regions are called {name!r}; give each its own name")
            rectangles[name] = super().parse(spans)
        return rectangles

    def check(self, value: Any) -> Any:
        if isinstance(value, Path):
            return value
        return {str(name): Rectangle().check(part) for name, part in dict(value).items()}


class ColourLimits(Value):
    """The word ``shared``, and limits by the name of a map."""

    def metavar(self) -> str:
        return "shared|NAME=LOW:HIGH,…"

    def wanted(self) -> str:
        return "shared, or limits from low:high, as in gd=0:9e5"

    def parse(self, text: str) -> dict[str, Any]:
        parts = (part.partition("=") for part in text.replace(" ", "").split(","))
        return {name: ends and list(map(float, ends.split(":"))) for name, _, ends in parts}

    def check(self, value: Any) -> dict[str, Any]:
        limits = {}
        for name, ends in dict(value).items():
            limits[name] = None if name == "shared" else Several(Number(), 2).check(ends)
            if (pair := limits[name]) and pair[0] >= pair[1]:
                raise ValueError
        return limits


class ColourMap(Value):
    """The name of one of Matplotlib's colour maps."""

    def metavar(self) -> str:
        return "NAME"

    def wanted(self) -> str:
        return "one of Matplotlib's colour maps, such as viridis, magma, cividis, gray or jet"

    def check(self, value: Any) -> str:
        import matplotlib

        names = {name.lower(): name for name in matplotlib.colormaps}
        return str(value if value in matplotlib.colormaps else names[str(value).lower()])


def _scalar(value: Any) -> Any:
    """Return NumPy's scalars, and arrays of no axes, as Python's numbers."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def stretch() -> Value:
    """A part of a recording, in frames or as a time."""
    advice = "frames, as 32, or a time, as 2s, 500us or 5min"
    return CountOrQuantity("s", form="FRAMES|TIME", advice=advice)


def absolute(value: Any) -> Any:
    """Return a checked value with its path made absolute, for a process in another folder."""
    return value.absolute() if isinstance(value, Path) else value
