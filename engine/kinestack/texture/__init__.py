"""Dynamic textures: telling clips apart by their motion alone."""

from kinestack.texture.evaluation import Evaluation
from kinestack.texture.model import Classification, Classifications, Model
from kinestack.texture.training import compare, train

__all__ = ["Classification", "Classifications", "Evaluation", "Model", "compare", "train"]
