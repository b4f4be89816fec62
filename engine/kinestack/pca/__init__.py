"""Principal components over the frames of a stack."""

from kinestack.pca.model import Model, covariance, fit

__all__ = ["Model", "covariance", "fit"]
