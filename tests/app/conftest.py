import numpy as np
import pytest

from kinestack.app import registry
from kinestack.app.batch import pool
from tests import stacks
from tests.app import samples


@pytest.fixture(scope="module")
def client():
    """A real cluster of two worker processes, on loopback.

    It ends with each module, as its threads would count in the peaks that later tests measure.
    """
    with pool.started(pool.layout("cpu", None, 2, 2).environments) as (client, _):
        yield client


@pytest.fixture
def sample_verb(monkeypatch):
    monkeypatch.setattr(registry, "VERBS", [*registry.VERBS, samples.TOTAL])


@pytest.fixture
def recordings(tmp_path, monkeypatch):
    """Saves small stacks under the given names, in the current folder, which is the test's own."""
    monkeypatch.chdir(tmp_path)

    def save(*names, shape=(12, 24, 32)):
        for seed, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / name, stacks.lively(shape, seed=seed))
        return list(names)

    return save
