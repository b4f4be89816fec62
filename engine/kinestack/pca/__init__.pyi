from .fitting import covariance, fit
from .model import PrincipalComponents

__all__ = ["PrincipalComponents", "covariance", "fit"]
