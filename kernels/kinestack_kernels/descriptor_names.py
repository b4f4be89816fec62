"""The activity descriptors, in the order of the kernels' outputs. This imports no library."""

MAPS = ("mean", "std", "snr", "contrast", "range", "avd", "fujii", "gd", "wgd", "lasca")
EXTRA_MAPS = ("inertia", "rvd", "ptd", "mhi", "skewness", "kurtosis")
