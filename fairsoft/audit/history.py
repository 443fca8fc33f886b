"""Tonight against the previous run: numbering clusters alike, and measuring what moved."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from fairsoft.audit.reasons import Reason
from fairsoft.audit.verdicts import Judgement, Verdict
from fairsoft.config import Config
from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.segmentation import best_order, crosstab
from fairsoft.numerics.tally import Moments, Tally
from fairsoft.text import TOLERANCE
from fairsoft.warehouse import history
from fairsoft.warehouse.connection import connect
from fairsoft.warehouse.schema import reading

ABSENT = -1
# Shared records decide a match only if they are this share of the records or more.
ENOUGH_SHARED = 0.2


@dataclass(frozen=True)
class Previous:
    """One model in the previous run."""

    names: tuple[str, ...]
    shares: Floats  # (clusters,) of all records
    labels: Ints | None  # (this run's records,) or ABSENT; None if records cannot be matched
    profiles: pl.DataFrame  # its rows of `profiles`
    balances: dict[str, float | None]  # soft, for each attribute's name


@dataclass(frozen=True)
class Baseline:
    run: dict[str, Any]  # the previous run's row of `runs`
    models: dict[str, Previous]


def read_baseline(
    config: Config,
    audit: str,
    as_of: date,
    keys: pl.Series | None,
    required_hash: str | None,
) -> Baseline | None:
    """The current run of the latest earlier date.

    Its labels are matched to `keys`, unless its input lacks a `required_hash`.
    """
    with reading(config.warehouse, config.lock_wait) as connection:
        run_id = history.latest_run_id(connection, audit, before=as_of)
        if run_id is None:
            return None
        stored = history.read_run(connection, run_id)

    def previous(model: str) -> Previous:
        clusters, metrics = stored.clusters.filter(model=model), stored.metrics.filter(model=model)
        labels = None
        if keys is not None and required_hash in (None, stored.run["input_hash"]):
            with connect(config.warehouse, wait=config.lock_wait) as connection:
                labels = _match_labels(keys, history.read_labels(connection, run_id, model))
        return Previous(
            tuple(clusters["cluster_name"]),
            clusters["share"].to_numpy(),
            labels,
            stored.profiles.filter(model=model),
            dict(metrics.select("attribute", "soft_balance").iter_rows()),
        )

    return Baseline(stored.run, {model: previous(model) for model in stored.models["model"]})


def _match_labels(keys: pl.Series, previous: pl.DataFrame) -> Ints | None:
    """Each key's label among the `previous` row_key and label. None if no key is there."""
    matched = keys.to_frame("row_key").join(
        previous, on="row_key", how="left", maintain_order="left"
    )["label"]
    if matched.null_count() == len(matched):
        return None
    return matched.fill_null(ABSENT).to_numpy().astype(np.int16)


def follow_previous(
    previous: Previous,
    tally: Tally,
    labels: Ints | None,
    feature_names: Sequence[str],
    *,
    by_name: bool,
) -> tuple[Ints, str] | None:
    """The order in which "cluster 2" keeps its meaning, and what it was matched on.

    None if the two runs have nothing in common.
    """
    same_name = np.equal.outer(np.array(previous.names), np.array(tally.clusters))
    if by_name and same_name.any():
        return matching_order(same_name.astype(np.float64)), "names"
    before = previous.labels
    if before is not None and labels is not None and np.mean(before != ABSENT) >= ENOUGH_SHARED:
        return matching_order(crosstab(before, labels, same_name.shape)), "records"
    if set(feature_names) & set(previous.profiles["feature"]):
        return matching_order(_likeness(previous, tally.features, feature_names)), "profiles"
    return None


def matching_order(overlap: Floats) -> Ints:
    """Ids have no gaps. With fewer clusters the highest ids end, and with more, new ones follow."""
    n_clusters = overlap.shape[1]
    n_new = max(n_clusters - len(overlap), 0)
    return best_order(np.pad(overlap[:n_clusters], ((0, n_new), (0, 0))))


def _likeness(previous: Previous, moments: Moments, feature_names: Sequence[str]) -> Floats:
    """Minus the squared distance between clusters' standardised means and deviations."""
    distance = np.zeros((len(previous.names), len(moments.mass)))
    spread = np.sqrt(moments.within + moments.between)
    scales = np.where(spread > 0, spread, 1)
    for position, feature in enumerate(feature_names):
        before = previous.profiles.filter(feature=feature)
        if not before.is_empty():
            for column, now in ("mean", moments.means), ("deviation", np.sqrt(moments.variances)):
                gaps = np.subtract.outer(before[column].to_numpy(), now[:, position])
                distance += (gaps / scales[position]) ** 2
    # An empty cluster has no profile, and takes the id that the others leave.
    return -np.nan_to_num(distance, nan=np.nanmax(distance) + 1)


@dataclass(frozen=True)
class Drift:
    """A row of `drift`."""

    attribute: str
    previous_balance: float | None
    balance_drop: float | None
    is_alert: bool
    n_shared: int
    moved_share: float | None
    size_shift: float


def measure_drift(
    previous: Previous,
    tally: Tally,
    labels: Ints | None,
    judgements: Sequence[Judgement],
    max_drop: float | None,
) -> list[Drift]:
    """Clusters are compared by name. Without a `max_drop`, nothing is an alert."""
    n_shared, moved_share = 0, None
    if previous.labels is not None and labels is not None:
        moved = np.not_equal.outer(np.array(previous.names), np.array(tally.clusters))
        pairs = crosstab(previous.labels, labels, moved.shape)
        n_shared, moved_share = int(pairs.sum()), float(pairs[moved].sum() / pairs.sum())
    growth = Counter(dict(zip(tally.clusters, tally.mass / tally.n_records, strict=True)))
    growth.subtract(dict(zip(previous.names, previous.shares, strict=True)))
    size_shift = float(sum(map(abs, growth.values())) / 2)

    def compare(now: Judgement) -> Drift:
        before = previous.balances[now.attribute]
        drop = before - now.soft.balance if before is not None and now.judged.any() else None
        is_alert = drop is not None and max_drop is not None and drop > max_drop + TOLERANCE
        return Drift(now.attribute, before, drop, is_alert, n_shared, moved_share, size_shift)

    return [compare(now) for now in judgements if now.attribute in previous.balances]


def drift_reason(drift: Drift, allowed: float, since: date, changes: str | None) -> Reason:
    message = (
        f"Balance by {drift.attribute} was {drift.previous_balance:.3f} on {since} and has fallen "
        f"by {drift.balance_drop:.3f}, more than the {allowed:g} allowed."
    )
    if drift.moved_share is not None:
        message += f" Of the records in both runs, {drift.moved_share:.1%} moved."
    message += f" Also changed: {changes}." if changes else " Settings and versions are unchanged."
    return Reason(Verdict.WARN, "drift", message, drift.attribute)
