from .evaluation import Evaluation
from .model import Classification, Classifications, Model
from .training import compare, train

__all__ = ["Classification", "Classifications", "Evaluation", "Model", "compare", "train"]
