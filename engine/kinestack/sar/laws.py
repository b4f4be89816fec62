"""The distributions that regions are judged by: Wishart speckle, and gamma-like texture.

A law turns a pixel into features, such that a region is known by their sums, and a pixel's cost in
a region is linear in them. Where layers have different footprints, the last features say which
layers a pixel has, so that their sums count each layer's pixels.
"""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array, Device
from kinestack.sar.scene import intensities, layers_present
from kinestack.simulate import radar
from kinestack_kernels import regions

BLURRED = 4.0
"""From this summed correlation on, a resolution cell spans several pixels each way."""
_CERTAIN = 1e30
_COHERENCE = 1 - 1e-5
"""Scales the off-diagonal elements, so that two equal channels leave a matrix invertible."""


@dataclass(frozen=True)
class Law(ABC):
    """The fields are those of `Speckle` and `Scene`."""

    layers: int
    floor: float
    correlation: float = 1.0
    redundancy: float = 1.0
    gaps: bool = False

    @property
    @abstractmethod
    def freedom(self) -> float:
        """The degrees of freedom of `evidence`."""

    @property
    def stiffness(self) -> float:
        """The factor on the cost of a boundary's length."""
        return 1.0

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

    def counts(self, sums: Array) -> Array:
        """Return the regions' pixels as (regions, layers), or as one column without gaps."""
        return sums[:, -self.layers :] if self.gaps else sums[:, :1]

    def averages(self, xp: Any, sums: Array, shape: tuple[int, int]) -> Array:
        """Return the means of the first features as (regions, a, layers, b), with (a, b) given.

        They are zero in a layer that a region has no pixel of.
        """
        totals = sums[:, 1 : 1 + shape[0] * self.layers * shape[1]]
        totals = totals.reshape(len(sums), shape[0], self.layers, shape[1])
        return totals / xp.maximum(self.counts(sums), 1.0)[:, None, :, None]

    def where_seen(self, values: NDArray[Any], sums: NDArray[Any]) -> NDArray[Any]:
        """Return (regions, layers, …) host values with NaN in the layers that a region lacks."""
        is_seen = self.counts(sums) > 0
        return np.where(is_seen.reshape(is_seen.shape + (1,) * (values.ndim - 2)), values, np.nan)

    def samples(self, xp: Any, count: Array) -> Array:
        """How many independent pixels a compact region is worth. One pixel is always worth one."""
        if self.correlation == 1:
            return count
        return count / xp.square(1 + (self.correlation**0.5 - 1) * (1 - 1 / xp.sqrt(count)))

    def _worth(self, xp: Any, sums: Array) -> Array:
        """Return the `samples` of the `counts`, which stay positive in a layer without pixels."""
        return self.samples(xp, xp.maximum(self.counts(sums), 1.0))

    def _assembled(self, xp: Any, constants: Array, factors: list[Array], scale: float) -> Array:
        """Return `weights` from each layer's constant, and the factors of the features."""
        if self.gaps:
            parts = [xp.zeros_like(constants[:, :1]), *factors, constants]
        else:
            parts = [_over_layers(constants)[:, None], *factors]
        return xp.ascontiguousarray(xp.concatenate(parts, axis=1) * scale, np.float32)

    def _combined(self, xp: Any, evidence: Array, one: Array, other: Array) -> Array:
        """Add up the evidence of the layers that both regions have.

        The sum is then made as rare under `freedom` as it is under its own, by the cube root of
        Wilson and Hilferty. Regions that share no layer cannot be shown to be alike.
        """
        if not self.gaps:
            return _over_layers(evidence) / self.redundancy
        is_shared = xp.minimum(self.counts(one), self.counts(other)) > 0
        shared = is_shared.sum(axis=1)
        mean = xp.maximum(evidence * is_shared, 0).sum(axis=1) / xp.maximum(shared, 1)
        each = self.freedom * self.redundancy / self.layers
        own, full = 2 / 9 / (each * xp.maximum(shared / self.redundancy, 1)), 2 / 9 / self.freedom
        root = ((mean / each) ** (1 / 3) - 1 + own) * xp.sqrt(full / own) + 1 - full
        return xp.where(shared > 0, self.freedom * xp.maximum(root, 0) ** 3, _CERTAIN)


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

    @property
    def stiffness(self) -> float:
        """A blurred image resolves no fine bends, so those of a boundary follow the speckle."""
        return min(max(self.correlation / BLURRED, 1.0), 2.0)

    def features(self, xp: Any, values: Array) -> Array:
        flat = values.reshape(*values.shape[:2], -1)
        return xp.concatenate([flat, layers_present(values)], axis=2) if self.gaps else flat

    def values(self, features: Array) -> Array:
        """Return what `features` was given."""
        p = self.channels
        return features[..., : self.layers * p * p].reshape(*features.shape[:2], -1, p, p)

    def powers(self, xp: Any, sums: Array) -> Array:
        """Return (regions, layers·p) mean intensities."""
        means = self.averages(xp, sums, (1, self.channels**2))
        return means[..., :: self.channels + 1].reshape(len(sums), self.layers * self.channels)

    def means(self, xp: Any, sums: Array) -> Array:
        """(p, p, regions, layers): each region's mean matrix, which is real for one channel."""
        p = self.channels
        means = self.averages(xp, sums, (1, p * p))
        means = means.reshape(-1, self.layers, p, p).transpose(2, 3, 0, 1)
        if p == 1:
            return means
        turned = means.transpose(1, 0, 2, 3)
        return xp.ascontiguousarray((means + turned) * 0.5 + (means - turned) * 0.5j)

    def inverses(self, xp: Any, sums: Array) -> tuple[Array, Array]:
        """Return (regions, layers) ln det, and factors that give tr(mean⁻¹·Z) of the values."""
        matrices = self.conditioned(xp, sums)
        logarithm = 0
        for k in range(self.channels):  # Gauss and Jordan's elimination, in place.
            pivot = xp.maximum(matrices[k, k].real, self.floor)
            logarithm = logarithm + xp.log(pivot)
            column, row = matrices[:, k].copy(), matrices[k] / pivot
            matrices -= column[:, None] * row
            matrices[k], matrices[:, k] = row, -column / pivot
            matrices[k, k] = 1 / pivot
        factors = matrices.real + matrices.imag
        return logarithm, factors.transpose(2, 3, 0, 1).reshape(len(sums), -1)

    def ratios(self, xp: Any, values: Array, labels: Array, factors: Array) -> Array:
        """(h, w, layers): tr(mean⁻¹·Z)/p, with `factors` from `inverses`; NaN where missing."""
        factors = xp.concatenate([factors, factors[:1] * np.nan]) / self.channels
        terms = factors.astype(np.float32).take(labels, axis=0)
        terms *= values.reshape(terms.shape)
        if self.channels > 1:
            terms = terms.reshape(*labels.shape, self.layers, -1).sum(axis=3)
        return xp.where(layers_present(values), terms, np.float32("nan")) if self.gaps else terms

    def weights(self, device: Device, sums: Array) -> Array:
        # A boundary costs one for each pixel along it, but only each resolution cell along it is a
        # choice. That makes up for one root of the correlation, by which the data count less.
        xp, strength = device.xp, self.looks / self.correlation**0.5 / self.redundancy
        if self.channels == 1 and not self.gaps:
            # Each sweep comes here, and a small scene would wait for Python.
            weights, numbers = xp.empty(sums.shape, np.float32), np.array([self.floor, strength])
            device.launch(regions.gamma_weights, 1, len(sums), sums, *numbers, weights)
            return weights
        logarithm, factors = self.inverses(xp, sums)
        return self._assembled(xp, logarithm, [factors], strength)

    def evidence(self, xp: Any, one: Array, other: Array) -> Array:
        """−2ρ·ln Q of Conradsen et al. (2003); for one channel, ρ is Bartlett's correction."""
        n, m = (self._worth(xp, sums) * self.looks for sums in (one, other))
        fewer = xp.minimum(n, m)
        a, b = (self.conditioned(xp, sums, fewer) for sums in (one, other))
        both = self._log_det(xp, a + (b - a) * (m / (n + m)))
        gain = n * (both - self._log_det(xp, a)) + m * (both - self._log_det(xp, b))
        p = 1 if self.channels == 1 else xp.where(self._is_full(fewer), self.channels, 1)
        rho = 1 - (2 * p * p - 1) / (6 * p) * (1 / n + 1 / m - 1 / (n + m))
        return self._combined(xp, 2 * xp.maximum(rho, 0.5) * gain, one, other)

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

    def conditioned(self, xp: Any, sums: Array, looks: Array = None) -> Array:
        """Return the `means` made invertible, for so many looks or else for the regions' own."""
        matrices = self.means(xp, sums)
        if self.channels == 1:
            return matrices
        kept = (
            self._is_full(self.counts(sums) * self.looks if looks is None else looks) * _COHERENCE
        )
        return matrices * (kept + xp.eye(self.channels)[:, :, None, None] * (1 - kept))

    def _log_det(self, xp: Any, matrices: Array) -> Array:
        """Return ln det as (regions, layers), or summed as one column if there are no gaps."""
        logarithm = 0
        while True:
            pivot = xp.maximum(matrices[0, 0].real, self.floor)
            logarithm = logarithm + xp.log(pivot)
            if len(matrices) == 1:
                return logarithm if self.gaps else _over_layers(logarithm)[:, None]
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
        if not self.gaps:
            return xp.concatenate([powers, logarithms, powers * logarithms], axis=2)
        present = xp.repeat(layers_present(values), values.shape[-1], axis=2)
        return xp.concatenate([powers, logarithms * present, powers * logarithms, present], axis=2)

    def moments(self, xp: Any, sums: Array) -> tuple[Array, Array]:
        """(regions, layers) means and measures."""
        means = self.averages(xp, sums, (3, 1))[..., 0]
        mean = xp.maximum(means[:, 0], self.floor)
        less = means[:, 1] if self.measure == "log" else xp.log(mean)
        return mean, xp.maximum(means[:, 2] / mean - less, 0)

    def weights(self, device: Device, sums: Array) -> Array:
        xp = device.xp
        mean, measure = self._steadied(xp, sums)
        order, norm = self._gamma(xp, measure)
        constants = norm + order * (xp.log(mean) - 1)
        factors = [order / mean, 1 - order, xp.zeros_like(order)]
        return self._assembled(xp, constants, factors, 1 / (self.correlation * self.redundancy))

    def evidence(self, xp: Any, one: Array, other: Array) -> Array:
        n, m = (self._worth(xp, sums) for sums in (one, other))

        def gain(a: Array, b: Array) -> Array:
            pooled = (n * a + m * b) / (n + m)
            return 2 * (n * xp.log(pooled / a) + m * xp.log(pooled / b))

        (mean_a, a), (mean_b, b) = (self._steadied(xp, sums) for sums in (one, other))
        spread = 1 / self._gamma(xp, (n * a + m * b) / (n + m))[0]
        # A K distribution's squared contrast is at most this. The logarithm of either measure has
        # a variance from 2/N for pure speckle to about 4/N for spiky clutter.
        of_means = gain(mean_a, mean_b) / (spread + spread * spread / 4)
        of_measures = gain(a, b) / (2 + xp.minimum(spread, 2))
        return self._combined(xp, of_means + of_measures, one, other)

    def draw(self, rng: np.random.Generator, side: int, adjacent: float) -> NDArray[np.float32]:
        shape = self.layers, side, side
        clutter = radar.speckle(rng, shape, 2, adjacent) * radar.speckle(rng, shape, 3, adjacent)
        return np.ascontiguousarray(np.moveaxis(clutter, 0, 2))[..., None, None]

    def _steadied(self, xp: Any, sums: Array) -> tuple[Array, Array]:
        """A few pixels can be alike by chance, so their measure is drawn towards one look's."""
        mean, measure = self.moments(xp, sums)
        prior = 1.0 if self.measure == "log" else 1 - np.euler_gamma
        return mean, measure + prior / xp.maximum(self.counts(sums), 1)

    def _gamma(self, xp: Any, measure: Array) -> tuple[Array, Array]:
        """The order k of the gamma distribution with this measure, and ln Γ(k) − k·ln k + k."""
        measures, *columns = _gamma_table(xp, self.measure)
        order, norm = (xp.interp(xp.log(measure), measures, column) for column in columns)
        return xp.exp(order), norm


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
