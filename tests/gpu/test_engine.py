"""The methods on a GPU give what they give on the CPU, and return it where the input lived."""

import numpy as np
import pytest

import kinestack as ks
from kinestack.backend import to_host
from tests.gpu.cases import holes, speckle
from tests.reference import assert_close

CLASSES = (3, 9)
TYPES = pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])


def arrays_in(value):
    """Every array of a result, by its path."""
    if hasattr(value, "contents"):
        value = value.contents()
    if isinstance(value, dict):
        inner = {name: arrays_in(item) for name, item in value.items()}
        return {(name, *path): a for name, found in inner.items() for path, a in found.items()}
    return {(): value} if getattr(value, "ndim", 0) else {}


def assert_same(actual, expected, tolerance=1e-4):
    actual, expected = arrays_in(actual), arrays_in(expected)
    assert expected and actual.keys() == expected.keys()
    for path, values in expected.items():
        assert actual[path].dtype == values.dtype, path
        pair = (to_host(array).astype(np.float64) for array in (actual[path], values))
        assert_close(*pair, tolerance, str(path))


def kinds_in(result):
    return {type(array) for array in arrays_in(result).values()}


@TYPES
def test_covariance_and_fit(gpu, dtype):
    stack = speckle(dtype)
    for method in (ks.pca.covariance, ks.pca.fit):
        assert_same(method(stack, device=gpu), method(stack, device="cpu"), 1e-9)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_components_and_reconstruction(gpu, dtype):
    stack = speckle(dtype)
    model = ks.pca.fit(stack, mask=holes(stack.shape[1:]), device="cpu")
    for method, ranks, options in [
        (model.components, [4, 0, 1], {}),
        (model.reconstruct, range(3), {}),
        (model.reconstruct, range(3, 37), {"restore_means": True}),
    ]:
        on_gpu, on_cpu = (method(stack, ranks, device=d, **options) for d in (gpu, "cpu"))
        assert_same(on_gpu, on_cpu, 1e-5)


@TYPES
def test_describe(gpu, dtype):
    on_gpu, on_cpu = (ks.speckle.describe(speckle(dtype), device=d) for d in (gpu, "cpu"))
    assert_same(on_gpu, on_cpu, 1e-5)


@TYPES
def test_analyze(gpu, dtype):
    stack = speckle(dtype)
    mask = holes(stack.shape[1:])
    on_gpu, on_cpu = (
        ks.speckle.analyze(stack, 25, CLASSES, mask=mask, device=d) for d in (gpu, "cpu")
    )
    assert on_gpu.device == "cuda:0"
    assert on_gpu.correlation_area == pytest.approx(on_cpu.correlation_area, rel=1e-5)
    assert_same(on_gpu, on_cpu)


def test_automatic_classes_and_mask(gpu):
    stack = ks.simulate.drying_coin((40, 48, 64), device="cpu").stack
    stack[:, :, :20] //= 40
    on_gpu, on_cpu = (ks.speckle.analyze(stack, mask="auto", device=d) for d in (gpu, "cpu"))
    assert on_gpu.classes == on_cpu.classes
    assert not on_gpu.mask.all()
    assert_same(on_gpu.maps, on_cpu.maps)


def test_compare(gpu, xp):
    before = speckle(np.uint8)
    after = before[::-1, ::-1] // 2  # Mirrored, or changes of contrast would be only rounding.
    on_gpu = ks.speckle.compare(xp.asarray(before), after, classes=CLASSES, device=gpu)
    assert kinds_in(on_gpu) == {xp.ndarray}
    assert_same(on_gpu, ks.speckle.compare(before, after, classes=CLASSES, device="cpu"))


@pytest.mark.parametrize("memory", [None, "200kB"])
def test_drying_coin(gpu, memory):
    on_gpu = ks.simulate.drying_coin((12, 31, 45), device=gpu, memory=memory)
    on_cpu = ks.simulate.drying_coin((12, 31, 45), device="cpu")
    difference = on_gpu.stack.astype(int) - on_cpu.stack
    assert np.abs(difference).max() <= 1
    assert np.count_nonzero(difference) <= 1e-3 * difference.size


@pytest.mark.parametrize("runs_on", ["cpu", "cuda", "auto"])
@pytest.mark.parametrize("on_device", [False, True])
def test_results_come_back_where_the_input_lived(gpu, xp, on_device, runs_on):
    home = xp if on_device else np
    stack, mask = speckle(np.uint8), holes((19, 23))
    data, options = home.asarray(stack), {"mask": home.asarray(mask), "device": runs_on}
    model = ks.pca.fit(data, **options)
    results = {
        "model": model,
        "weights": model.weights,
        "covariance": ks.pca.covariance(data, **options),
        "components": model.components(data, home.arange(2), device=runs_on),
        "filtered": model.reconstruct(data, range(2), device=runs_on),
        "maps": ks.speckle.describe(data, **options),
        "analysis": ks.speckle.analyze(data, classes=CLASSES, **options),
    }
    assert kinds_in(results) == {home.ndarray}
    assert model.device == ("cpu" if runs_on == "cpu" else "cuda:0")
    np.testing.assert_array_equal(to_host(data), stack)


@pytest.mark.parametrize(
    "view",
    [
        lambda stack: stack[::-1, 1::2, 2:],
        lambda stack: stack.transpose(0, 2, 1),
        lambda stack: stack.astype(np.int16),
        lambda stack: stack.astype(np.float16),
        lambda stack: stack > 120,
    ],
    ids=["strided", "transposed", "int16", "float16", "bool"],
)
def test_device_input_of_any_layout_and_type(gpu, xp, view):
    stack = speckle(np.uint8)
    expected = ks.speckle.describe(view(stack), device="cpu")
    assert_same(ks.speckle.describe(view(xp.asarray(stack))), expected, 1e-5)


@pytest.mark.parametrize("memory", [None, "200kB"])
@pytest.mark.parametrize("on_device", [False, True])
def test_out_is_filled_wherever_it_lives(gpu, xp, on_device, memory):
    stack = speckle(np.uint8, (37, 40, 50))
    model = ks.pca.fit(stack, device="cpu")
    out = (xp if on_device else np).empty(stack.shape, np.float32)
    assert model.reconstruct(stack, range(3), out=out, device=gpu, memory=memory) is out
    assert_same(out, model.reconstruct(stack, range(3), device="cpu"), 1e-5)


def test_out_may_not_be_the_device_stack(gpu, xp):
    stack = xp.asarray(speckle(np.float32))
    with pytest.raises(ks.InputError, match="shares memory"):
        ks.pca.fit(stack).reconstruct(stack, 0, out=stack[::-1])


@pytest.mark.parametrize("memory", [None, "200kB"])
def test_a_file_is_read_to_the_device(gpu, tmp_path, memory):
    stack = speckle(np.uint16, (37, 40, 50))
    np.save(tmp_path / "stack.npy", stack)
    maps = ks.speckle.describe(tmp_path / "stack.npy", device=gpu, memory=memory)
    assert kinds_in(maps) == {np.ndarray}
    assert_same(maps, ks.speckle.describe(stack, device="cpu"), 1e-5)


def test_a_result_on_the_device_can_be_shown_and_saved(gpu, xp, tmp_path):
    stack = speckle(np.uint8)
    result = ks.speckle.analyze(xp.asarray(stack), 25, CLASSES, mask=holes(stack.shape[1:]))
    result.save(tmp_path / "result.h5")
    loaded = ks.load(tmp_path / "result.h5")
    assert kinds_in(loaded) == {np.ndarray}
    assert_same(result, loaded, 0)
    for part in (lambda r: r, lambda r: r.pca, lambda r: r.time_scales):
        assert repr(part(result)) == repr(part(loaded))
