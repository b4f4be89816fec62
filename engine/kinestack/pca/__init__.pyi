from .model import PrincipalComponents, covariance, fit

__all__ = ["PrincipalComponents", "covariance", "fit"]
