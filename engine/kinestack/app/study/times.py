"""A table's column of times, as people write it: numbers, quantities, clock times or dates."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from kinestack.errors import InputError
from kinestack.io.tables import number

_SECONDS = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "days": 86400, "weeks": 604800}
_SPELLINGS = {
    "ms": r"ms|milliseconds?",
    "s": r"s|secs?|seconds?",
    "min": r"mins?|minutes?",
    "h": r"h|hrs?|hours?",
    "days": r"d|days?",
    "weeks": r"wks?|weeks?",
}
_QUANTITY = re.compile(r"(?P<amount>[-+]?[\d.,]+) ?(?P<unit>[a-z]+)\.?")
_COUNTED = re.compile(r"(?P<unit>[a-z]+) ?(?P<amount>-?[\d.,]+)")
_CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*")


def unit_of(word: str) -> str | None:
    """Return the one spelling of a unit of time, or None if the word is none."""
    return next((unit for unit, words in _SPELLINGS.items() if re.fullmatch(words, word)), None)


def read_times(texts: Sequence[str], places: Sequence[str], unit: str) -> tuple[list[float], str]:
    """Return the times in a column, and their unit; that is empty if nothing states it.

    `unit` is that of the heading, and `places` name the cells for errors.
    """
    if all(_DATE.fullmatch(text) for text in texts):
        return _in_fitting_unit(_since_first(texts, places))
    if all(clocks := [_CLOCK.fullmatch(text) for text in texts]):
        return _in_fitting_unit(
            [3600 * int(c[1]) + 60 * int(c[2]) + float(c[3]) for c in clocks if c]
        )
    amounts = [_amount(text, place) for text, place in zip(texts, places, strict=True)]
    written = {own for _, own in amounts if own}
    if not written:
        return [amount for amount, _ in amounts], unit
    if unit not in _SECONDS:
        for (amount, own), text, place in zip(amounts, texts, places, strict=True):
            if amount and not own:
                raise InputError(f"{place} is {text!r}, and others have a unit; give it one too")
        unit = min(written, key=_SECONDS.__getitem__)
    scaled = (amount * _SECONDS[own or unit] / _SECONDS[unit] for amount, own in amounts)
    return [float(f"{time:.12g}") for time in scaled], unit


def _amount(text: str, place: str) -> tuple[float, str | None]:
    text = " ".join(text.lower().replace("−", "-").split())
    match = _QUANTITY.fullmatch(text) or _COUNTED.fullmatch(text)
    if match and (unit := unit_of(match["unit"])):
        return number(match["amount"], place), unit
    if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", text):
        return number(text, place), None
    raise InputError(
        f"{place} is {text!r}; write all times as 90, as 1.5 h, as 1:30:00 or as 2026-05-31 14:30"
    )


def _since_first(texts: Sequence[str], places: Sequence[str]) -> list[float]:
    dates = []
    for text, place in zip(texts, places, strict=True):
        try:
            dates.append(datetime.fromisoformat(text))
        except ValueError:
            raise InputError(f"{place} is {text!r}; write it as 2026-05-31 14:30") from None
    with suppress(TypeError):
        first = min(dates)
        return [(date - first).total_seconds() for date in dates]
    raise InputError(f"{places[0]} and the others must all have a time zone, or all have none")


def _in_fitting_unit(seconds: list[float]) -> tuple[list[float], str]:
    unit = next((u for u in ("days", "h", "min") if max(seconds) >= 3 * _SECONDS[u]), "s")
    return [each / _SECONDS[unit] for each in seconds], unit
