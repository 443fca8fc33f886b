"""From members to the blind and the fair model."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from fairsoft.numerics.alignment import align, best_order
from fairsoft.numerics.balance.projection import Placement
from fairsoft.numerics.balance.rounding import apportion, cell_mass, round_cell
from fairsoft.numerics.balance.tilt import entropy
from fairsoft.numerics.blocks import Floats, Ints, map_parallel, serial_blas, sum_chunks
from fairsoft.numerics.member import Member, Solution
from fairsoft.numerics.problem import Batch, Problem
from fairsoft.numerics.results import Clustering, MemberResult, Model, Scores
from fairsoft.numerics.scoring import squared_distance
from fairsoft.numerics.units import Units

# Overlaps measured on this many evenly spaced records are accurate to a few in a thousand.
ALIGNMENT_RECORDS = 100_000


@dataclass(frozen=True)
class Average:
    """The mean of several placements' tables. Record-level arrays are in the input's order."""

    responsibilities: Floats
    labels: Ints
    uncertainty: Floats
    agreements: Floats  # (placements,)
    squared_distance: float


@serial_blas()
def combine_members(
    problem: Problem, members: Sequence[Member], dtype: DTypeLike = np.float32
) -> Clustering:
    """Align and average the members. Fair clusters are numbered like the nearest blind ones."""
    batch, n_members = problem.batch, len(members)
    blind, fair = [m.blind for m in members], [m.fair for m in members]
    overlaps = _overlaps([solution.placement for solution in blind + fair], batch.records)
    blind_orders = align(overlaps[:n_members, :, :n_members])
    fair_orders = align(overlaps[n_members:, :, n_members:])
    between = sum(
        overlaps[b, :, n_members + f][np.ix_(blind_orders[b], fair_orders[f])]
        for b, f in np.ndindex(n_members, n_members)
    )
    fair_orders = fair_orders[:, best_order(np.asarray(between))]
    return Clustering(
        blind=_model(batch, blind, blind_orders, dtype),
        fair=_model(batch, fair, fair_orders, dtype),
        scaling=problem.scaling,
        guaranteed_balance=problem.guaranteed_balance,
        fairlet_size=problem.sides.size if problem.sides else None,
    )


def average(
    batch: Batch, placements: Sequence[Placement], orders: Ints, dtype: DTypeLike
) -> Average:
    """A mean keeps any balance bound that all its terms meet, and rounding keeps it for labels."""
    records = batch.records
    responsibilities: Floats = np.empty((len(records), orders.shape[1]), dtype=dtype)
    uncertainty: Floats = np.empty(len(records), dtype=dtype)
    labels = np.empty(len(records), dtype=np.int32)

    def visit(rows: slice) -> tuple[Floats, Floats, Floats]:
        tables = [
            p.table(records, rows)[order] for p, order in zip(placements, orders, strict=True)
        ]
        mean = sum(tables[1:], start=tables[0]) / len(tables)
        places = batch.order[rows]
        responsibilities[places], uncertainty[places] = mean.T, entropy(mean)
        labels[places] = mean.argmax(axis=0)
        shared = np.array([np.minimum(table, mean).sum() for table in tables])
        return shared, mean.sum(axis=1), mean @ records.points[rows]

    shared, mass, sums = sum_chunks(visit, len(records))
    if placements[0].tilt:
        _round_labels(batch, responsibilities, labels)
    spread = squared_distance(records.points, mass, sums)
    return Average(responsibilities, labels, uncertainty, shared / len(records), spread)


def _round_labels(batch: Batch, responsibilities: Floats, labels: Ints) -> None:
    cells = np.split(batch.order, np.bincount(batch.records.cells).cumsum()[:-1])
    counts = None
    if len(batch.attribute_names) > 1:  # so a group has several cells
        masses = map_parallel(lambda rows: cell_mass(responsibilities.take(rows, axis=0)), cells)
        counts = apportion(np.array(masses), batch.records.composition)

    def label(cell: int) -> None:
        table = responsibilities.take(cells[cell], axis=0)
        labels[cells[cell]] = round_cell(table, None if counts is None else counts[cell])

    map_parallel(label, range(len(cells)))


def _overlaps(placements: Sequence[Placement], records: Units) -> Floats:
    """(placements, clusters, placements, clusters), as `align` takes them."""
    step = -(-len(records) // ALIGNMENT_RECORDS)

    def visit(rows: slice) -> tuple[Floats]:
        spaced = slice(rows.start * step, rows.stop * step, step)
        stacked = np.vstack([placement.table(records, spaced) for placement in placements])
        return (stacked @ stacked.T,)

    (products,) = sum_chunks(visit, -(-len(records) // step))
    shape = len(placements), len(products) // len(placements)
    return np.reshape(products, shape + shape)


def _model(batch: Batch, solutions: Sequence[Solution], orders: Ints, dtype: DTypeLike) -> Model:
    mean = average(batch, [solution.placement for solution in solutions], orders, dtype)
    ends = np.cumsum([len(judged) for judged in batch.promise.judged], dtype=int)
    members = tuple(
        MemberResult(
            mixture=solution.placement.mixture,
            masses=dict(zip(batch.attribute_names, np.split(solution.mass, ends), strict=False)),
            scores=solution.scores,
            agreement=min(float(agreement), 1.0),
            n_iter=solution.n_iter,
            converged=solution.converged,
        ).reordered(order)
        for solution, order, agreement in zip(solutions, orders, mean.agreements, strict=True)
    )
    scores = Scores(*np.mean([astuple(member.scores) for member in members], axis=0).tolist())
    scores = replace(scores, squared_distance=mean.squared_distance)
    return Model(mean.responsibilities, mean.labels, mean.uncertainty, scores, members)
