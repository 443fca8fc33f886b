"""Numbering clusters so that "cluster 2" keeps its meaning from night to night."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairsoft.audit.baseline import ABSENT, PreviousModel
from fairsoft.audit.explanation import Profile
from fairsoft.audit.segments import Segments, crosstab
from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.segmentation import best_order

# Shared records decide the match only if they are this share of the records or more.
ENOUGH_SHARED = 0.2


@dataclass(frozen=True)
class Numbering:
    order: Ints  # the old cluster `order[k]` becomes cluster k
    basis: str | None  # `models.aligned_by`


def follow_previous(
    segments: Segments, profile: Profile, feature_names: Sequence[str], previous: PreviousModel
) -> Numbering | None:
    """Match on the best evidence there is. None if the two runs have nothing in common."""
    shape = len(previous.names), segments.n_clusters
    same_name = np.equal.outer(np.array(previous.names), np.array(segments.names))
    if segments.fit is None and same_name.any():
        return Numbering(_order(same_name.astype(np.float64)), "names")
    if previous.labels is not None and np.mean(previous.labels != ABSENT) >= ENOUGH_SHARED:
        return Numbering(_order(crosstab(previous.labels, segments.labels, shape)), "records")
    if set(feature_names) & set(previous.profiles["feature"]):
        return Numbering(_order(_likeness(profile, feature_names, previous)), "profiles")
    return None


def follow_model(segments: Segments, name: str, reference: Segments) -> Numbering:
    """Match another model of the same records."""
    shape = reference.n_clusters, segments.n_clusters
    return Numbering(_order(crosstab(reference.labels, segments.labels, shape)), name)


def _order(overlap: Floats) -> Ints:
    """Ids have no gaps. With fewer clusters the highest ids end, and with more, new ones follow."""
    n_clusters = overlap.shape[1]
    n_new = max(n_clusters - len(overlap), 0)
    return best_order(np.pad(overlap[:n_clusters], ((0, n_new), (0, 0))))


def _likeness(profile: Profile, feature_names: Sequence[str], previous: PreviousModel) -> Floats:
    """Minus the squared distance between clusters' standardised means and deviations."""
    distance = np.zeros((len(previous.names), len(profile.mass)))
    scales = np.where(profile.overall_deviation > 0, profile.overall_deviation, 1)
    for position, feature in enumerate(feature_names):
        before = previous.profiles.filter(feature=feature)
        if not before.is_empty():
            for column, now in ("mean", profile.means), ("deviation", np.sqrt(profile.variances)):
                gaps = np.subtract.outer(before[column].to_numpy(), now[:, position])
                distance += (gaps / scales[position]) ** 2
    # An empty cluster has no profile, and takes the id that the others leave.
    return -np.nan_to_num(distance, nan=np.nanmax(distance) + 1)
