"""Stiffness and area weight of objects of unknown geometry, learned from their spectra."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kinestack.choices import DeviceName, Regression
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress
from kinestack.io.time_axis import Fps
from kinestack.results import Result
from kinestack.verbs import checking
from kinestack.vibration import recordings
from kinestack.vibration.cells import Region
from kinestack.vibration.fabric.verbs import COMPONENTS, METHOD
from kinestack.vibration.signal_files import Recording

FREQUENCIES = np.linspace(0, 15, 150)
"""Where the features sample the spectrum, in Hz."""
_SMOOTHING = 15 / (2 * 149)
_FEWEST_SPECIMENS = 4
_MOST_COMPONENTS = 8


def spectrum_features(
    recording: Recording,
    fps: Fps = None,
    *,
    region: Region = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[np.float64]:
    """Describe a clip by its amplitude spectrum from 0 to 15 Hz, for `fit_fabric`.

    The power is smoothed by a Gaussian of σ = 15/(2·149) Hz, and its square root is sampled. The
    clip needs 30 frames a second and must last a second; ten seconds are better.

    Parameters
    ----------
    recording
        A (T, H, W) stack, a `Vibration`, or a motion signal of shape (T,) or (T, channels); or the
        file of a stack or a signal.
    fps : float or "file", optional
        The capture rate, as in `analyze`.
    region : (slice, slice), optional
        The rows and columns to analyse.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    features : (150,) float64
        Evenly spaced samples from 0 to 15 Hz, which sum to one.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> signal = np.sin(2 * np.pi * 5 * np.arange(600) / 60).astype(np.float32)
    >>> features = ks.vibration.spectrum_features(signal, fps=60)
    >>> features.shape, round(float(np.linspace(0, 15, 150)[features.argmax()]), 1)
    ((150,), 5.0)

    References
    ----------
    - A. Davis, K. L. Bouman, J. G. Chen, M. Rubinstein, F. Durand and W. T. Freeman, "Visual
      vibrometry: estimating material properties from small motion in video", IEEE Conference on
      Computer Vision and Pattern Recognition, 2015.
    """
    measured = recordings.measure(recording, fps, region, device, memory, progress)
    spectrum = measured.spectrum
    if measured.fps / 2 < 0.995 * FREQUENCIES[-1]:
        raise InputError(
            f"the features reach 15 Hz, above the Nyquist limit of {measured.fps / 2:g} Hz; "
            "record at 30 frames a second or more, or correct fps= (--fps)"
        )
    if spectrum.resolution > 1:
        raise InputError("too few frames: the features need a second at least, and best ten")
    step = min(spectrum.frequencies[1], _SMOOTHING / 2)
    offsets = np.arange(-int(4 * _SMOOTHING / step), int(4 * _SMOOTHING / step) + 1) * step
    around = np.interp(np.abs(FREQUENCIES[:, None] + offsets), spectrum.frequencies, spectrum.power)
    # In power, the first mode would leave the others no say.
    samples = np.sqrt(around @ np.exp(-0.5 * (offsets / _SMOOTHING) ** 2))
    if np.quantile(samples, 0.99) < 1.3 * np.median(samples):
        raise InputError("no motion stands above the noise up to 15 Hz; shake the specimen harder")
    return np.asarray(samples / samples.sum())


@dataclass(frozen=True, eq=False, repr=False)
class FabricModel(Result, kind="vibration.FabricModel"):
    """A linear map from `spectrum_features` to the logarithm of a property, and its validation.

    Attributes
    ----------
    sensitivity : (150,) float64
        The change in the property's natural logarithm for a unit of each feature.
    intercept : float
        The constant term of that logarithm.
    components : int
        The number of components in the regression.
    true : (clips,) float64
        The measurements that the model was trained on.
    predicted : (clips,) float64
        The prediction for each clip by a model that never saw its specimen, in the same unit.
    specimens : tuple of str
        The specimen of each clip.
    features : (clips, 150) float64
        The features of each clip.
    correlation : float
        Pearson's R between the logarithms of `true` and `predicted`.
    """

    sensitivity: NDArray[np.float64]
    intercept: float
    components: int
    true: NDArray[np.float64]
    predicted: NDArray[np.float64]
    specimens: tuple[str, ...]
    features: NDArray[np.float64]
    correlation: float

    def __repr__(self) -> str:
        return (
            f"FabricModel({self.parameters['name']} by {self.parameters['method']} with "
            f"{self.components} components, R = {self.correlation:.2f})"
        )

    @property
    def typical_factor(self) -> float:
        """By what factor a prediction for an unseen specimen is off, as a root mean square."""
        return float(np.exp(np.sqrt(np.mean(np.log(self.predicted / self.true) ** 2))))

    def sensitive_frequencies(self, count: int = 3) -> list[float]:
        """Return the frequencies that sway a prediction most.

        Parameters
        ----------
        count
            How many to return.

        Returns
        -------
        frequencies : list of float
            In Hz, at least 1 Hz apart, with the most influential first.
        """
        chosen: list[float] = []
        for frequency in FREQUENCIES[np.argsort(-np.abs(self.sensitivity))].tolist():
            if all(abs(frequency - other) >= 1 for other in (0, *chosen)):
                chosen.append(frequency)
        return chosen[:count]

    def is_familiar(self, features: ArrayLike) -> Any:
        """Return whether a clip's spectrum resembles one that the model was trained on.

        Parameters
        ----------
        features : (150,) or (clips, 150)
            From `spectrum_features`.

        Returns
        -------
        familiar : bool or (clips,) bool
            True if its best correlation with a training clip is about as high as those between
            the training specimens.
        """
        specimens = np.array(self.specimens)
        known, new = (_standard(clips) for clips in (self.features, _checked(features)))
        usual = np.where(specimens[:, None] == specimens, -1, known @ known.T).max(axis=1).min()
        return (new @ known.T).max(axis=-1) >= 0.7 * usual

    def predict(self, features: ArrayLike) -> Any:
        """Predict the property of one or more clips.

        Parameters
        ----------
        features : (150,) or (clips, 150)
            From `spectrum_features`.

        Returns
        -------
        values : float or (clips,) float64
            In the unit of the measurements.
        """
        return np.exp(_checked(features) @ self.sensitivity + self.intercept)


@dataclass(frozen=True, eq=False, repr=False)
class FabricPrediction(Result, kind="vibration.FabricPrediction"):
    """What a model says of some clips.

    Attributes
    ----------
    clips : tuple of str
    features : (clips, 150) float64
    values : (clips,) float64
        In the units of the model's measurements.
    """

    clips: tuple[str, ...]
    features: NDArray[np.float64]
    values: NDArray[np.float64]


@checking(METHOD, COMPONENTS)
def fit_fabric(
    features: ArrayLike,
    values: ArrayLike,
    specimens: Sequence[object],
    *,
    method: Regression = METHOD.default,
    components: int | None = None,
    name: str = "property",
) -> FabricModel:
    """Learn a measured property, such as stiffness, from the spectra of clips.

    The logarithm of the property is regressed on the features. The model is validated by leaving
    out each specimen in turn.

    Parameters
    ----------
    features : (clips, 150)
        From `spectrum_features`.
    values : (clips,)
        Positive measurements in any one unit.
    specimens : (clips,)
        The name of the specimen in each clip. At least four specimens are needed.
    method : "pls" or "pcr"
        Partial least squares, or principal-component regression.
    components
        The number of components. By default it is the number that predicts best, chosen anew
        without each specimen that is left out.
    name
        What reports call the property.

    Returns
    -------
    model : FabricModel
        The regression on all clips, with the predictions of the validation.

    Examples
    --------
    Here a broad peak moves up with the square root of the stiffness.

    >>> import numpy as np, kinestack as ks
    >>> stiffness, hertz = np.geomspace(4, 16, 6), np.linspace(0, 15, 150)
    >>> features = np.float32(np.exp(-((hertz - 2 * stiffness[:, None] ** 0.5) ** 2) / 8) / 50)
    >>> model = ks.vibration.fit_fabric(features, stiffness, range(6), components=2)
    >>> model.correlation > 0.95, model.predict(features).shape
    (True, (6,))

    References
    ----------
    - A. Davis, K. L. Bouman, J. G. Chen, M. Rubinstein, F. Durand and W. T. Freeman, "Visual
      vibrometry: estimating material properties from small motion in video", IEEE Conference on
      Computer Vision and Pattern Recognition, 2015.
    """
    x, true = _checked(features), np.asarray(values, float)
    groups = np.array([str(specimen) for specimen in specimens])
    if x.ndim != 2 or not true.shape == groups.shape == x.shape[:1]:
        raise InputError("give one row of features, one value and one specimen for each clip")
    check_measurements(true, groups, name)
    most = min(len(FREQUENCIES), len(x) - max(np.unique(groups, return_counts=True)[1]) - 1)
    if components is not None and components > most:
        raise InputError(f"components is {components!r}; these clips allow 1 to {most}")

    def trained(rows: NDArray[np.bool_]) -> tuple[NDArray[np.float64], int]:
        count = components or _best_count(x[rows], y[rows], groups[rows], method)
        return _fits(x[rows], y[rows], method, count)[-1], int(count)

    y, predicted = np.log(true), np.empty(len(x))
    for specimen in set(groups):
        line, _ = trained(groups != specimen)
        predicted[groups == specimen] = x[groups == specimen] @ line[1:] + line[0]
    line, count = trained(np.ones(len(x), bool))
    correlation = float(np.corrcoef(y, predicted)[0, 1])
    validation = true, np.exp(predicted), tuple(groups.tolist()), x, correlation
    parameters = {"name": name, "method": method, "components": components and count}
    return FabricModel(line[1:], float(line[0]), count, *validation, parameters=parameters)


def check_measurements(true: NDArray[Any], groups: Iterable[str], name: str) -> None:
    if not (np.isfinite(true) & (true > 0)).all() or np.ptp(true) == 0:
        raise InputError(f"the values of {name} must be positive and not all equal; check them")
    if len(set(groups)) < _FEWEST_SPECIMENS:
        raise InputError(
            f"too few specimens: {len(set(groups))}, where leaving one out needs "
            f"{_FEWEST_SPECIMENS}; measure more"
        )


def _checked(features: ArrayLike) -> NDArray[np.float64]:
    x = np.asarray(features, float)
    if x.shape[-1:] != FREQUENCIES.shape or not np.isfinite(x).all():
        raise InputError(f"the features have shape {x.shape}; give what spectrum_features returns")
    return x


def _standard(features: NDArray[Any]) -> NDArray[np.float64]:
    centred = features - features.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.linalg.norm(centred, axis=-1, keepdims=True).clip(min=1e-9))


def _best_count(x: NDArray[Any], y: NDArray[Any], groups: NDArray[Any], method: str) -> int:
    """The number of components that best predicts specimens left out, in up to five folds."""
    folds = np.unique(groups, return_inverse=True)[1] % 5
    most = min(_MOST_COMPONENTS, len(x) - np.bincount(folds).max() - 1)
    errors = np.zeros(most)
    for left in (folds == fold for fold in np.unique(folds)):
        lines = _fits(x[~left], y[~left], method, most)
        errors += ((lines[:, 1:] @ x[left].T + lines[:, :1] - y[left]) ** 2).sum(axis=1)
    return int(errors.argmin()) + 1


def _fits(x: NDArray[Any], y: NDArray[Any], method: str, count: int) -> NDArray[np.float64]:
    """For 1 to `count` components, the intercept and then the coefficients."""
    from sklearn.cross_decomposition import PLSRegression
    from sklearn.decomposition import PCA

    centred = x - x.mean(axis=0)
    rank = min(count, np.linalg.matrix_rank(centred, rtol=1e-8)) if np.ptp(y) else 0
    steps = np.zeros((count, x.shape[1]))
    if rank:
        if method == "pcr":
            directions = PCA(rank, svd_solver="full").fit(x).components_
        else:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "y residual is constant")
                directions = PLSRegression(rank, scale=False).fit(x, y).x_rotations_.T
        # The scores are orthogonal, so each one's coefficient does not depend on the others.
        scores = directions @ centred.T
        gains = scores @ (y - y.mean()) / (scores**2).sum(axis=1).clip(min=1e-300)
        steps[:rank] = gains[:, None] * directions
    slopes = steps.cumsum(axis=0)
    return np.column_stack([y.mean() - slopes @ x.mean(axis=0), slopes])
