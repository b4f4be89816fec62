"""Volumes as three-way arrays: Tucker decompositions, pyramids, recognition and retrieval."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kinestack.tensor.modes import dct_basis
from kinestack.tensor.pyramid import (
    expansion_matrix,
    outline,
    pyramid_expand,
    pyramid_reduce,
    reduction_matrix,
)
from kinestack.tensor.recognition import Recognition, recognize
from kinestack.tensor.retrieval import Index, Neighbours, build_index
from kinestack.tensor.subspaces import canonical_angles, subspace_similarity
from kinestack.tensor.tucker import Tucker, decompose

if TYPE_CHECKING:
    from kinestack.tensor.estimators import MutualSubspaceClassifier, SubspaceClassifier, TensorPCA

__all__ = [
    "Index",
    "MutualSubspaceClassifier",
    "Neighbours",
    "Recognition",
    "SubspaceClassifier",
    "TensorPCA",
    "Tucker",
    "build_index",
    "canonical_angles",
    "dct_basis",
    "decompose",
    "expansion_matrix",
    "outline",
    "pyramid_expand",
    "pyramid_reduce",
    "recognize",
    "reduction_matrix",
    "subspace_similarity",
]


def __getattr__(name: str) -> Any:
    # scikit-learn takes a second to import, which a decomposition should not wait for.
    if name in __all__:
        return getattr(import_module("kinestack.tensor.estimators"), name)
    raise AttributeError(f"module 'kinestack.tensor' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
