import json

import h5py
import pytest

from kinestack.cli import main
from tests import stacks


class Command:
    """Runs ``kinestack`` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments):
        status = main([str(argument) for argument in arguments])
        printed = self.capsys.readouterr()
        assert (status, printed.err) == (0, "")
        return printed.out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def refusal(self, *arguments):
        status = main([str(argument) for argument in arguments])
        printed = self.capsys.readouterr()
        assert (status, printed.out, printed.err.count("\n")) == (2, "", 1)
        return printed.err


@pytest.fixture
def kinestack(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def stack(tmp_path):
    """Speckle on a disc in the dark, which is also in ``s.h5``."""
    frames = stacks.lively((30, 70, 90)) * stacks.disc((70, 90))
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file["frames"] = frames
    return frames
