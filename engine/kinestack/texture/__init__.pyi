from .evaluation import Evaluation
from .model import Classification, Classifications, Classifier
from .training import compare, train

__all__ = ["Classification", "Classifications", "Classifier", "Evaluation", "compare", "train"]
