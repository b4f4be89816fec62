"""Arrays of any library: which GPU holds one, and its values as NumPy's or CuPy's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend.device import Array

_DLPACK_CUDA = (2, 13)


def gpu_index(data: Any) -> int | None:
    """The number of the GPU that holds `data`, or None for the host and for files."""
    if type(data) is np.ndarray:
        return None
    if hasattr(data, "__dlpack_device__"):
        kind, index = data.__dlpack_device__()
        return int(index) if kind in _DLPACK_CUDA else None
    if hasattr(data, "__cuda_array_interface__"):
        from kinestack.backend.cuda import index_of

        return index_of(data)
    return None


def adopt(data: Any) -> Any:
    """`data` as a CuPy or NumPy view if it is another library's array; otherwise unchanged."""
    if hasattr(data, "detach") and hasattr(data, "is_floating_point"):
        # DLPack refuses a tensor that needs a gradient, and NumPy has none of the short floats.
        is_short = data.is_floating_point() and data.element_size() < 4
        data = data.detach().resolve_conj().resolve_neg()
        data = data.float() if is_short and str(data.dtype) != "torch.float16" else data
    index = gpu_index(data)
    if index is not None:
        from kinestack.backend.cuda import Cuda

        return Cuda(index).adopt(data)
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        return np.from_dlpack(data)
    return data


def to_host(array: Array) -> NDArray[Any]:
    """`array` as a NumPy array; a copy only if it lives on a GPU."""
    if gpu_index(array) is None:
        return np.asarray(array)
    from kinestack.backend.cuda_transfers import download

    return np.asarray(download(adopt(array)))


def all_to_host(*arrays: Array) -> list[Any]:
    """Bring small arrays from each GPU in one transfer, with one wait. All else stays as it is."""
    fetched, gpus = list(arrays), [gpu_index(array) for array in arrays]
    for gpu in set(gpus) - {None}:
        away = [k for k, index in enumerate(gpus) if index == gpu]
        if len(away) == 1:
            fetched[away[0]] = to_host(arrays[away[0]])
            continue
        away.sort(key=lambda k: -arrays[k].itemsize)  # Each then starts where its type may.
        from kinestack.backend.cuda_transfers import joined

        packed = to_host(joined([arrays[k] for k in away]))
        for k in away:
            size = arrays[k].nbytes
            fetched[k] = packed[:size].view(arrays[k].dtype).reshape(arrays[k].shape)
            packed = packed[size:]
    return fetched
