import dataclasses

import h5py
import numpy as np
import pytest

import kinestack as ks
from kinestack.results import Record
from tests import stacks
from tests.processes import run_python


def assert_same(a, b):
    assert type(a) is type(b)
    if isinstance(a, Record):
        assert_same(a.contents(), b.contents())
    elif isinstance(a, dict):
        assert list(a) == list(b)
        for key in a:
            assert_same(a[key], b[key])
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
    else:
        assert a == b


@pytest.fixture
def analysis():
    stack = stacks.lively()
    return ks.speckle.analyze(stack, 25, (7, 7), mask=stacks.disc(stack.shape[1:]))


def test_every_kind_comes_back_whole(tmp_path, analysis):
    stack = stacks.lively()
    odd = dataclasses.replace(analysis, source="caf\udce9\n<b>.h5")
    results = [analysis, odd, ks.pca.fit(stack), ks.speckle.compare(stack, stack[::-1])]
    for index, result in enumerate(results):
        result.save(tmp_path / f"{index}.h5")
        loaded = ks.load(tmp_path / f"{index}.h5")
        assert_same(loaded, result)
        assert repr(loaded) == repr(result)


def test_the_file_is_plain_hdf5_that_a_new_process_opens(tmp_path, analysis):
    analysis.save(tmp_path / "r.h5")
    with h5py.File(tmp_path / "r.h5") as file:
        assert file.attrs["kinestack_format"] == 2
        np.testing.assert_array_equal(file["maps/P3/gd"], analysis.maps["P3"]["gd"])
        assert file["classes/P3"][:].tolist() == [7, 45]
    code = "import sys, kinestack as ks; print(ks.load(sys.argv[1]).classes['P3'])"
    assert run_python(code, tmp_path / "r.h5") == "range(7, 45)"


def test_a_file_is_replaced_only_on_request(tmp_path, analysis):
    path = tmp_path / "r.h5"
    path.write_text("mine")
    with pytest.raises(ks.InputError, match="exists"):
        analysis.save(path)
    with pytest.raises(TypeError):
        dataclasses.replace(analysis, notes=(object(),)).save(path, overwrite=True)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["mine"]
    analysis.save(path, overwrite=True)
    assert ks.load(path).classes == analysis.classes


def test_other_files_get_their_cause(tmp_path, analysis):
    path = tmp_path / "r.h5"
    with pytest.raises(ks.InputError, match="not a file"):
        ks.load(path)
    h5py.File(path, "w").close()
    with pytest.raises(ks.InputError, match="not a kinestack result"):
        ks.load(path)
    analysis.save(path, overwrite=True)
    with h5py.File(path, "a") as file:
        file.attrs["kinestack_format"] = 99
    with pytest.raises(ks.InputError, match="upgrade"):
        ks.load(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ks.InputError, match="damaged"):
        ks.load(path)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    result = ks.flow.features_from_flow(np.ones((16, 16, 2)), device="cpu")
    result.save("~/features.h5")
    assert [path.name for path in tmp_path.rglob("*")] == ["home", "features.h5"]
    assert_same(ks.load("~/features.h5").values, result.values)
