"""The distributions that regions are judged by: Wishart speckle, and gamma-like texture.

A law turns a pixel into features, such that a region is known by their sums, and a pixel's cost in
a region is linear in them.
"""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array, Device
from kinestack.sar.scene import intensities
from kinestack.simulate import radar
from kinestack_kernels import regions

_FALSE_TARGETS = 1e-9
"""The chance that a pixel of speckle is taken for a point target."""
_COHERENCE = 1 - 1e-5
"""Scales the off-diagonal elements, so that two equal channels leave a matrix invertible."""


@dataclass(frozen=True)
class Law(ABC):
    """The fields are those of `Speckle` and `Scene`."""

    layers: int
    floor: float
    correlation: float = 1.0
    redundancy: float = 1.0

    @property
    @abstractmethod
    def freedom(self) -> float:
        """The degrees of freedom of `evidence`."""

    @abstractmethod
    def features(self, xp: Any, values: Array) -> Array:
        """(h, w, K) float32, of what `Scene.read` gives."""

    @abstractmethod
    def weights(self, device: Device, sums: Array) -> Array:
        """(regions, 1 + K) float32: a pixel's negative log likelihood is these · (1, features)."""

    @abstractmethod
    def evidence(self, xp: Any, one: Array, other: Array) -> Array:
        """That two regions differ: χ² distributed if they do not, and were fixed beforehand."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, side: int, adjacent: float) -> NDArray[np.float32]:
        """The values of a flat scene whose adjacent pixels are correlated by so much."""

    def targets(self, xp: Any, features: Array, labels: Array, sums: Array) -> Array:
        """Which pixels are too bright for their region. Clutter has none: it is spiky by nature."""
        return xp.zeros(labels.shape, bool)

    def samples(self, xp: Any, count: Array) -> Array:
        """How many independent pixels a compact region is worth. One pixel is always worth one."""
        if self.correlation == 1:
            return count
        return count / xp.square(1 + (self.correlation**0.5 - 1) * (1 - 1 / xp.sqrt(count)))


@dataclass(frozen=True, kw_only=True)
class Wishart(Law):
    """Fully developed speckle. With one channel, the intensity is gamma distributed.

    A region of N pixels costs L·N·ln det(mean matrix), summed over layers.
    """

    looks: float
    channels: int = 1

    @property
    def freedom(self) -> float:
        return self.layers * self.channels**2 / self.redundancy

    def features(self, xp: Any, values: Array) -> Array:
        return values.reshape(*values.shape[:2], -1)

    def means(self, xp: Any, sums: Array) -> Array:
        """(p, p, regions, layers): each region's mean matrix, which is real for one channel."""
        p = self.channels
        means = _means(xp, sums).reshape(-1, self.layers, p, p).transpose(2, 3, 0, 1)
        if p == 1:
            return means
        turned = means.transpose(1, 0, 2, 3)
        return xp.ascontiguousarray((means + turned) * 0.5 + (means - turned) * 0.5j)

    def inverses(self, xp: Any, sums: Array) -> tuple[Array, Array]:
        """Each region's Σ ln det, and (regions, K) factors that give tr(mean⁻¹·Z) of features."""
        matrices = self._conditioned(xp, self.means(xp, sums), sums[:, 0] * self.looks)
        logarithm = 0
        for k in range(self.channels):  # Gauss and Jordan's elimination, in place.
            pivot = xp.maximum(matrices[k, k].real, self.floor)
            logarithm = logarithm + xp.log(pivot)
            column, row = matrices[:, k].copy(), matrices[k] / pivot
            matrices -= column[:, None] * row
            matrices[k], matrices[:, k] = row, -column / pivot
            matrices[k, k] = 1 / pivot
        factors = matrices.real + matrices.imag
        return _over_layers(logarithm), factors.transpose(2, 3, 0, 1).reshape(len(sums), -1)

    def ratios(self, xp: Any, values: Array, labels: Array, factors: Array) -> Array:
        """(h, w, layers): tr(mean⁻¹·Z)/p, with `factors` from `inverses`; NaN at the label −1."""
        factors = xp.concatenate([factors, factors[:1] * np.nan]) / self.channels
        terms = factors.astype(np.float32).take(labels, axis=0)
        terms *= values.reshape(terms.shape)
        if self.channels == 1:
            return terms
        return terms.reshape(*labels.shape, self.layers, -1).sum(axis=3)

    def targets(self, xp: Any, features: Array, labels: Array, sums: Array) -> Array:
        from scipy import special

        def limit(order: float) -> float:
            return float(special.gammainccinv(order, _FALSE_TARGETS) / order)

        ratios = self.ratios(xp, features, labels, self.inverses(xp, sums)[1])
        order = self.looks * self.channels
        if self.layers == 1:
            return ratios[..., 0] > limit(order)
        throughout = ratios.mean(axis=2) > limit(order * self.layers / self.redundancy)
        return throughout | (ratios > limit(order)).any(axis=2)

    def weights(self, device: Device, sums: Array) -> Array:
        xp, strength = device.xp, self.looks / self.correlation / self.redundancy
        if self.channels == 1:  # Each sweep comes here, and a small scene would wait for Python.
            weights, numbers = xp.empty(sums.shape, np.float32), np.array([self.floor, strength])
            device.launch(regions.gamma_weights, 1, len(sums), sums, *numbers, weights)
            return weights
        logarithm, factors = self.inverses(xp, sums)
        weights = xp.concatenate([logarithm[:, None], factors], axis=1) * strength
        return xp.ascontiguousarray(weights, np.float32)

    def evidence(self, xp: Any, one: Array, other: Array) -> Array:
        """−2ρ·ln Q of Conradsen et al. (2003); for one channel, ρ is Bartlett's correction."""
        n, m = (self.samples(xp, sums[:, 0]) * self.looks for sums in (one, other))
        fewer = xp.minimum(n, m)
        a, b = (self._conditioned(xp, self.means(xp, sums), fewer) for sums in (one, other))
        pooled = a + (b - a) * (m / (n + m))[:, None]
        both = self._log_det(xp, pooled)
        gain = n * (both - self._log_det(xp, a)) + m * (both - self._log_det(xp, b))
        p = 1 if self.channels == 1 else xp.where(self._is_full(fewer), self.channels, 1)
        rho = 1 - (2 * p * p - 1) / (6 * p) * (1 / n + 1 / m - 1 / (n + m))
        return xp.maximum(rho, 0.5) * gain * (2 / self.redundancy)

    def draw(self, rng: np.random.Generator, side: int, adjacent: float) -> NDArray[np.float32]:
        shape, p = (self.layers, side, side), self.channels
        if p == 1:
            values = radar.speckle(rng, shape, self.looks, adjacent)[..., None, None]
        else:
            vectors = radar.field(rng, (int(self.looks), p, *shape), adjacent)
            products = np.einsum("li...,lj...->...ij", vectors, vectors.conj())
            values = (products.real + products.imag) / np.float32(self.looks)
        return np.ascontiguousarray(np.moveaxis(values, 0, 2))

    def _is_full(self, looks: Array) -> Array:
        """Whether so many looks estimate a whole matrix. If not, only its diagonal is used."""
        return looks >= self.channels + 1

    def _conditioned(self, xp: Any, matrices: Array, looks: Array) -> Array:
        if self.channels == 1:
            return matrices
        kept = self._is_full(looks)[:, None] * _COHERENCE
        return matrices * (kept + xp.eye(self.channels)[:, :, None, None] * (1 - kept))

    def _log_det(self, xp: Any, matrices: Array) -> Array:
        logarithm = 0
        while True:
            pivot = xp.maximum(matrices[0, 0].real, self.floor)
            logarithm = logarithm + xp.log(pivot)
            if len(matrices) == 1:
                return _over_layers(logarithm)
            matrices = matrices[1:, 1:] - matrices[1:, :1] * (matrices[:1, 1:] / pivot)


@dataclass(frozen=True, kw_only=True)
class Texture(Law):
    """Clutter, known in each layer by its mean and by one of the `TEXTURES`.

    Pixels are weighed by the gamma distribution that has the region's mean and measure. Regions are
    compared by both: joining two means would make a texture that neither area has.
    """

    measure: str

    @property
    def freedom(self) -> float:
        return 2 * self.layers / self.redundancy

    def features(self, xp: Any, values: Array) -> Array:
        """I, ln I and I·ln I, each for all layers."""
        powers = intensities(xp, values)
        logarithms = xp.log(xp.maximum(powers, np.float32(self.floor)))
        return xp.concatenate([powers, logarithms, powers * logarithms], axis=2)

    def moments(self, xp: Any, sums: Array) -> tuple[Array, Array]:
        """(regions, layers) means and measures."""
        means = _means(xp, sums).reshape(len(sums), -1, self.layers)
        mean = xp.maximum(means[:, 0], self.floor)
        less = means[:, 1] if self.measure == "log" else xp.log(mean)
        return mean, xp.maximum(means[:, 2] / mean - less, 0)

    def weights(self, device: Device, sums: Array) -> Array:
        xp = device.xp
        mean, measure = self._steadied(xp, sums)
        order, norm = self._gamma(xp, measure)
        constant = _over_layers(norm + order * (xp.log(mean) - 1))[:, None]
        parts = constant, order / mean, 1 - order, xp.zeros_like(order)
        weights = xp.concatenate(parts, axis=1) / (self.correlation * self.redundancy)
        return xp.ascontiguousarray(weights, np.float32)

    def evidence(self, xp: Any, one: Array, other: Array) -> Array:
        n, m = (self.samples(xp, sums[:, :1]) for sums in (one, other))

        def gain(a: Array, b: Array) -> Array:
            pooled = (n * a + m * b) / (n + m)
            return 2 * (n * xp.log(pooled / a) + m * xp.log(pooled / b))

        (mean_a, a), (mean_b, b) = (self._steadied(xp, sums) for sums in (one, other))
        spread = 1 / self._gamma(xp, (n * a + m * b) / (n + m))[0]
        # A K distribution's squared contrast is at most this. The logarithm of either measure has
        # a variance from 2/N for pure speckle to about 4/N for spiky clutter.
        of_means = gain(mean_a, mean_b) / (spread + spread * spread / 4)
        of_measures = gain(a, b) / (2 + xp.minimum(spread, 2))
        return _over_layers(of_means + of_measures) / self.redundancy

    def draw(self, rng: np.random.Generator, side: int, adjacent: float) -> NDArray[np.float32]:
        shape = self.layers, side, side
        clutter = radar.speckle(rng, shape, 2, adjacent) * radar.speckle(rng, shape, 3, adjacent)
        return np.ascontiguousarray(np.moveaxis(clutter, 0, 2))[..., None, None]

    def _steadied(self, xp: Any, sums: Array) -> tuple[Array, Array]:
        """A few pixels can be alike by chance, so their measure is drawn towards one look's."""
        mean, measure = self.moments(xp, sums)
        prior = 1.0 if self.measure == "log" else 1 - np.euler_gamma
        return mean, measure + prior / xp.maximum(sums[:, :1], 1)

    def _gamma(self, xp: Any, measure: Array) -> tuple[Array, Array]:
        """The order k of the gamma distribution with this measure, and ln Γ(k) − k·ln k + k."""
        measures, *columns = _gamma_table(xp, self.measure)
        order, norm = (xp.interp(xp.log(measure), measures, column) for column in columns)
        return xp.exp(order), norm


def _means(xp: Any, sums: Array) -> Array:
    """(regions, K): each feature's mean, which is zero in an empty region."""
    return sums[:, 1:] / xp.maximum(sums[:, :1], 1.0)


def _over_layers(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)


def _gamma_table(xp: Any, measure: str) -> Array:
    return xp.asarray(_host_table(measure))


@functools.cache
def _host_table(measure: str) -> NDArray[np.float64]:
    from scipy import special

    k = np.geomspace(1e4, 1e-2, 1024)
    measures = 1 / k if measure == "log" else special.digamma(k + 1) - np.log(k)
    return np.array([np.log(measures), np.log(k), special.gammaln(k) - k * np.log(k) + k])
