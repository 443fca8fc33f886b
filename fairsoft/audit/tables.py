"""Findings as rows of the warehouse's tables. sql/migrations describes each column."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

from fairsoft.audit.explanation import profile_rows, proxy_rows
from fairsoft.audit.findings import Findings
from fairsoft.audit.segments import Segments, crosstab
from fairsoft.numerics.fairness import summarise
from fairsoft.numerics.member import Fit, Scores
from fairsoft.numerics.model import Model
from fairsoft.sources.records import Records
from fairsoft.warehouse.publishing import Rows

Row = dict[str, Any]


def rows(table: str, dicts: Iterable[Row]) -> Rows:
    frame = pl.DataFrame(list(dicts), infer_schema_length=None)
    return Rows(table, frame.drop(column.name for column in frame if column.dtype == pl.Null))


def findings_rows(
    records: Records,
    clustering: dict[str, Model] | None,
    found: dict[str, Findings],
    min_group_size: int,
) -> Iterator[Rows]:
    for name, findings in found.items():
        guaranteed = clustering["fair"].guaranteed_balance if clustering and name == "fair" else {}
        fit = _fit(name, found, clustering) if clustering else {}
        parts = [
            rows("models", [_model(findings) | fit]),
            Rows("assignments", _assignments(records, findings.segments)),
            Rows("clusters", _clusters(findings)),
            rows("metrics", _metrics(findings, guaranteed, min_group_size)),
            *(Rows("cluster_metrics", evidence.cells) for evidence in findings.evidence),
            rows("drift", map(asdict, findings.drift)),
            Rows("profiles", profile_rows(findings.profile, records.feature_names)),
            *(_members(records, findings, clustering) if clustering else ()),
        ]
        for part in parts:
            if not part.frame.is_empty():
                yield Rows(part.table, part.frame.with_columns(model=pl.lit(name)))
    for evidence in next(iter(found.values())).evidence:
        attribute, judged = evidence.attribute, evidence.judged
        if proxies := proxy_rows(records.features, records.feature_names, attribute, judged):
            yield rows("proxies", proxies)


def _model(findings: Findings) -> Row:
    return {
        "verdict": findings.verdict.value,
        "n_clusters": findings.segments.n_clusters,
        "aligned_by": findings.aligned_by,
        "mean_uncertainty": float(findings.segments.uncertainty.mean(dtype=np.float64)),
    }


def _fit(name: str, found: dict[str, Findings], clustering: dict[str, Model]) -> Row:
    """The columns of `models` that the price of fairness is read from."""
    segments = found[name].segments
    moved = None if name == "fair" else _moved_share(segments, found["fair"].segments)
    if segments.fit is None:
        within = found[name].profile.within / clustering["fair"].encoding.spread ** 2
        return {"moved_by_fair": moved, "squared_distance": float(within.sum())}
    return _scores(segments.fit.scores) | {
        "moved_by_fair": moved,
        "agreement": float(np.mean(segments.fit.agreements)),
        "converged": segments.fit.converged,
        "fairlet_size": clustering["fair"].fairlet_size if name == "fair" else None,
    }


def _moved_share(before: Segments, after: Segments) -> float:
    pairs = crosstab(before.labels, after.labels, (before.n_clusters, after.n_clusters))
    return float(1 - pairs[linear_sum_assignment(pairs, maximize=True)].sum() / pairs.sum())


def _scores(scores: Scores) -> Row:
    return asdict(scores) | {"cost": scores.cost}


def _assignments(records: Records, segments: Segments) -> pl.DataFrame:
    """Shares the arrays' memory."""
    table = segments.responsibilities
    return pl.DataFrame(
        {
            "row_key": records.keys,
            "label": segments.labels,
            "responsibilities": pl.Series(table.ravel()).reshape(table.shape),
            "uncertainty": segments.uncertainty,
        }
    )


def _clusters(findings: Findings) -> pl.DataFrame:
    segments = findings.segments
    return pl.DataFrame(
        {
            "cluster": np.arange(segments.n_clusters),
            "cluster_name": segments.names,
            "mass": findings.profile.mass,
            "share": findings.profile.mass / len(segments.labels),
            "n_records": np.bincount(segments.labels, minlength=segments.n_clusters),
        }
    )


def _metrics(
    findings: Findings, guaranteed: dict[str, float], min_group_size: int
) -> Iterator[Row]:
    for evidence in findings.evidence:
        attribute = evidence.attribute
        yield evidence.metrics() | {
            "guaranteed_balance": guaranteed.get(attribute.name) if evidence.judged.any() else None,
            "n_small_groups": int((attribute.counts < min_group_size).sum()),
            "verdict": findings.verdict_by(attribute.name).value,
        }


def _members(records: Records, findings: Findings, clustering: dict[str, Model]) -> Iterator[Rows]:
    fit = findings.segments.fit
    members = list(enumerate(fit.members if fit else ()))

    agreements = dict(zip(map(id, fit.members), fit.agreements, strict=True)) if fit else {}

    def summary(member: Fit) -> Iterator[Row]:
        yield _scores(member.scores) | {
            "agreement": agreements[id(member)],
            "n_iter": member.n_iter,
            "converged": member.converged,
        }

    def metrics(member: Fit) -> Iterator[Row]:
        for evidence in findings.evidence:
            worst = asdict(summarise(member.masses[evidence.attribute.name], evidence.judged))
            yield {
                "attribute": evidence.attribute.name,
                "soft_balance": worst["balance"],
                "soft_entropy": worst["entropy"],
                "entropy_ratio": worst["entropy_ratio"],
                "impact_ratio": worst["impact_ratio"],
            }

    def parameters(member: Fit) -> Iterator[Row]:
        mixture = clustering["fair"].encoding.in_own_units(member.mixture)
        for cluster, weight in enumerate(mixture.weights.tolist()):
            yield {
                "cluster": cluster,
                "features": list(records.feature_names),
                "weight": weight,
                "mean": mixture.means[cluster].tolist(),
                "covariance": mixture.covariances[cluster].ravel().tolist(),
            }

    for table, rows_of in (
        ("members", summary),
        ("member_metrics", metrics),
        ("parameters", parameters),
    ):
        yield rows(table, (row | {"member": i} for i, member in members for row in rows_of(member)))
