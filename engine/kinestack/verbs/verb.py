"""The declaration of a verb, from which its command, its batch and its reference are made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

from kinestack.errors import InputError
from kinestack.verbs import shared
from kinestack.verbs.option import REQUIRED, Option


@dataclass(frozen=True)
class Summary:
    """What a verb found, in short."""

    facts: dict[str, str]
    """For people."""
    values: dict[str, Any]
    """For programs; `json` can write it."""
    notes: Sequence[str] = ()
    _: KW_ONLY
    title: str = ""
    """The heading of the report."""
    finding: str = ""
    """What was found, in a sentence or two. A report opens on it and on its first section."""
    details: dict[str, str] = field(default_factory=dict)
    """Facts that a terminal shows, and a report has in its tables."""
    lines: Sequence[str] = ()
    """Text that a terminal shows before the facts."""
    failures: Sequence[str] = ()
    """What makes the command exit with status 1."""


def first_few(details: dict[str, str], most: int = 10) -> dict[str, str]:
    """Return as many of a summary's details as a terminal should show."""
    rest = {"and": f"{len(details) - most} more, in the report"} if len(details) > most else {}
    return dict(list(details.items())[:most]) | rest


@dataclass(frozen=True, eq=False)
class Verb:
    """One command. It names its code instead of importing it, so that help stays instant.

    Attributes
    ----------
    name
        The words after ``kinestack``.
    run
        ``"module:function"``. The function takes a `kinestack.job.Job`, and the inputs and
        options by keyword. It returns a result, or a `Summary` if the verb has no pages.
    inputs, options
        The arguments, and the verb's own options.
    takes
        Those options of `kinestack.verbs.shared` that the job applies, such as the corrections.
    pages
        The module that shows each kind of result. It has ``measure(result)``, which returns a
        `Summary`, and ``draw(result)``, which returns the sections of the report. Its ``MAPS``, if
        any, are the names by which colour limits can be set. For batches and studies it may have
        ``measurements(result)`` and ``panels(result)``, which list the leading one first.
    check
        Refuses options that do not go together, given them all by name.
    batch
        The verb's name in a batch, if that can run it on each of many recordings.
    study
        None if the verb has no measurements. Otherwise, those of its options that a study makes
        equal for all recordings: ``channel``, ``frames``, ``window``, ``classes`` or ``count``.
    checkpoint
        A file in the output folder that outlives a failed run, for the option ``resume``.
    """

    name: str
    help: str
    _: KW_ONLY
    run: str
    inputs: Sequence[Option[Any]] = (shared.RECORDING,)
    options: Sequence[Option[Any]] = ()
    takes: Sequence[Option[Any]] = shared.READING
    pages: Mapping[str, str] = field(default_factory=dict)
    check: Callable[[Mapping[str, Any]], object] | None = None
    batch: str = ""
    study: Sequence[str] | None = None
    checkpoint: str = ""
    out: Option[Any] = shared.OUT

    @property
    def all_options(self) -> list[Option[Any]]:
        """The verb's own options and the shared ones, in the order of the help."""
        if not self.pages:
            return [*self.options, *self.takes, shared.JSON]
        running = *shared.RUNNING, shared.REPORT, shared.JSON
        return [self.out, *self.options, *shared.FIGURES, *self.takes, *running]

    def settings(self, given: Mapping[str, Any], *, typed: bool = False) -> dict[str, Any]:
        """Return the checked value of every option. One that is not `given` has its default.

        If the options were `typed` in a command, errors call them by their flags.
        """
        options = self.all_options
        known = {option.keywords[1]: option for option in options}
        known |= {name: known[word] for name, word in shared.OF_OPEN.items() if word in known}
        known |= {option.name: option for option in options}
        values = {option.name: option.default for option in options}
        for name, value in given.items():
            if name not in known:
                raise InputError(f"{self.name} has no option {name}; use {', '.join(values)}")
            option = known[name]
            values[option.name] = option.read(value, option.flags[0] if typed else name)
        if missing := [name for name, value in values.items() if value is REQUIRED]:
            raise InputError(f"{self.name} needs the option {missing[0]}; give it")
        if values.get("dark") is not None and values.get("black_level") is not None:
            raise InputError("a dark frame holds the black level; give --dark or --black-level")
        if isinstance(values.get("dark"), Real):  # As `kinestack.speckle.correct` takes it.
            values |= {"black_level": float(values["dark"]), "dark": None}
        if self.check is not None:
            self.check(values)
        return values
