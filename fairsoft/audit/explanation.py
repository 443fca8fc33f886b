"""What the clusters are like, and which features give the groups away."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from fairsoft.numerics.blocks import Bools, Floats, Ints, sum_chunks
from fairsoft.numerics.groups import Attribute

# A weaker proxy accounts for under 4% of a feature's variance.
NOTABLE_PROXY = 0.2


@dataclass(frozen=True)
class Profile:
    """Weighted moments of the features in clusters or in groups. NaN where there is no mass."""

    mass: Floats  # (parts,)
    means: Floats  # (parts, features)
    variances: Floats  # (parts, features)

    @classmethod
    def of(cls, features: Floats, weights: Callable[[slice], Floats]) -> Self:
        """`weights` gives the (rows, parts) weights of a slice of the records."""
        # Moments about a record, not about 0, keep a small spread around a large value.
        origin = features[0]

        def add_up(rows: slice) -> tuple[Floats, Floats, Floats]:
            weight, offset = weights(rows).astype(np.float64), features[rows] - origin
            return weight.sum(axis=0), weight.T @ offset, weight.T @ offset**2

        mass, sums, squares = sum_chunks(add_up, len(features))
        divisor = np.where(mass > 0, mass, np.nan)[:, None]
        offsets = sums / divisor
        return cls(mass, origin + offsets, np.maximum(squares / divisor - offsets**2, 0))

    def reordered(self, order: Ints) -> Self:
        return type(self)(self.mass[order], self.means[order], self.variances[order])

    @property
    def overall_mean(self) -> Floats:
        return self._average(self.means)

    @property
    def within(self) -> Floats:
        """Each feature's variance within the parts."""
        return self._average(self.variances)

    @property
    def between(self) -> Floats:
        """Each feature's variance between the parts' means."""
        return self._average((self.means - self.overall_mean) ** 2)

    @property
    def overall_deviation(self) -> Floats:
        return np.sqrt(self.within + self.between)

    def _average(self, values: Floats) -> Floats:
        # About one of the values, so that equal values have exactly that for their average.
        origin = values[self.mass.argmax()]
        return np.asarray(origin + self.mass @ np.nan_to_num(values - origin) / self.mass.sum())


def profile_rows(profile: Profile, feature_names: Sequence[str]) -> pl.DataFrame:
    """One model's rows of `profiles`."""
    n_clusters = len(profile.mass)
    return pl.DataFrame(
        {
            "cluster": np.arange(n_clusters).repeat(len(feature_names)),
            "feature": pl.Series([*feature_names] * n_clusters, dtype=pl.String),
            "mean": profile.means.ravel(),
            "deviation": np.sqrt(profile.variances).ravel(),
            "overall_mean": np.tile(profile.overall_mean, n_clusters),
            "overall_deviation": np.tile(profile.overall_deviation, n_clusters),
        }
    )


def proxy_rows(
    features: Floats, feature_names: Sequence[str], attribute: Attribute, judged: Bools
) -> list[dict[str, Any]]:
    """One attribute's rows of `proxies`. Small groups are left out: their means are personal."""
    if not judged.any():
        return []
    codes = np.flatnonzero(judged)
    profile = Profile.of(features, lambda rows: attribute.codes[rows, None] == codes)
    deviation = profile.overall_deviation
    strengths = np.sqrt(profile.between) / np.where(deviation > 0, deviation, 1)
    return [
        {
            "attribute": attribute.name,
            "feature": feature,
            "strength": float(strength),
            "lowest_group": attribute.groups[codes[means.argmin()]],
            "lowest_mean": float(means.min()),
            "highest_group": attribute.groups[codes[means.argmax()]],
            "highest_mean": float(means.max()),
        }
        for feature, strength, means in zip(feature_names, strengths, profile.means.T, strict=True)
    ]
