"""The examples in docstrings and in the manual run as they are written."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
import typer

import kinestack
from kinestack.app.batch import pool
from kinestack.cli import application, main
from tests.manual import examples, reference
from tests.manual.examples import PAGES

FRAGMENTS = "kernels.md", "gpu-checks.md"
"""Their Python blocks are parts of kernels and tests."""
MODULES = [
    module.name
    for module in pkgutil.walk_packages(kinestack.__path__, "kinestack.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    if name.startswith("kinestack.learn"):
        pytest.importorskip("torch")
    outcome = doctest.testmod(importlib.import_module(name))
    assert outcome.attempted > outcome.failed == 0


@pytest.mark.parametrize(
    "page", [page for page in PAGES if ">>>" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_manual_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(examples.blocks(page, "pycon"))
    parsed = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(parsed)
    assert outcome.attempted > outcome.failed == 0


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(examples.commands(page)) or examples.blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_commands_and_scripts(page, tmp_path, monkeypatch, capsys):
    if "train" in (words[0] for words in examples.commands(page)):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    for words in examples.commands(page):
        assert main(examples.prepared(words)) == 0, f"{words}: {capsys.readouterr().err}"
    names = {"ks": kinestack, "np": np}
    for code in examples.blocks(page, "python"):
        if page.name in FRAGMENTS:
            compile(code, page.name, "exec")
        elif "tcp://" in code:
            with pool.started(pool.layout("cpu", None, 1, 1).environments) as (client, _):
                examples.run_code(code, client.scheduler.address, names)
        else:
            examples.run_code(code, "", names)


def test_each_command_has_an_example():
    shown = {
        tuple(words[:k]) for page in PAGES for words in examples.commands(page) for k in (1, 2)
    }
    for name, command in typer.main.get_command(application()).commands.items():
        parts = () if name in ("batch", "study") else getattr(command, "commands", ())
        assert {(name,), *((name, part) for part in parts)} <= shown


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8") if anchor else "", re.M)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert not anchor or anchor in slugs, f"{page.name} links to {file}#{anchor}"


def test_the_table_of_options_is_up_to_date():
    assert reference.PAGE.read_text("utf-8") == reference.text(), reference.__doc__
