"""What each descriptor is, in the words of the reports."""

from typing import Literal, TypeAlias

Variance: TypeAlias = Literal["step", "lags", "time", "space"]
"""That of the steps from frame to frame, of those over three frames, over time, or in a frame."""
VARIANCES: tuple[Variance, ...] = "step", "lags", "time", "space"
VARIANCE_OF: dict[str, Variance] = {
    **dict.fromkeys(("avd", "fujii", "inertia", "ptd", "mhi"), "step"),
    **dict.fromkeys(("gd", "std", "contrast", "snr", "range", "skewness", "kurtosis"), "time"),
    "wgd": "lags",
    "lasca": "space",
}
"""What each descriptor measures. Its share of noise is that of this variance."""

UNITS = {
    **dict.fromkeys(("gd", "avd", "wgd", "std", "range", "mean"), "grey levels"),
    **dict.fromkeys(("contrast", "fujii", "skewness", "kurtosis", "lasca", "snr"), "no unit"),
    "decorrelation": "per frame",
    "inertia": "grey levels²",
    "ptd": "grey levels to the power",
    "mhi": "of 255",
    "rvd": "grey levels per frame",
}

MEANINGS = {
    "decorrelation": "Decorrelation: the share of the pattern's correlation that is lost in a "
    "frame, from 0 (still) to 1. It is free of the camera's noise and of the level of light.",
    "gd": "Generalised differences: the sum of |x[k] − x[l]| over all pairs of frames, in grey "
    "levels.",
    "contrast": "Temporal contrast: the standard deviation over the original's mean.",
    "fujii": "Fujii's index: Σ|x[k+1] − x[k]| over the sum of the two original frames.",
    "avd": "The mean of |x[k+1] − x[k]|, in grey levels.",
    "wgd": "Weighted generalised differences: Σ pₗ·|x[k] − x[k+l]| over frames k and lags l, in "
    "grey levels.",
    "inertia": "The inertia moment: the mean of (x[k+1] − x[k])², in squared grey levels.",
    "ptd": "Power differences: the mean of |x[k+1] − x[k]| to the power ptd_power.",
    "mhi": "Motion history: the share of steps above mhi_threshold, with later ones counting more, "
    "out of 255.",
    "rvd": "The mean of x[k+1] − x[k], in grey levels: the drift in a frame.",
    "skewness": "The third central moment over time, over the cubed standard deviation.",
    "kurtosis": "The fourth central moment over time, over the squared variance; 3 for a Gaussian.",
    "std": "The standard deviation over time, in grey levels.",
    "range": "The greatest value less the least, in grey levels.",
    "lasca": "Spatial contrast: in a window of one frame, the standard deviation over the "
    "original's mean.",
    "mean": "The mean over time, with the frame means put back, in grey levels.",
    "snr": "The mean over the standard deviation, with the frame means put back.",
}
"""In the order of the page: what shows activity best comes first."""
