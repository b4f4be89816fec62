import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.bench import self_test
from kinestack.cli import main
from tests import reference


@pytest.mark.parametrize(
    ("options", "suffix", "ranks"),
    [
        ("", "h5", range(1, 30)),
        ("--keep 1-3,PC7,29- --format tif", "tif", [0, 1, 2, 6, 28, 29]),
        ("--keep P2 --classes 2,6 --format npy --memory 150kB", "npy", range(2, 6)),
    ],
)
def test_pca_writes_the_filtered_stack(kinestack, stack, device, options, suffix, ranks):
    arguments = ("-o", "out", "--fps", 8, "--device", device, *options.split())
    assert kinestack.json("pca", "s.h5", *arguments)["kept"] == [rank + 1 for rank in ranks]
    mask = ks.load("out/result.h5").mask
    expected = reference.filtered(stack, reference.pca(stack, mask)[1], ranks, mask)
    with ks.open(f"out/filtered.{suffix}") as written:
        reference.assert_close(np.asarray(written), expected, 1e-5)
        assert suffix == "npy" or written.fps == pytest.approx(8)


def test_pca_gives_the_stack_back_from_all_components(kinestack, stack):
    kinestack("pca", "s.h5", "-o", "out", "--keep", "1-", "--restore-means", "--mask", "none")
    with ks.open("out/filtered.h5") as written:
        np.testing.assert_allclose(written, stack, atol=1e-3)


@pytest.mark.parametrize(
    ("keep", "cause"),
    [("0-3", "from 1 to 30"), ("31", "from 1 to 30"), ("slow", "1-30,35"), ("P2", "P2 is empty")],
)
def test_pca_refuses_what_it_cannot_keep(kinestack, stack, keep, cause):
    assert cause in kinestack.refusal("pca", "s.h5", "-o", "o", "--keep", keep, "--classes", "4,4")


def test_the_doctor_names_the_device(kinestack, device):
    found = kinestack.json("doctor", "--device", device)
    assert found["device"].startswith(device)
    assert found["faults"] and not any(found["faults"].values())
    assert found["versions"]["numpy"] == np.__version__


def test_the_doctor_fails_where_a_kernel_disagrees(monkeypatch, capsys):
    monkeypatch.setattr(self_test, "run", lambda device: {"GD": "it is off by 3%", "sums": None})
    assert main(["doctor", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert printed.err == "kinestack: GD: it is off by 3%\n" and "agrees" in printed.out


def test_the_doctor_gives_the_reason_for_its_choice(kinestack):
    assert backend.diagnose().reason in kinestack("doctor")


def test_help_and_version(kinestack):
    assert kinestack("--version") == f"kinestack {ks.__version__}\n"
    assert "speckle" in kinestack()
    assert "--roi" in kinestack("compare", "--help")
