"""The disk cache where folders cannot be written or files are damaged."""

import os
import shutil

import pytest

from tests.processes import ROOT, run_python

CODE = """if True:
    import sys; sys.path.insert(0, sys.argv[1])
    import numpy as np
    from kinestack_kernels import products
    import kinestack.backend.cpu
    from kinestack_kernels.compiler import cpu
    assert products.__file__.startswith(sys.argv[1])
    total = np.zeros((2, 2))
    cpu.launch(products.add_lower_triangle, 0, 2, (np.full((2, 2), 3, "f4"), total))
    print(total.sum(), len(cpu.compiled(products.add_lower_triangle, ()).stats.cache_hits))
"""
pytestmark = pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs users and modes")


@pytest.fixture
def run(tmp_path):
    """Runs a kernel from a copy with files in place of its cache folders, which stop root too."""
    copy = tmp_path / "site" / "kinestack_kernels"
    shutil.copytree(ROOT / "kernels" / copy.name, copy, ignore=shutil.ignore_patterns("__py*"))
    (copy / "__pycache__").touch()
    (tmp_path / "file").touch()
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "file"))
    return lambda: run_python(CODE, copy.parent, NUMBA_CACHE_DIR="", TMPDIR=str(tmp_path), **home)


def test_a_read_only_install_compiles_once_and_mends_a_damaged_cache(run, tmp_path):
    assert [run(), run()] == ["9.0 0", "9.0 1"]
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:30])
    assert [run(), run()] == ["9.0 0", "9.0 1"]


def test_a_folder_that_others_can_write_is_not_used(run, tmp_path):
    (folder := tmp_path / f"kinestack-kernels-{os.getuid()}").mkdir()
    folder.chmod(0o777)
    assert run() == "9.0 0"
    assert not list(tmp_path.rglob("*.nb?"))


def test_a_full_disk_only_costs_time(tmp_path):
    code = """if True:
        import resource, numpy as np
        from kinestack_kernels import integer_gram
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        total = np.zeros((1, 1))
        integer_gram.add_gram(np.full((1, 32), 2, "i2"), np.ones(1), total)
        print(total.sum())
    """
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1") == "128.0"
    assert not list(tmp_path.rglob("*.nb*"))
