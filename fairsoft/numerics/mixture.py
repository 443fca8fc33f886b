"""A Gaussian mixture's parameters."""

from dataclasses import dataclass
from typing import Self

from fairsoft.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Mixture:
    weights: Floats  # (clusters,)
    means: Floats  # (clusters, features)
    covariances: Floats  # (clusters, features, features)

    def reordered(self, order: Ints) -> Self:
        return type(self)(self.weights[order], self.means[order], self.covariances[order])
