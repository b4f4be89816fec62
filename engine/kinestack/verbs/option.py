"""An option's name, default, unit, check and help, which functions and commands share."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from kinestack.verbs.values import Flag, Value

T = TypeVar("T")
P = ParamSpec("P")

REQUIRED: Any = inspect.Parameter.empty
"""The default of an option that has none."""


@dataclass(frozen=True, eq=False)
class Option(Generic[T]):
    """One option or input of a verb. A function that takes it writes ``name=OPTION.default``."""

    name: str
    """The keyword in Python."""
    default: T
    kind: Value
    help: str
    """Without help, the option is one of Python's alone."""
    _: KW_ONLY
    flag: str = ""
    """The command's spellings, if not the name with dashes: ``"--out -o"``, ``"--on/--off"``."""
    heading: str = "Options"
    many: bool = False
    """Whether a command takes it several times."""

    @property
    def flags(self) -> list[str]:
        dashed = self.name.replace("_", "-")
        negation = f"/--no-{dashed}" * (isinstance(self.kind, Flag) and self.default is True)
        return self.flag.split() or [f"--{dashed}{negation}"]

    @property
    def keywords(self) -> tuple[str, str]:
        """What a program may call the option: by its name, or as the command does."""
        return self.name, self.flags[0].partition("/")[0].lstrip("-").replace("-", "_")

    @property
    def metavar(self) -> str:
        return "" if isinstance(self.kind, Flag) else self.kind.form or self.kind.metavar()

    @property
    def shown_default(self) -> str:
        """The default as a command would spell it, if it is worth saying."""
        if self.default is None or self.default is REQUIRED or isinstance(self.default, bool):
            return ""
        items = self.default if isinstance(self.default, tuple) else (self.default,)
        return ",".join(
            f"{item:g}" if isinstance(item, float) else str(item)
            for item in items
            if item is not None
        )

    def checked(self, value: Any) -> Any:
        """Return a function's argument in its one spelling, or raise an `InputError`."""
        return None if value is self.default is None else self.kind.checked(self.name, value)

    def read(self, value: Any, label: str) -> Any:
        """Like `checked`, but text is read as a command's. Errors call the option `label`."""
        texts = value if self.many and isinstance(value, list) else [value]
        is_text = all(isinstance(text, str) for text in texts)
        return (
            None
            if value is self.default is None
            else self.kind.checked(label, value, is_text=is_text)
        )


def chosen(options: Iterable[Option[Any]], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the checked value of each option, from a function's ``locals()`` or its keywords."""
    return {each.name: each.checked(given.get(each.name, each.default)) for each in options}


def changed(options: Iterable[Option[Any]], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of those `options` that do not have their defaults."""
    return {each.name: given[each.name] for each in options if given[each.name] != each.default}


def checking(*options: Option[Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a function check its arguments against those of the `options` that it takes."""
    checks = {option.name: option.checked for option in options}

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        names = list(inspect.signature(function).parameters)

        def check(name: str, value: Any) -> Any:
            return checks[name](value) if name in checks else value

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> T:
            leading = [*map(check, names, arguments), *arguments[len(names) :]]
            return function(*leading, **{k: check(k, value) for k, value in keywords.items()})

        return call

    return decorate
