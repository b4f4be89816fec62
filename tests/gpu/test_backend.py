"""Choosing a GPU, and taking arrays from other libraries and other GPUs."""

import ctypes
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.backend import choice, nvidia
from tests.gpu import tools
from tests.gpu.cases import speckle
from tests.gpu.test_engine import CLASSES, arrays_in, assert_same


class Tensor:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self._array, self.streams = array, []

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.streams.append(options.get("stream"))
        return self._array.__dlpack__(**options)


class DeviceBuffer:
    """Another library's array, known only through the CUDA array interface."""

    def __init__(self, array):
        self._array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.fixture(params=["driver", "cupy", "compiler", "cublas"])
def broken(request, stand_in, monkeypatch):
    """A GPU that is present but unusable, and a part of the message that should say why."""
    from kinestack_kernels.compiler import cuda
    from tests.gpu import standin

    def missing(*arguments):
        raise ImportError("libmissing.so: cannot open shared object file")

    target, name, value, message = {
        "driver": (choice, "driver", lambda: (803, 0, 13000), "error 803.*nvidia-smi"),
        "cupy": (choice, "find_spec", lambda name: None, "not installed.*pip install"),
        "compiler": (cuda, "launch", missing, "libmissing.*pip install"),
        "cublas": (stand_in.xp, "matmul", missing, "libmissing.*pip install"),
    }[request.param]
    monkeypatch.setattr(target, name, value)
    standin.forget_diagnosis()
    return message


def test_cuda_never_falls_back(broken):
    with pytest.raises(ks.DeviceError, match=broken):
        ks.pca.fit(speckle(np.uint8), device="cuda")


def test_auto_warns_once_of_an_unusable_gpu(broken):
    with pytest.warns(RuntimeWarning, match=broken) as caught:
        warnings.simplefilter("always")
        devices = [ks.pca.fit(speckle(np.uint8)).device for _ in range(3)]
    assert devices == ["cpu"] * 3
    assert len(caught) == 1


def test_without_a_gpu_auto_is_silent_and_cuda_refuses(stand_in):
    from tests.gpu import standin

    stand_in.gpus = 0
    standin.forget_diagnosis()
    assert ks.pca.fit(speckle(np.uint8)).device == "cpu"
    with pytest.raises(ks.DeviceError, match="sees no GPU"):
        ks.pca.fit(speckle(np.uint8), device="cuda")


def test_a_gpu_that_is_not_there_is_refused(stand_in):
    with pytest.raises(ks.DeviceError, match="numbered 0 to 0"):
        ks.pca.fit(speckle(np.uint8), device="cuda:1")


def test_tf32_gets_a_warning(stand_in, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    with pytest.warns(RuntimeWarning, match="CUPY_TF32"):
        ks.pca.fit(speckle(np.uint8), device="cuda")


def test_a_failed_eigendecomposition_raises(stand_in, xp):
    with pytest.raises(np.linalg.LinAlgError):
        choice.choose("cuda").eigh(xp.full((200, 200), np.nan))


def test_a_cupy_without_nvtx_works(stand_in, xp):
    xp.cuda.nvtx.available = False
    assert ks.pca.fit(speckle(np.uint8), device="cuda").device == "cuda:0"
    assert not stand_in.stages


@pytest.mark.parametrize("foreign", [Tensor, DeviceBuffer])
def test_another_librarys_array_is_taken(gpu, xp, foreign):
    stack = speckle(np.uint8)
    maps = ks.speckle.describe(foreign(xp.asarray(stack)))
    assert isinstance(maps["gd"], xp.ndarray)
    assert_same(maps, ks.speckle.describe(stack, device="cpu"), 1e-5)


def test_dlpack_is_told_the_callers_stream(gpu, xp):
    with xp.cuda.Stream() as stream:
        tensor = Tensor(xp.asarray(speckle(np.uint8)))
        ks.pca.covariance(tensor)
    assert tensor.streams == [stream.ptr]


@pytest.mark.parametrize("runs_on", ["auto", "cuda:0", "cpu"])
@pytest.mark.parametrize("kind", [lambda a: a, Tensor, DeviceBuffer], ids=["own", "dlpack", "cai"])
def test_data_on_a_gpu_that_is_not_the_current_one(stand_in, xp, kind, runs_on):
    stand_in.gpus = 2
    stack = speckle(np.uint8)
    with xp.cuda.Device(1):
        before, after = kind(xp.asarray(stack)), kind(xp.asarray(stack[::-1] // 2))
    result = ks.speckle.compare(before, after, classes=CLASSES, device=runs_on)
    assert result.device == ("cuda:1" if runs_on == "auto" else runs_on)
    assert {array.device.id for array in arrays_in(result).values()} == {1}
    assert "leading weights" in repr(result.before.pca)
    assert xp.cuda.runtime.getDevice() == 0
    assert_same(result, ks.speckle.compare(stack, stack[::-1] // 2, classes=CLASSES, device="cpu"))


def test_require_gpu_fails_without_one(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "pytest", "--require-gpu", "--collect-only", __file__]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert "--require-gpu: " in done.stdout + done.stderr


def test_large_transfers_keep_their_values_and_hand_out_ordinary_memory(gpu, xp):
    values = np.arange(15 * 2**20, dtype=np.int32).reshape(5, -1)
    there = backend.choose(gpu).put(values)
    copy = backend.to_host(there)
    assert copy.flags.owndata
    np.testing.assert_array_equal(copy, values)
    np.testing.assert_array_equal(backend.to_host(backend.choose(gpu).put(values.T)), values.T)
    wider = np.zeros((5, values.shape[1] + 2))
    backend.assign(wider, np.s_[:, 1:-1], there)
    np.testing.assert_array_equal(wider, np.pad(values, ((0, 0), (1, 1))))


def odd_arrays():
    rng = np.random.default_rng(0)
    return [
        rng.integers(0, 255, 3).astype(np.uint8),
        rng.random((5, 7)).T,
        rng.random(9).astype(np.complex64)[::-2],
        rng.random(5) > 0.5,
        np.array(2.5),
    ]


def test_small_arrays_travel_together_both_ways(gpu, xp):
    arrays = [*odd_arrays(), np.zeros((0, 3)), np.arange(2**19), np.arange(3, dtype=">i4")]
    there = backend.choose(gpu).put_all([*arrays, xp.arange(4)])
    for found, expected in zip(
        backend.choose("cpu").put_all(there), [*arrays, np.arange(4)], strict=True
    ):
        assert found.shape == expected.shape
        assert found.dtype == expected.dtype.newbyteorder("=")
        np.testing.assert_array_equal(found, expected)


def test_small_arrays_take_one_upload_and_one_wait(stand_in):
    backend.all_to_host(*backend.choose("cuda").put_all(odd_arrays()))
    assert (stand_in.uploads, stand_in.waits) == (1, 1)


@pytest.mark.parametrize(
    ("version", "capability", "extra"),
    [(13000, (7, 5), "cuda13"), (13000, (7, 0), "cuda12"), (12080, (8, 9), "cuda12")],
)
def test_the_cupy_that_is_recommended_supports_the_card(monkeypatch, version, capability, extra):
    monkeypatch.setattr(choice, "driver", lambda: (0, 1, version))
    monkeypatch.setattr(choice, "find_spec", lambda name: None)
    monkeypatch.setattr(nvidia, "describe", lambda n: nvidia.Gpu(n, "a card", "", capability))
    assert f"(the extra {extra})" in choice.diagnose.__wrapped__().reason


_DRIVER = """
#include <string.h>
extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* handle, int number) { *handle = 10 + number; return 0; }
int cuDeviceGetName(char* name, int, int handle) {
  strcpy(name, handle == 10 ? "First" : "Second");
  return 0;
}
int cuDeviceGetUuid(char* uuid, int handle) { memset(uuid, 0, 16); uuid[15] = handle; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int handle) {
  *value = attribute == 75 ? handle - 2 : attribute == 76 ? 6 : -1;
  if (attribute == 20) *value = handle == 10 ? 0 : 3;
  return 0;
}
int cuDeviceTotalMem_v2(size_t* bytes, int) { *bytes = 80ull << 30; return 0; }
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetHandleByUUID(const char* uuid, void** handle) {
  *handle = (void*)(1ull << 40);
  return strcmp(uuid, "GPU-00000000-0000-0000-0000-00000000000a") != 0;
}
int nvmlDeviceGetMemoryInfo(void* handle, unsigned long long* sizes) {
  sizes[0] = 80ull << 30, sizes[1] = 50ull << 30, sizes[2] = 30ull << 30;
  return handle != (void*)(1ull << 40);
}
}
"""


def test_gpus_are_named_by_a_driver_that_cannot_open_a_context(tmp_path, monkeypatch):
    tools.require()
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "driver.so"]
    subprocess.run(command, input=_DRIVER, text=True, check=True)
    monkeypatch.setattr(nvidia, "_library", lambda: ctypes.CDLL(tmp_path / "driver.so"))
    first, second = backend.gpus()
    assert first == (0, "First", "00000000-0000-0000-0000-00000000000a", (8, 6))
    assert (second.name, second.capability) == ("Second", (9, 6))
    assert (backend.gpus("cuda:1"), backend.gpus("cpu")) == ([second], [])
    with pytest.raises(ks.DeviceError, match="numbered 0 to 1"):
        backend.gpus("cuda:2")

    monkeypatch.setattr(nvidia, "_management", lambda: ctypes.CDLL(tmp_path / "absent.so"))
    assert nvidia.shareable_bytes(0) == 80 * 2**30
    monkeypatch.setattr(nvidia, "_management", nvidia._library)
    assert [nvidia.shareable_bytes(n) for n in (0, 1)] == [50 * 2**30, 0]


def test_workers_are_counted_by_their_card():
    from kinestack.execution import cluster

    cards = {"a": "one", "b": "one", "c": "two", "d": None}
    client = SimpleNamespace(run=lambda *arguments, **options: cards)
    tasks = {"a": 1, "b": 3, "c": 2, "d": 1}
    assert cluster.per_gpu(client, "auto", tasks) == {"a": 4, "b": 4, "c": 2}
