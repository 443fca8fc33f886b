"""What is measured on one fit. docs/sweep.md describes each metric."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from fairsoft.numerics.clustering import average
from fairsoft.numerics.fairness import hard_mass, soft_mass, summarise
from fairsoft.numerics.groups import Attribute
from fairsoft.numerics.member import Solution
from fairsoft.numerics.problem import Problem
from fairsoft.settings import Covariance


@dataclass(frozen=True)
class Measure:
    metric: str
    value: float
    attribute: str | None = None  # None for a measure of fit


def measure(
    problem: Problem, solution: Solution, attributes: Sequence[Attribute]
) -> Iterator[Measure]:
    settings, scores = problem.settings, solution.scores
    n_records, n_features = problem.batch.records.points.shape
    in_order = np.arange(settings.n_clusters)[None]
    placed = average(problem.batch, [solution.placement], in_order, np.float32)

    penalty = n_parameters(settings.covariance, settings.n_clusters, n_features)
    fit = asdict(scores) | {
        "cost": scores.cost,
        "bic": penalty * math.log(n_records) - 2 * n_records * scores.log_likelihood,
        "uncertainty": float(placed.uncertainty.mean(dtype=np.float64)),
    }
    yield from (Measure(metric, value) for metric, value in fit.items())

    for attribute, judged in zip(attributes, problem.batch.promise.judged, strict=True):
        if judged.sum() < 2:
            continue
        soft = summarise(soft_mass(placed.responsibilities, attribute), judged)
        hard = summarise(hard_mass(placed.labels, attribute, settings.n_clusters), judged)
        fairness = {
            "soft_balance": soft.balance,
            "hard_balance": hard.balance,
            "entropy_ratio": soft.entropy_ratio,
            "impact_ratio": soft.impact_ratio,
            "guaranteed_balance": problem.guaranteed_balance[attribute.name],
        }
        yield from (Measure(metric, value, attribute.name) for metric, value in fairness.items())


def n_parameters(covariance: Covariance, n_clusters: int, n_features: int) -> int:
    """The free parameters of a mixture. Under "kmeans", weights and variances are fixed."""
    if covariance == "kmeans":
        return n_clusters * n_features
    shape = n_features if covariance == "diag" else n_features * (n_features + 1) // 2
    return n_clusters * (1 + n_features + shape) - 1
