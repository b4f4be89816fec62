"""An option is the same in every command, and has the default of the function behind it."""

import inspect
import pkgutil
import subprocess
import sys
from collections import defaultdict
from importlib import import_module

import pytest

import kinestack as ks
from kinestack.app.registry import VERBS
from kinestack.verbs import REQUIRED
from tests.processes import environment

VERBS = {verb.name: verb for verb in VERBS}
OWN = (
    "out method model labels region shape format band blocks confidence levels orientations pfa "
    "window step steps width descriptors classifier at"
)
"""Names whose choices or defaults belong to the method."""
EXCEPTIONS = {
    ("device", "bench"),  # A list of devices.
    ("fps", "train extension"),  # The rate of videos that are yet to be filmed.
    ("mask", "flow"),  # Only a laser's light can be found by itself.
    ("classes", "sar classify"),  # Kinds of ground, not of components.
    ("gain", "magnify"),  # Of the motion, not of the camera.
}
FUNCTIONS = {
    "speckle": "speckle.analyze",
    "activity": "speckle.over_time",
    "lsci": "speckle.perfusion",
    "history": "speckle.dynamics",
    "vibration": "vibration.analyze",
    "points": "vibration.measure_points",
    "sound": "vibration.recover_sound",
    "rod": "vibration.rod_modulus",
    "flow": "flow.estimate",
    "sar segment": "sar.segment",
    "sar merge": "sar.merge",
    "sar texseg": "sar.segment_texture",
    "sar colseg": "sar.colour_regions",
    "sar classify": "sar.classify",
    "tensor compress": "tensor.decompose",
    "tensor classify": "tensor.recognize",
}


def test_a_shared_option_has_one_definition():
    forms = defaultdict(set)
    for verb in VERBS.values():
        for option in verb.all_options:
            name = option.flags[0].lstrip("-")
            if name not in OWN.split() and (name, verb.name) not in EXCEPTIONS:
                forms[name].add((option.metavar, option.help, option.shown_default))
    assert {"fps", "roi", "device", "seed", "overwrite", "json", "mask"} <= set(forms)
    assert {name: texts for name, texts in forms.items() if len(texts) > 1} == {}


@pytest.mark.parametrize("verb", FUNCTIONS)
def test_a_command_has_the_defaults_of_its_function(verb):
    package, name = FUNCTIONS[verb].split(".")
    keywords = inspect.signature(getattr(getattr(ks, package), name)).parameters
    # Commands leave out unlit areas, and functions do only what they are told.
    shared = [each for each in VERBS[verb].options if each.name in keywords.keys() - {"mask"}]
    stated = {each.name: each.default for each in shared if each.default is not None}
    assert stated == {name: keywords[name].default for name in stated} != {}


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_a_declaration_fits_its_code(verb):
    for module in map(import_module, verb.pages.values()):
        assert callable(module.measure) and callable(module.draw)
    own = {each.name: None for each in (*verb.inputs, *verb.options)}
    inspect.signature(pkgutil.resolve_name(verb.run)).bind(None, **own)
    for option in verb.all_options:
        assert option.default is REQUIRED or option.checked(option.default) == option.default


def test_help_loads_no_numerical_library_and_prints_in_any_encoding():
    code = "import sys; from kinestack import cli; cli.program(); print(sorted(sys.modules))"
    words = sys.executable, "-c", code, "batch", "speckle", "--help"
    done = subprocess.run(
        words, capture_output=True, env=environment() | {"PYTHONIOENCODING": "cp1252"}
    )
    printed = done.stdout.decode("cp1252")
    assert (done.returncode, done.stderr) == (0, b"") and "--lasca-window" in printed
    assert "'typer'" in printed and "'numpy'" not in printed


def test_the_help_is_whole_and_in_groups(kinestack):
    assert "..." not in kinestack().partition("Commands:")[2]
    assert "texseg" in kinestack("sar")
    own, _, reading = kinestack("batch", "lsci", "--help").partition("\nReading:\n")
    assert "--exposure" in own
    assert reading.split()[0] == "--fps"


def test_quantities_may_have_units():
    def read(verb, **given):
        return VERBS[verb].settings({"out": "out", **given})

    assert read("vibration", band="0.8Hz, 2 hz") == read("vibration", band=[0.8, 2])
    sizes = read("rod", length="55.88cm", density=2700, diameter="3.175e-3", section_error="20um")
    found = [sizes[name] for name in ("length", "diameter", "section_error", "thickness")]
    assert found == [0.5588, 0.003175, 2e-5, None]
    for time in ("500us", "500 µs", "0.5ms", "5e-4s"):
        found = read("lsci", depth=time, exposure=time)
        assert (found["depth"], found["exposure"]) == ("0.0005 s", 0.0005)
        assert read("sound", line_delay=time)["line_delay"] == 0.0005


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
