"""One pass over the records that measures a placement's fit and its group masses."""

import numpy as np

from fairsoft.numerics.balance.projection import Placement
from fairsoft.numerics.balance.tilt import entropy, softmax
from fairsoft.numerics.blocks import Floats, sum_chunks
from fairsoft.numerics.results import Scores
from fairsoft.numerics.units import Units


def score(placement: Placement, records: Units) -> tuple[Scores, Floats]:
    """The scores, and each group's mass in each cluster, (groups of all attributes, clusters)."""
    mixture = placement.mixture

    def visit(rows: slice) -> tuple[float, float, float, Floats, Floats]:
        points, cells = records.points[rows], records.cells[rows]
        table, log_joint = placement.place(records, rows)
        cost = float(np.vdot(table, mixture.mahalanobis(log_joint)))
        if placement.fairlets:
            log_joint = mixture.log_joint(points)
        likelihood = objective = softmax(log_joint)[1].sum()
        if placement.tilt or placement.fairlets:
            objective = np.vdot(table, log_joint) + entropy(table).sum()
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        cell_mass = np.zeros((records.composition.shape[0], len(table)))
        cell_mass[cells[starts]] = np.add.reduceat(table, starts, axis=1).T
        return cost, likelihood, objective, cell_mass, table @ points

    cost, likelihood, objective, cell_mass, sums = sum_chunks(visit, len(records))
    scores = Scores(
        mixture_cost=float(cost),
        fairlet_cost=0.0,
        log_likelihood=float(likelihood / len(records)),
        objective=float(objective / len(records)),
        squared_distance=squared_distance(records.points, cell_mass.sum(axis=0), sums),
    )
    return scores, records.composition.T @ cell_mass


def squared_distance(points: Floats, mass: Floats, sums: Floats) -> float:
    """The mean squared distance to the cluster means: all the scatter, less that between them."""
    between = ((sums**2).sum(axis=1)[mass > 0] / mass[mass > 0]).sum()
    return max(float(np.einsum("ij,ij->", points, points) - between), 0.0) / len(points)
