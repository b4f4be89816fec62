"""Tensors and their description in a safetensors file, which holds no code."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from kinestack.errors import InputError
from kinestack.files import atomic

FORMAT_VERSION = 1
_KEY, _DIGEST = "kinestack", "sha256"


def write(
    path: str | os.PathLike[str],
    kind: str,
    tensors: Mapping[str, Tensor],
    about: dict[str, Any],
    overwrite: bool,
) -> None:
    # On a GPU the weights of an LSTM are views of one block, which the format refuses.
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    header = json.dumps({"format": FORMAT_VERSION, "kind": kind, **about})
    metadata = {_KEY: header, _DIGEST: _digest(header, own)}
    with atomic(path, overwrite) as temporary:
        temporary.write_bytes(safetensors.torch.save(own, metadata))


def _digest(header: str, tensors: Mapping[str, Tensor]) -> str:
    """The format has no checksum, and damaged weights would still make a sound."""
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


@contextmanager
def read(path: Path, kind: str, remedy: str) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
    """Yield a file's tensors and description. What the block finds amiss in them is damage."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; {remedy}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            about = json.loads(metadata.get(_KEY, "{}"))
            if about.get("kind") != kind:
                raise InputError(
                    f"{path} holds {about.get('kind', 'the tensors of another program')}, not "
                    f"{kind}; {remedy}"
                )
            if about["format"] > FORMAT_VERSION:
                raise InputError(f"{path} has format version {about['format']}; upgrade kinestack")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _DIGEST in metadata and metadata[_DIGEST] != _digest(metadata[_KEY], tensors):
            raise ValueError("its checksum does not match")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("it holds NaN or infinity")
        yield tensors, about
    except InputError:
        raise
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is damaged or is no safetensors file ({error}), and pickled weights are "
            f"never loaded; {remedy}"
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is damaged ({cause}); {remedy}") from error
