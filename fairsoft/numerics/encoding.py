"""Features to the centred, scaled points that are clustered."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairsoft.errors import InputError
from fairsoft.numerics.blocks import Floats
from fairsoft.numerics.mixture import Mixture
from fairsoft.settings import Scale


@dataclass(frozen=True)
class Scaling:
    """Every scale centres: that moves no cluster, and it keeps second moments accurate."""

    centre: Floats  # (features,)
    spread: Floats  # (features,)

    @classmethod
    def fit(cls, features: Floats, scale: Scale) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            centre = np.array([column.mean(dtype=np.float64) for column in features.T])
            deviation = np.array([column.std(dtype=np.float64) for column in features.T])
        if not np.isfinite(deviation).all():
            raise InputError("A feature has values too large to square. Divide it by a constant.")
        extent = np.array([float(column.max()) - float(column.min()) for column in features.T])
        spread = {"standard": deviation, "minmax": extent, "none": np.ones_like(extent)}[scale]
        # Rounding gives a constant column a tiny deviation, but never an extent.
        return cls(centre, np.where((extent > 0) & (spread > 0), spread, 1.0))

    def apply(self, features: Floats) -> Floats:
        return (features - self.centre) / self.spread

    def in_own_units(self, mixture: Mixture) -> Mixture:
        """A mixture of scaled points as a mixture of the features."""
        return Mixture(
            mixture.weights,
            mixture.means * self.spread + self.centre,
            mixture.covariances * np.outer(self.spread, self.spread),
        )
