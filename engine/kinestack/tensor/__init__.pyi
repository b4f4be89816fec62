from .classify.model import Prediction
from .classify.recognition import Recognition, recognize
from .estimators import MutualSubspaceClassifier, SubspaceClassifier, TensorPCA
from .modes import dct_basis
from .pyramid import expansion_matrix, outline, pyramid_expand, pyramid_reduce, reduction_matrix
from .search.retrieval import Index, Neighbours, build_index
from .subspaces import canonical_angles, subspace_similarity
from .tucker import Tucker, decompose

__all__ = [
    "Index",
    "MutualSubspaceClassifier",
    "Neighbours",
    "Prediction",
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
