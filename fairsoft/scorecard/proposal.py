"""Proposing a scorecard: read, hold records out, fit to the rest, judge once, and store."""

import hashlib
import logging
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from fairsoft.audit import run as audit_steps
from fairsoft.audit.reasons import Reason, explain, verdict_of
from fairsoft.audit.run import Attempt, Request
from fairsoft.audit.verdicts import Judgement, Verdict, judge
from fairsoft.config import Audit, Config
from fairsoft.errors import InputError
from fairsoft.numerics.blocks import Bools, Ints
from fairsoft.numerics.encoding import Features
from fairsoft.numerics.groups import Attribute, judged_groups
from fairsoft.numerics.segmentation import Segmentation, crosstab, numbered_names
from fairsoft.numerics.tally import Tally
from fairsoft.scorecard import MARGIN, MAX_SIZE_CHANGE
from fairsoft.scorecard.bounds import Bounds, fewest_moves
from fairsoft.scorecard.card import Scorecard, banded
from fairsoft.scorecard.fitting import MOST_RECORDS, Fit, Training, cost, filled, fresh, repair
from fairsoft.scorecard.scoring import feature_sources, place_records, today_source
from fairsoft.scorecard.stored import Proposal, refuse_if_taken, store
from fairsoft.settings import Settings
from fairsoft.sources.records import Records
from fairsoft.text import counted
from fairsoft.warehouse.dialects import dialect_of
from fairsoft.warehouse.schema import writing

logger = logging.getLogger(__name__)

NAME = re.compile(r"\w[\w.-]{0,63}")
CELL_COLUMNS = (
    "attribute",
    "group_name",
    "cluster_name",
    "group_size",
    "population_share",
    "n_records",
    "share",
    "^(balance|impact_ratio)(_low|_high)?$",
    "compared_with",
    "verdict",
    "measure",
    "threshold",
)


@dataclass(frozen=True)
class Wish:
    audit: str
    name: str
    fresh: bool = False  # new segments, even if there are existing ones to repair
    max_size_change: float | None = None
    margin: float = MARGIN
    as_of: date | None = None


def propose(
    config: Config,
    wish: Wish,
    call: Callable[..., Any] = operator.call,
    flow_run_id: str | None = None,
) -> Proposal:
    """The flow gives a `call` that makes each step a task."""
    attempt = begin(config, wish, flow_run_id)
    records = call(read, attempt)
    n_earlier = call(check_name, attempt, wish)
    is_held = held_out(records.keys)
    fitted = call(fit, attempt, wish, records, np.flatnonzero(~is_held))
    proposal: Proposal = call(assess, attempt, wish, records, np.flatnonzero(is_held), fitted)
    proposal.header["n_earlier_tests"] = n_earlier
    logger.info("Writing to %s", config.warehouse)
    call(store, config, proposal)
    return proposal


def begin(config: Config, wish: Wish, flow_run_id: str | None = None) -> Attempt:
    audit = config.audit(wish.audit)
    if not NAME.fullmatch(wish.name):
        raise InputError(
            f"A scorecard cannot be named {wish.name!r}. Use up to 64 letters, digits, dots, "
            "dashes and underscores, such as spring-2027."
        )
    if not audit.feature_names:
        raise InputError(
            f"Audit {wish.audit!r} has no features, and a scorecard gives its points for them. "
            "List the columns that it may read in features or categorical."
        )
    if wish.max_size_change is not None and not _is_repair(audit, wish):
        raise InputError("New segments have no size to keep. --max-size-change is for a repair.")
    if wish.max_size_change is not None and not 0 < wish.max_size_change <= 1:
        raise InputError("--max-size-change must be above 0 and at most 1. For 10%, give 0.1.")
    if not 0 <= wish.margin <= 10:
        raise InputError("--margin must be between 0 and 10 standard errors.")
    return audit_steps.begin(config, Request(wish.audit, wish.as_of, flow_run_id=flow_run_id))


def read(attempt: Attempt) -> Records:
    records, least = audit_steps.read(attempt), attempt.audit.min_group_size
    if not any(judged_groups(each.counts, least).any() for each in records.attributes):
        raise InputError(
            f"No attribute has two groups of {counted(least)} or more, so there is no balance to "
            "aim at. Merge groups, or lower min_group_size."
        )
    return records


def check_name(attempt: Attempt, wish: Wish) -> int:
    """Before the fit, which also finds an unusable warehouse. Counts the audit's earlier tests."""
    with writing(attempt.config.warehouse, attempt.config.lock_wait) as connection:
        refuse_if_taken(connection, wish.name)
        earlier = "select count(*) from fairsoft.scorecards where audit = $1"
        return int(connection.query(earlier, [wish.audit]).item())


def held_out(keys: pl.Series) -> Bools:
    """A quarter, the same on every night. In SQL: `md5(cast(key as text)) >= 'c'`."""
    digests = (hashlib.md5(key.encode(), usedforsecurity=False).digest() for key in keys)
    return np.fromiter((digest[0] >= 0xC0 for digest in digests), bool, len(keys))


def fit(attempt: Attempt, wish: Wish, records: Records, rows: Ints) -> Fit:
    """Of the other records, it is told only which groups are large enough to be judged."""
    audit, settings = attempt.audit, attempt.audit.model or Settings()
    logger.info("Fitting points to %s", counted(len(rows)))
    training = Training.of(
        records.feature_table[rows],
        feature_sources(records),
        _among(records.attributes, rows),
        [judged_groups(each.counts, audit.min_group_size) for each in records.attributes],
        audit.thresholds,
        scale=settings.scale,
        margin=wish.margin,
        seed=settings.random_state,
    )
    if records.existing is None or wish.fresh:
        return fresh(training, numbered_names(settings.n_clusters))
    limit = wish.max_size_change or MAX_SIZE_CHANGE
    return repair(training, _part(records.existing, rows), today_source(records), limit)


def assess(attempt: Attempt, wish: Wish, records: Records, held: Ints, fitted: Fit) -> Proposal:
    """The verdict is on the held-out records. Who moves is counted on all of them."""
    audit, card = attempt.audit, fitted.card
    logger.info("Judging %s that the fit has not seen", counted(len(held)))
    if not len(held):
        raise InputError("No record is held out, so there is none to test. Give more records.")
    after = place_records(card, records)
    before = records.existing or _renamed(place_records(fitted.blind, records))
    attributes = _among(records.attributes, held)
    tallies = [Tally.of(_part(each, held), attributes) for each in (before, after)]
    earlier, judgements = (judge(tally, audit) for tally in tallies)
    reasons = explain("scorecard", tallies[1], judgements, audit)
    reasons_before = explain(
        "existing" if records.existing else "blind", tallies[0], earlier, audit
    )

    limit = (wish.max_size_change or MAX_SIZE_CHANGE) if card.today else None
    obstacles = list(_untested(records, judgements, audit))
    obstacles += _resized(before, after, limit) if limit else []
    is_short = any(map(_falls_short, judgements))
    if not is_short:
        obstacles += _lucky(Tally.of(after, records.attributes), audit)
    is_good = not (is_short or obstacles) and np.count_nonzero(tallies[1].counts) > 1
    reasons = [*obstacles, *_unseen(fitted, judgements), *reasons]

    header = attempt.row() | {
        "scorecard": wish.name,
        "proposal_id": attempt.run_id,
        "kind": "repair" if card.today else "fresh",
        "meets_thresholds": bool(is_good),
        "verdict": verdict_of(reasons).value,
        "verdict_before": verdict_of(reasons_before).value,
        "n_rows": len(records.keys),
        "n_fitted": fitted.n_records,
        "n_held_out": len(held),
        "max_size_change": limit,
        "margin": wish.margin,
        "key_column": next(
            (each.column.name for each in records.fields if each.role == "key"), None
        ),
        "dialect": "duckdb"
        if audit.file
        else dialect_of(audit.source or attempt.config.warehouse).name,
        "card": card.model_dump_json(),
        "input_hash": records.input_hash,
    }
    del header["is_trial"]
    if limit:
        header["moved_share"] = float((before.labels != after.labels).mean())
        header["fewest_share"] = _fewest(records, before, audit, limit)
        header["cost_ratio"] = None
    else:
        header["moved_share"] = header["fewest_share"] = None
        header["cost_ratio"] = _cost_ratio(fitted, records.feature_table[held[:MOST_RECORDS]])

    order = [*Verdict, None]
    return Proposal(
        header,
        reasons=pl.DataFrame(
            [
                (str(reason.verdict or "note"), reason.kind, reason.attribute, reason.message)
                for reason in sorted(reasons, key=lambda reason: order.index(reason.verdict))
            ],
            schema=dict.fromkeys(["severity", "kind", "attribute", "message"], pl.String),
            orient="row",
        ),
        cells=pl.concat(
            each.cells.select(CELL_COLUMNS).with_columns(stage=pl.lit(stage))
            for stage, found in [("before", earlier), ("after", judgements)]
            for each in found
        ).rename({"cluster_name": "segment"}),
        moves=_moves(before, after, records.attributes),
        points=_points(card, records.feature_table, before, after),
        options=pl.DataFrame(fitted.options, schema_overrides={"fewest_share": pl.Float64}),
    )


def _is_repair(audit: Audit, wish: Wish) -> bool:
    return audit.existing is not None and not wish.fresh


def _among(attributes: tuple[Attribute, ...], rows: Ints) -> list[Attribute]:
    """Groups keep their places, even those that have no record here."""
    return [Attribute(each.name, each.groups, each.codes[rows]) for each in attributes]


def _part(whole: Segmentation, rows: Ints) -> Segmentation:
    table, labels, uncertainty = whole.responsibilities, whole.labels, whole.uncertainty
    return Segmentation(whole.names, table[rows], labels[rows], uncertainty[rows])


def _renamed(blind: Segmentation) -> Segmentation:
    """So that no cluster of k-means is taken for the new segment of the same number."""
    names = tuple(f"k-means {number}" for number in range(blind.n_clusters))
    return Segmentation.of_labels(names, blind.labels)


def _falls_short(judgement: Judgement) -> bool:
    return bool(judgement.cells["measure"].is_not_null().any())


def _lucky(everyone: Tally, audit: Audit) -> Iterator[Reason]:
    """A quarter can clear a threshold by chance. The other records may only speak against it."""
    short = list(filter(_falls_short, judge(everyone, audit)))
    for reason in explain("scorecard", everyone, short, audit):
        if reason.kind == "disparity":
            message = f"The held-out records were lucky. On all records: {reason.message}"
            yield Reason(reason.verdict, "coverage", message, reason.attribute)


def _untested(records: Records, judgements: list[Judgement], audit: Audit) -> Iterator[Reason]:
    """A nightly run would judge these groups, so a test without them has not shown enough."""
    for attribute, judgement in zip(records.attributes, judgements, strict=True):
        missed = judged_groups(attribute.counts, audit.min_group_size) & ~judgement.judged
        if missed.any():
            names = [f'"{attribute.groups[code]}"' for code in np.flatnonzero(missed)]
            more = f" and {len(names) - 5} more" * (len(names) > 5)
            message = (
                f"The audit judges {', '.join(names[:5])}{more} ({attribute.name}), but too few "
                "records were held out to test that. Give more records, or merge groups."
            )
            yield Reason(Verdict.WARN, "coverage", message, attribute.name)


def _resized(before: Segmentation, after: Segmentation, limit: float) -> Iterator[Reason]:
    sizes = (np.bincount(each.labels, minlength=before.n_clusters) for each in (before, after))
    for name, old, new in zip(before.names, *sizes, strict=True):
        if abs(new - old) > limit * old:
            message = (
                f'Segment "{name}" would go from {old:,} records to {new:,}, which is more than '
                f"the {limit:.1%} that was allowed."
            )
            yield Reason(Verdict.WARN, "coverage", message)


def _unseen(fitted: Fit, judgements: list[Judgement]) -> Iterator[Reason]:
    for each in judgements:
        if each.attribute in fitted.unseen and _falls_short(each):
            message = (
                f"No feature tells the groups of {each.attribute} apart"
                f"{' within the segments' if fitted.card.today else ''}, so a scorecard cannot "
                "balance them. It could only move records at random, and none is moved for that."
            )
            yield Reason(None, "input", message, each.attribute)


def _fewest(records: Records, today: Segmentation, audit: Audit, limit: float) -> float:
    judged = [judged_groups(each.counts, audit.min_group_size) for each in records.attributes]
    bounds = Bounds.of(records.attributes, judged, audit.thresholds, today.n_clusters)
    mass = bounds.mass(today.labels, np.ones(len(today.labels)), today.n_clusters)
    return fewest_moves(bounds, mass, limit)


def _cost_ratio(fitted: Fit, features: Features) -> float | None:
    points, weights = filled(fitted.card.encoding, features), np.ones(len(features))
    own, blind = (
        cost(points, c.place(features).codes, weights) for c in (fitted.card, fitted.blind)
    )
    return own / blind if blind else None


def _moves(
    before: Segmentation, after: Segmentation, attributes: tuple[Attribute, ...]
) -> pl.DataFrame:
    n_after = after.n_clusters
    pairs = before.labels.astype(np.int32) * n_after + after.labels
    everyone = np.zeros(len(pairs), dtype=np.int32)
    rows = [
        (name, groups[code], before.names[pair // n_after], after.names[pair % n_after], int(count))
        for name, groups, codes in [
            (None, (None,), everyone),
            *((each.name, each.groups, each.codes) for each in attributes),
        ]
        for (code, pair), count in np.ndenumerate(
            crosstab(codes, pairs, (len(groups), before.n_clusters * n_after))
        )
        if count
    ]
    names = dict.fromkeys(["attribute", "group_name", "from_segment", "to_segment"], pl.String)
    return pl.DataFrame(rows, schema=names | {"n_records": pl.Int64}, orient="row")


def _points(
    card: Scorecard, features: Features, before: Segmentation, after: Segmentation
) -> pl.DataFrame:
    """With, for each band, the records that could go each way and those that do."""
    bands, rows = banded(card.features, features), []
    for way in card.ways:
        could = np.ones(len(bands), dtype=bool)
        if way.origin is not None:
            could = before.labels == before.names.index(way.origin)
        does = could & (after.labels == after.names.index(way.segment))
        own: list[tuple[Any, ...]] = [(None, None, way.base, could.sum(), does.sum())]
        for feature, points, column in zip(card.features, way.points, bands.T, strict=True):
            counts = (np.bincount(column[each], minlength=len(points)) for each in (could, does))
            own += zip(
                [feature.name] * len(points), feature.band_names, points, *counts, strict=True
            )
        rows += [(way.origin, way.segment, *row) for row in own]
    names = dict.fromkeys(["from_segment", "to_segment", "feature", "band"], pl.String)
    numbers = dict.fromkeys(["points", "n_records", "n_placed"], pl.Int64)
    return pl.DataFrame(rows, schema=names | numbers, orient="row")
