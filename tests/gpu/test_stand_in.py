"""The stand-in behaves as CuPy does. The tests that take `gpu` hold a real CuPy to the same."""

import itertools

import numpy as np
import pytest

HOST = np.ones(4, np.float32)
REFUSED = {
    "conversion": lambda xp, a: np.asarray(a),
    "assignment to a host array": lambda xp, a: HOST.copy().__setitem__(slice(None), a),
    "assignment from a host array": lambda xp, a: a.__setitem__(slice(None), HOST),
    "host array on the right": lambda xp, a: a + HOST,
    "host array on the left": lambda xp, a: HOST + a,
    "list as an operand": lambda xp, a: xp.add(a, [1, 2, 3, 4]),
    "host array in a stack": lambda xp, a: xp.stack([a, HOST]),
    "host array in a product": lambda xp, a: xp.matmul(a, HOST),
    "host array as out": lambda xp, a: xp.add(a, a, out=HOST.copy()),
    "out of a narrower kind": lambda xp, a: xp.add(a, a, out=xp.zeros(4, np.int32)),
    "where= of a ufunc": lambda xp, a: xp.add(a, a, out=a, where=a > 0),
    "initial= of a method": lambda xp, a: a.max(initial=0),
    "where= of a function": lambda xp, a: xp.sum(a, where=a > 0),
    "objects": lambda xp, a: xp.asarray(np.array([None])),
    "use as an index": lambda xp, a: range(a.argmax()),
    "set from another type": lambda xp, a: a.set(np.ones(4)),
    "set of a strided view": lambda xp, a: a[::2].set(HOST[:2]),
    "a name that only NumPy has": lambda xp, a: xp.errstate,
    "an attribute that only NumPy has": lambda xp, a: a.ctypes,
}


@pytest.mark.parametrize("action", REFUSED.values(), ids=REFUSED)
def test_what_is_refused(gpu, xp, action):
    array = xp.asarray(HOST)
    with pytest.raises((TypeError, ValueError, AttributeError, RuntimeError)):
        action(xp, array)


def test_reductions_and_elements_are_arrays(gpu, xp):
    array = xp.arange(4, dtype=np.uint8)
    for value in (array.sum(), array[1], xp.dot(array, array), np.max(array), (array > 0).all()):
        assert isinstance(value, xp.ndarray)
        assert value.shape == ()


def test_python_numbers_take_the_arrays_type_and_numpy_scalars_do_not(gpu, xp):
    array = xp.ones(2, np.float32)
    assert (2.0 * array).dtype == np.float32
    assert (np.float64(2) * array).dtype == np.float64


def test_types_are_promoted_as_cupys_own_tables_say(stand_in, xp):
    import cupy
    from cupyx.jit._cuda_typerules import guess_routine

    types = [np.dtype(code) for code in "BHilfd"]
    names = "add", "subtract", "multiply", "true_divide", "maximum", "less"
    for name, pair in itertools.product(names, itertools.product(types, types)):
        ours = getattr(xp, name)(*(xp.ones(1, kind) for kind in pair)).dtype
        routine = guess_routine(getattr(cupy, name), pair, None, "numpy")
        assert ours == routine.out_types[0], (name, pair)


def test_every_name_exists_in_cupy(stand_in, xp):
    import cupy

    from tests.gpu.standin.namespace import Namespace

    for ours, theirs in [
        (xp.ndarray, cupy.ndarray),
        (xp.get_default_memory_pool(), cupy.cuda.MemoryPool),
        (xp.cuda.Event(), cupy.cuda.Event),
        (xp.cuda.Device(), cupy.cuda.Device),
    ]:
        assert {name for name in dir(ours) if not name.startswith("_")} <= set(dir(theirs))
    with pytest.raises(AttributeError):
        Namespace(stand_in, cupy, np, errstate=np.errstate)


def test_transfers_are_counted(stand_in, xp):
    array = xp.asarray(HOST)
    assert float(array.sum()) == 4
    array.get()
    assert (stand_in.uploads, stand_in.uploaded_bytes) == (1, 16)
    assert (stand_in.downloads, stand_in.downloaded_bytes, stand_in.waits) == (2, 20, 2)


def test_memory_is_held_while_any_view_lives(stand_in, xp):
    view = xp.zeros(1000, np.uint8).reshape(10, 100)[3]
    assert stand_in.held_bytes == 1024
    del view
    assert (stand_in.held_bytes, stand_in.peak_bytes) == (0, 1024)


def test_the_copies_that_cupy_hides_are_counted(stand_in, xp):
    array = xp.ones((2, 16, 16), np.float32)
    array += array
    assert stand_in.peak_bytes == array.nbytes
    xp.add(array[:], 1, out=array[:])
    assert stand_in.peak_bytes == 2 * array.nbytes
    xp.matmul(array, array.transpose(0, 2, 1))
    assert stand_in.peak_bytes == 3 * array.nbytes


def test_the_memory_limit_raises_cupys_error(stand_in, xp):
    import cupy

    stand_in.memory_limit = 1024
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as caught:
        xp.ones(1025, np.uint8)
    assert isinstance(caught.value, MemoryError)


def test_uninitialised_memory_is_poisoned(stand_in, xp):
    assert np.isnan(xp.empty((2, 3)).get()).all()


def test_arrays_of_another_gpu_are_refused(stand_in, xp):
    stand_in.gpus = 2
    array = xp.ones(2)
    array.device.synchronize()
    with xp.cuda.Device(1):
        assert (xp.asarray(array) + 1).device.id == 1
        with pytest.raises(ValueError, match="current device is 1"):
            array + 1
