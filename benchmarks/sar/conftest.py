from tests.conftest import data  # noqa: F401 (the folder of real recordings)
