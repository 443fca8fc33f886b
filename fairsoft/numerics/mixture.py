"""A Gaussian mixture: its densities, and its parameters from weighted moments.

A log-density is linear in the monomials (1, x_i, x_i x_j) of a point, and so are the moments.
Each step of EM is therefore one matrix product for a chunk of points. That is accurate because
points are centred and variances have a floor.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.settings import Covariance

# The "kmeans" log-odds are -|x - mean|² over this share of the mean variance of a feature.
KMEANS_TEMPERATURE = 0.05


@dataclass(frozen=True)
class Mixture:
    weights: Floats  # (clusters,)
    means: Floats  # (clusters, features)
    covariances: Floats  # (clusters, features, features)

    @classmethod
    def spherical(cls, means: Floats, variances: Floats) -> Self:
        """Equally likely components that share one diagonal covariance."""
        n_clusters = len(means)
        covariances = np.tile(np.diag(variances), (n_clusters, 1, 1))
        return cls(np.full(n_clusters, 1 / n_clusters), means, covariances)

    def reordered(self, order: Ints) -> Self:
        return type(self)(self.weights[order], self.means[order], self.covariances[order])

    @cached_property
    def diagonal(self) -> bool:
        return int(np.count_nonzero(self.covariances)) == self.means.size

    @cached_property
    def whiteners(self) -> Floats:
        """Inverse Cholesky factors W, so that WᵀW is each component's inverse covariance."""
        return np.linalg.inv(np.linalg.cholesky(self.covariances))

    @cached_property
    def precisions(self) -> Floats:
        return self.whiteners.transpose(0, 2, 1) @ self.whiteners

    @cached_property
    def log_peaks(self) -> Floats:
        """Each component's weighted log-density at its own mean, (clusters,)."""
        log_scale = np.log(np.diagonal(self.whiteners, axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(
            np.log(self.weights) + log_scale - self.means.shape[1] / 2 * np.log(2 * np.pi)
        )

    @cached_property
    def coefficients(self) -> Floats:
        """What turns monomials into weighted log-densities, (clusters, monomials)."""
        linear = np.einsum("kij,kj->ki", self.precisions, self.means)
        constant = self.log_peaks - np.einsum("ki,ki->k", linear, self.means) / 2
        i, j = _pairs(self.means.shape[1], self.diagonal)
        quadratic = self.precisions[:, i, j] * np.where(i == j, -0.5, -1.0)
        return np.column_stack([constant, linear, quadratic])

    def log_joint(self, points: Floats) -> Floats:
        """The logarithm of Eq. 10's numerator, (clusters, points)."""
        return self.coefficients @ monomials(points, self.diagonal)

    def mahalanobis(self, log_joint: Floats) -> Floats:
        """The root of Eq. 11, recovered from `log_joint`, (clusters, points)."""
        squares: Floats = 2 * np.maximum(self.log_peaks[:, None] - log_joint, 0)
        return np.sqrt(squares)


@dataclass(frozen=True)
class Family:
    """The mixtures among which EM chooses."""

    covariance: Covariance
    floor: Floats  # (features,) added to each variance
    kmeans_variances: Floats  # (features,)

    @classmethod
    def of(cls, points: Floats, covariance: Covariance, reg_covar: float) -> Self:
        variances = np.array([column.var() for column in points.T])
        reach = np.array([np.abs(column).max() for column in points.T])
        typical = variances[variances > 0].mean() if variances.any() else 1.0
        # Moments carry a rounding error of about 1e-16 reach². The floor must dwarf it.
        floor = np.maximum(reg_covar, 1e-12 * np.where(reach > 0, reach**2, 1))
        return cls(covariance, floor, np.full(len(floor), KMEANS_TEMPERATURE * typical / 2))

    @property
    def diagonal(self) -> bool:
        return self.covariance != "full"

    def maximise(self, moments: Floats) -> Mixture:
        """EM's maximisation step, from each cluster's weighted sums of monomials."""
        n_features = len(self.floor)
        mass = moments[:, 0] + np.finfo(np.float64).eps
        means = moments[:, 1 : 1 + n_features] / mass[:, None]
        if self.covariance == "kmeans":
            return Mixture.spherical(means, self.kmeans_variances)
        i, j = _pairs(n_features, self.diagonal)
        covariances = np.zeros((len(means), n_features, n_features))
        central = moments[:, 1 + n_features :] / mass[:, None] - means[:, i] * means[:, j]
        covariances[:, i, j] = covariances[:, j, i] = central
        return Mixture(mass / mass.sum(), means, covariances + np.diag(self.floor))


def monomials(points: Floats, diagonal: bool) -> Floats:
    """1, then each x_i, then each x_i x_j of `_pairs`, (monomials, points)."""
    n_points, n_features = points.shape
    terms = np.empty((n_monomials(n_features, diagonal), n_points))
    terms[0] = 1
    columns, products = terms[1 : 1 + n_features], terms[1 + n_features :]
    columns[:] = points.T
    if diagonal:
        np.square(columns, out=products)
        return terms
    for i in range(n_features):
        np.multiply(columns[i], columns[i:], out=products[: n_features - i])
        products = products[n_features - i :]
    return terms


def n_monomials(n_features: int, diagonal: bool) -> int:
    return 1 + n_features + (n_features if diagonal else n_features * (n_features + 1) // 2)


def _pairs(n_features: int, diagonal: bool) -> tuple[Ints, Ints]:
    i, j = np.diag_indices(n_features) if diagonal else np.triu_indices(n_features)
    return i, j
