"""An option is the same in every command, and has the default of the function behind it."""

import inspect
from collections import defaultdict

import pytest
import typer

import kinestack as ks
from kinestack.cli import app, parsing
from kinestack.cli.rod import Sizes

OWN = (
    "out method model labels region shape format band blocks confidence levels orientations pfa "
    "window step"
)
"""Names whose choices or defaults belong to the method."""
EXCEPTIONS = {("device", "bench"), ("fps", "train extension")}
"""A list of devices, and the rate of videos that are yet to be filmed."""
FUNCTIONS = {
    "speckle": "speckle.analyze",
    "activity": "speckle.over_time",
    "lsci": "speckle.perfusion",
    "history": "speckle.dynamics",
    "vibration": "vibration.analyze",
    "sound": "vibration.recover_sound",
    "rod": "vibration.rod_modulus",
    "flow": "flow.estimate",
    "sar segment": "sar.segment",
    "sar merge": "sar.merge",
    "sar texseg": "sar.segment_texture",
    "sar colseg": "sar.colour_regions",
    "tensor compress": "tensor.decompose",
    "tensor classify": "tensor.recognize",
}


def _walk(command, name=""):
    yield name, command
    for verb, part in getattr(command, "commands", {}).items():
        yield from _walk(part, f"{name} {verb}".strip())


COMMANDS = dict(_walk(typer.main.get_command(app)))


def test_a_shared_option_has_one_definition():
    forms = defaultdict(set)
    for verb, command in COMMANDS.items():
        for option in (p for p in command.params if p.param_type_name == "option"):
            name = option.opts[0].lstrip("-")
            if name not in OWN.split() and (name, verb) not in EXCEPTIONS:
                forms[name].add(option.get_help_record(typer.Context(command)))
    assert {"fps", "roi", "device", "seed", "overwrite", "json", "mask"} <= set(forms)
    assert {name: texts for name, texts in forms.items() if len(texts) > 1} == {}


@pytest.mark.parametrize("verb", FUNCTIONS)
def test_a_command_has_the_defaults_of_its_function(verb):
    package, name = FUNCTIONS[verb].split(".")
    keywords = inspect.signature(getattr(getattr(ks, package), name)).parameters
    optional = {name for name, p in keywords.items() if p.default is not p.empty}
    # Commands leave out unlit areas, and functions do only what they are told.
    shared = [p for p in COMMANDS[verb].params if p.name in optional - {"mask"}]
    stated = {p.name: str(p.default) for p in shared if p.default is not None}
    assert stated == {name: str(keywords[name].default) for name in stated} != {}


def test_the_help_is_whole_and_in_groups(kinestack):
    assert "..." not in kinestack().partition("Commands:")[2]
    assert "texseg" in kinestack("sar")
    own, _, reading = kinestack("batch", "lsci", "--help").partition("\nReading:\n")
    assert "--exposure" in own
    assert reading.split()[0] == "--fps"


def test_quantities_may_have_units():
    assert parsing.band("0.8Hz, 2 hz") == parsing.band("0.8,2") == (0.8, 2)
    sizes = Sizes("55.88cm", 2700, "3.175e-3", section_error="20um").keywords()
    found = [sizes[name] for name in ("length", "diameter", "section_error", "thickness")]
    assert found == pytest.approx([0.5588, 0.003175, 2e-5, None])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("speckle s.h5 -o s.h5/out", "s.h5 is a file"),
        ("convert s.h5 -o s.h5/a/b.h5", "s.h5"),
        ("vibration s.h5 -o out --band 10:20", "as in 20,80"),
        ("sound s.h5 -o out --line-delay 16px", "as 16us"),
        ("lsci s.h5 -o out --depth 1s", "--fps"),
        ("fabric s.h5 -o out", "--model"),
        ("fabric s.h5 -o out --model m --method pcr", "a model fixes"),
        ("magnify s.h5 -o out --method large-motion --roi 9:,9: --region :40,:40", "whole frame"),
    ],
)
def test_mistakes(kinestack, stack, tmp_path, words, cause):
    assert cause in kinestack.refusal(*words.split())
    assert [path.name for path in tmp_path.iterdir()] == ["s.h5"]
