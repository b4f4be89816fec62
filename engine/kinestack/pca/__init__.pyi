from .model import Model, covariance, fit

__all__ = ["Model", "covariance", "fit"]
