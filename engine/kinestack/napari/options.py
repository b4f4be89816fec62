"""A verb's options as the texts of a form, in the syntax of the command."""

from collections.abc import Mapping
from typing import Any

from kinestack.io.options import Options
from kinestack.job import reading
from kinestack.speckle.classes.verbs import SPECKLE
from kinestack.speckle.lsci.verbs import LSCI
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Flag, Number, Span

VERBS = {verb.name: verb for verb in (SPECKLE, LSCI)}

_NOT_IN_FORM = {"out", "json", "scheduler", "regions", "labels", "keep_stack"}
"""Regions are drawn, and nothing is written until the result is saved."""
_FOUND = {"beta", "lasca_frame"}
"""A result records what it found for these, whether or not they were given."""


def fields(verb: Verb) -> dict[str, list[Option[Any]]]:
    """Return the options that the form has, by their headings. The frame rate comes first."""
    groups: dict[str, list[Option[Any]]] = {"Options": [shared.FPS]}
    for option in verb.all_options:
        if option.help and option.name not in _NOT_IN_FORM and option is not shared.FPS:
            groups.setdefault(option.heading, []).append(option)
    return groups


def settings(verb: Verb, texts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the checked settings. An empty text leaves its option at the default."""
    known = {option.name for option in verb.all_options}
    given = {name: text.strip() if isinstance(text, str) else text for name, text in texts.items()}
    given = {name: text for name, text in given.items() if name in known and text != ""}
    return verb.settings({"out": "."} | given, typed=True)


def of_whole_recording(texts: Mapping[str, Any]) -> Options:
    """Return the options for reading among the texts, less those that select a part."""
    parts = shared.FRAMES, shared.ROI
    names = [option.name for option in shared.READING if option not in parts]
    return reading(settings(SPECKLE, {name: texts.get(name, "") for name in names}))


def verb_of(result: Any) -> Verb | None:
    """Return the verb of the panel that makes results of this kind, if there is one."""
    return next((verb for verb in VERBS.values() if result.kind in verb.pages), None)


def texts_of(verb: Verb, result: Any) -> dict[str, Any]:
    """Return the options with which a saved result was made, where they are not the defaults."""
    recorded = {shared.OF_OPEN.get(name, name): v for name, v in result.parameters.items()}
    if result.exhibits.get("fps_source") != "given":
        recorded.pop("fps", None)
    if recorded.get("mask", "") is None:
        recorded["mask"] = "none"
    if isinstance(recorded.get("dark"), float):
        recorded["black_level"] = recorded.pop("dark")
    if "pixel_size_um" in recorded:
        rows = Span().parse(recorded.get("roi", [":"])[0])
        recorded["pixel_size"] = recorded["pixel_size_um"][0] / (rows.step or 1)
    texts = {}
    for option in (option for group in fields(verb).values() for option in group):
        value = recorded.get(option.name)
        # An array that a program passed is recorded as "given".
        if value is None or value == "given" or option.name in _FOUND:
            continue
        text = value if isinstance(option.kind, Flag) else _text(option, value)
        if option.read(text, option.name) != option.default:
            texts[option.name] = text
    return texts


def _text(option: Option[Any], value: Any) -> str:
    items = value if isinstance(value, list | tuple) else [value]
    unit = option.kind.unit if isinstance(option.kind, Number) else ""
    return ",".join(f"{item}{unit}" for item in items)
