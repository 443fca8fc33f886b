"""What moved since the previous run: the rows of `drift`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairsoft.audit.baseline import PreviousModel
from fairsoft.audit.evidence import Evidence
from fairsoft.audit.segments import Segments, crosstab
from fairsoft.audit.verdicts import TOLERANCE
from fairsoft.numerics.blocks import Floats


@dataclass(frozen=True)
class Drift:
    attribute: str
    previous_balance: float | None
    balance_drop: float | None
    is_alert: bool
    n_shared: int
    moved_share: float | None
    size_shift: float


def measure_drift(
    segments: Segments,
    shares: Floats,
    evidence: Sequence[Evidence],
    previous: PreviousModel,
    max_drop: float | None,
) -> list[Drift]:
    """Clusters are compared by name. Without a `max_drop`, nothing is an alert."""
    n_shared, moved_share = _moves(segments, previous)
    growth = Counter(dict(zip(segments.names, shares, strict=True)))
    growth.subtract(dict(zip(previous.names, previous.shares, strict=True)))
    size_shift = float(sum(map(abs, growth.values())) / 2)

    def compare(now: Evidence) -> Drift:
        before = previous.balances[now.attribute.name]
        drop = before - now.soft.balance if before is not None and now.judged.any() else None
        is_alert = drop is not None and max_drop is not None and drop > max_drop + TOLERANCE
        return Drift(now.attribute.name, before, drop, is_alert, n_shared, moved_share, size_shift)

    return [compare(now) for now in evidence if now.attribute.name in previous.balances]


def _moves(segments: Segments, previous: PreviousModel) -> tuple[int, float | None]:
    if previous.labels is None:
        return 0, None
    pairs = crosstab(previous.labels, segments.labels, (len(previous.names), segments.n_clusters))
    moved = np.not_equal.outer(np.array(previous.names), np.array(segments.names))
    return int(pairs.sum()), float(pairs[moved].sum() / pairs.sum())
