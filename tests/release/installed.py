"""Checks an installed kinestack, from outside the checkout: python -m tests.release.installed

It needs an environment with no extras. With ``--commands`` it needs the extras instead,
and runs the whole demo and every command of the manual.
"""

import ast
import contextlib
import io
import json
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import kinestack
from kinestack.cli import main
from tests.manual import examples, inputs

SITE = Path(kinestack.__file__).parents[1]
SOURCES = {"kinestack": "engine", "kinestack_kernels": "kernels"}
OF_EXTRAS = {
    *("cupy", "cupyx", "cupy_backends", "dask", "distributed"),
    *("affine", "pydicom", "rasterio", "safetensors", "torch"),
    *("napari", "qtpy"),
}


def program(*words):
    command = [Path(sysconfig.get_path("scripts"), "kinestack"), *words]
    return subprocess.run(command, capture_output=True, text=True)


def the_wheel_holds_the_sources_and_nothing_else():
    assert not SITE.is_relative_to(examples.ROOT), f"kinestack is imported from {SITE}"
    listed = {file for file in metadata.files("kinestack") if "__pycache__" not in file.parts}
    installed = {str(f) for f in listed if not re.match(r"\.\.|.*\.dist-info/", str(f))}
    sources = {
        file.relative_to(examples.ROOT / root).as_posix()
        for package, root in SOURCES.items()
        for file in (examples.ROOT / root / package).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert installed == sources, installed ^ sources


def each_import_is_installed_or_of_an_extra():
    """Libraries are imported where they are first needed, so no one run would find them all."""
    names = set()
    for file in (file for package in SOURCES for file in (SITE / package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names.add(node.module)
    tops = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - OF_EXTRAS
    tops.discard("IPython")  # It is imported only inside IPython.
    assert not (missing := [name for name in tops if find_spec(name) is None]), missing


def a_missing_extra_names_its_install_command():
    inputs.provide("vv.tif")
    Path("slice.dcm").write_bytes(bytes(128) + b"DICM")
    for words, extra, package in (
        ("info slice.dcm", "dicom", "pydicom"),
        ("sar segment vv.tif -o out --scale db", "geo", "rasterio"),
        ("batch speckle vv.tif -o out", "dask", "distributed"),
        ("train microphone -o out", "learn", "torch"),
    ):
        done = program(*words.split())
        assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
        assert f'pip install ".[{extra}]"' in done.stderr and f'"{package}>=' in done.stderr
        assert not Path("out").exists()


def the_demo_finds_the_relief(*options):
    done = program("demo", "--json", *options)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["auc"]["P3"]["gd"] > 0.8
    assert "<img" in Path("kinestack-demo/report.html").read_text("utf-8")


def the_commands_of_a_page_run(name):
    for words in examples.commands(examples.ROOT / name):
        if words[0] == "train" and find_spec("torch") is None:
            print("PyTorch is not installed, so the rest of this page is left out:")
            return
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(examples.prepared(words)) == 0, words


def run(check, *arguments):
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        check(*arguments)
    print(check.__name__.replace("_", " "), *arguments, f"({time.perf_counter() - start:.1f} s)")


if __name__ == "__main__":
    run(the_wheel_holds_the_sources_and_nothing_else)
    if sys.argv[1:] == ["--commands"]:
        run(the_demo_finds_the_relief)
        for page in examples.PAGES:
            if any(examples.commands(page)):
                run(the_commands_of_a_page_run, page.relative_to(examples.ROOT))
    else:
        run(each_import_is_installed_or_of_an_extra)
        run(a_missing_extra_names_its_install_command)
        run(the_demo_finds_the_relief, "--shape", "398,128,128")
