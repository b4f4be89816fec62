"""The formulas of the activity descriptors, for whole recordings and for windows of time.

Each function works in the type of its arguments. Moments are means of powers about any level.
"""

import numpy as np

from kinestack_kernels.compiler import Scalar, helper, quick_quotient
from kinestack_kernels.scalars import greater, ratio


@helper
def absolute_change(earlier: Scalar, later: Scalar) -> Scalar:
    """Return the term of ``avd`` and ``wgd``, from which the other terms are made."""
    return np.abs(later - earlier)


@helper
def fujii_term(change: Scalar, earlier: Scalar, later: Scalar) -> Scalar:
    """Return the change over the sum of two intensities, or zero where there is no light."""
    both = earlier + later
    return quick_quotient(change, both if both > 0 else type(both)(np.inf))


@helper
def ptd_term(change: Scalar, power: Scalar) -> Scalar:
    """Return the change raised to a power that need not be whole."""
    return np.exp(power * np.log(change))


@helper
def mhi_term(change: Scalar, threshold: Scalar, weight: Scalar) -> Scalar:
    """Return `weight` if the change counts as motion, and zero otherwise."""
    return weight if change > threshold else type(weight)(0)


@helper
def mhi_scale(steps: Scalar) -> Scalar:
    """Return the factor that gives 255 to a pixel which moves in each of `steps` steps."""
    return 2 * 255 / (steps * (steps + 1))


@helper
def gd_term(below: Scalar, above: Scalar, rank: Scalar, count: Scalar) -> Scalar:
    """Return the gap above the `rank` least of `count` values, once for each pair that spans it."""
    return rank * (count - rank) * (above - below)


@helper
def standard_deviation(first: Scalar, second: Scalar) -> Scalar:
    """Return it from two moments. A variance that rounding has made negative counts as zero."""
    return np.sqrt(greater(type(second)(0), second - first * first))


@helper
def signal_to_noise(mean: Scalar, std: Scalar) -> Scalar:
    return ratio(mean, std)


@helper
def contrast(mean: Scalar, std: Scalar) -> Scalar:
    return ratio(std, mean)


@helper
def skewness(first: Scalar, second: Scalar, third: Scalar) -> Scalar:
    """Return it from three moments, or NaN without variance."""
    variance = second - first * first
    central = third - first * (second + variance + variance)
    return ratio(central, variance * np.sqrt(variance))


@helper
def kurtosis(first: Scalar, second: Scalar, third: Scalar, fourth: Scalar) -> Scalar:
    """Return it from four moments, or NaN without variance. It is not the excess."""
    variance = second - first * first
    central = fourth - first * (np.float32(4) * third - np.float32(3) * first * (second + variance))
    return ratio(central, variance * variance)
