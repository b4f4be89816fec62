import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings; tests that take it skip where it is absent."""
    folder = Path(os.environ.get("KINESTACK_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real recordings: set KINESTACK_TEST_DATA to their folder")
    return folder
