"""The words that options take, as types. The checks at run time take their lists from here too."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

DeviceName: TypeAlias = (
    Literal["auto", "cpu", "cuda"]
    | Literal["cuda:0", "cuda:1", "cuda:2", "cuda:3", "cuda:4", "cuda:5", "cuda:6", "cuda:7"]
)
"""At run time, ``"cuda:n"`` may have any number."""

Descriptor: TypeAlias = (
    Literal["decorrelation", "all"]
    | Literal["mean", "std", "snr", "contrast", "range", "avd", "fujii", "gd", "wgd", "lasca"]
    | Literal["inertia", "rvd", "ptd", "mhi", "skewness", "kurtosis"]
)
Descriptors: TypeAlias = Descriptor | Iterable[Descriptor]
FieldModel: TypeAlias = Literal["exponential", "gaussian"]
Edges: TypeAlias = Literal["shrink", "reflect", "nan"]
Correlation: TypeAlias = Literal["cosine", "pearson"]

SoundMethod: TypeAlias = Literal["phase", "intensity"]
Regression: TypeAlias = Literal["pls", "pcr"]
MagnifyMethod: TypeAlias = Literal["phase", "riesz", "eulerian", "large-motion"]
Amplified: TypeAlias = Literal["motion", "colour", "color"]
MotionModel: TypeAlias = Literal["translation", "affine"]

FlowMethod: TypeAlias = Literal["normal", "lucas-kanade", "horn-schunck", "dis", "brox"]
ConfidenceMeasure: TypeAlias = Literal["none", "eigenvalue", "residual"]
TextureClassifier: TypeAlias = Literal["auto", "discriminant", "logistic", "svm", "nearest"]
LeftOut: TypeAlias = Literal["group", "block"]

RadarScale: TypeAlias = Literal[
    "intensity", "amplitude", "db", "complex", "scattering", "covariance"
]
Preset: TypeAlias = Literal["fast", "default", "sensitive"]
TextureMeasure: TypeAlias = Literal["blacknell-tough", "log"]
RegionStatistic: TypeAlias = Literal["mean", TextureMeasure, "order", "contrast"]

TuckerMethod: TypeAlias = Literal["hosvd", "hooi", "dct"]
VolumeClassifier: TypeAlias = Literal["auto", "subspace", "svm", "nearest", "mutual"]
Score: TypeAlias = Literal["accuracy", "balanced"]
Intensity: TypeAlias = Literal["auto", "standard", "keep"]
Orientation: TypeAlias = Literal["auto", "keep"]
PyramidKernel: TypeAlias = Literal["121", "1331"]
OutlineMethod: TypeAlias = Literal["pyramid", "dct"]
