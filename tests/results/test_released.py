"""The results of each release open whole, and get a report. `every_kind.py` makes the archives."""

import json
import re
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import kinestack as ks
from kinestack.cli import main
from kinestack.results import Record, Result

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))


def members(archive):
    with tarfile.open(archive) as opened:
        return [
            pytest.param((archive, name), id=f"{archive.name}-{name}") for name in opened.getnames()
        ]


@pytest.fixture(params=[member for archive in ARCHIVES for member in members(archive)])
def released(request, tmp_path):
    archive, name = request.param
    with tarfile.open(archive) as opened:
        (tmp_path / name).write_bytes(opened.extractfile(name).read())
    return tmp_path / name


def assert_holds(value, node):
    """Compare a loaded value with all that plain h5py finds in the file."""
    kind = node.attrs.get("kind")
    if isinstance(node, h5py.Group):
        assert getattr(value, "kind", "list" if isinstance(value, list) else None) == kind
        parts = value.contents() if isinstance(value, Record) else value
        assert isinstance(value, Record) or len(parts) == len(node)
        for name, item in node.items():
            assert_holds(parts[int(name) if kind == "list" else name], item)
    elif kind == "json":
        assert json.dumps(value) == node[()].decode()
    elif kind == "range":
        assert [value.start, value.stop] == node[()].tolist()
    elif isinstance(value, str):
        assert value == node[()].decode()
    else:
        np.testing.assert_array_equal(value, node[()], strict=bool(node.ndim))


def test_it_loads_whole_and_can_be_saved_again(released):
    result = ks.load(released)
    result.save(again := released.with_name("again.h5"))
    with h5py.File(released) as file:
        assert_holds(result, file)
        assert_holds(ks.load(again), file)
    assert type(result).__name__ in repr(result)


def test_it_gets_a_report(released, capsys):
    out = released.with_name("out")
    assert main(["report", str(released), "-o", str(out), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["source"] == ks.load(released).source
    page = (out / "report.html").read_text("utf-8")
    shown = set(re.findall(r'class="file">([^<]+)<', page))
    assert shown and shown == {path.name for path in out.glob("[!.]*")} - {"report.html"}
    assert "None" not in re.sub(r"base64,[^\"]*", "", page)


def test_the_first_format_has_all_its_kinds():
    found = set()
    with tarfile.open(ARCHIVES[0]) as archive:
        for member in archive:
            with h5py.File(archive.extractfile(member)) as file:
                found.add(file.attrs["kind"])
    assert len(found) == 31
    for package in {kind.partition(".")[0] for kind in found}:
        subject = getattr(ks, package)
        [getattr(subject, name) for name in dir(subject)]
    assert all(issubclass(Record.kinds[kind], Result) for kind in found)
