"""A fairlet decomposition by the method and solver that the settings name."""

import numpy as np

from fairsoft.numerics.arrays import Floats, Ints
from fairsoft.numerics.distance import parallel_distance_matrix
from fairsoft.numerics.fairlets.blocked import blocked_hubs
from fairsoft.numerics.fairlets.centres import fairlet_means, fairlet_medoids, numbered
from fairsoft.numerics.fairlets.exact import exact_edges
from fairsoft.numerics.fairlets.flow import flow_edges
from fairsoft.numerics.fairlets.sides import Sides
from fairsoft.numerics.fairlets.stars import solve_stars
from fairsoft.numerics.fairlets.tree import tree_hubs
from fairsoft.numerics.mixture import Mixture
from fairsoft.numerics.settings import Settings

# Up to here the optimum takes no longer than the blocked solver's passes.
AUTO_EXACT_RECORDS = 2_000


def decompose(
    points: Floats, sides: Sides, blind: Mixture, settings: Settings, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Each record's fairlet, (records,), and the fairlets' centres, (fairlets, features)."""
    metric = pairing_metric(blind, settings)
    paired = np.flatnonzero(sides.paired)
    hubs = np.arange(len(points))
    hubs[paired] = paired[_hubs(points[paired], sides, metric, settings, rng)]
    fairlets = numbered(hubs)
    if settings.fairlets == "tree":
        return fairlets, fairlet_medoids(metric, points, fairlets)
    return fairlets, fairlet_means(points, fairlets)


def pairing_metric(blind: Mixture, settings: Settings) -> Mixture:
    """Under one standard normal component, the model-weighted distance is Euclidean."""
    if settings.fairlets == "mwd":
        return blind
    n_features = blind.means.shape[1]
    return Mixture.spherical(np.zeros((1, n_features)), np.ones(n_features))


def _hubs(
    points: Floats, sides: Sides, metric: Mixture, settings: Settings, rng: np.random.Generator
) -> Ints:
    side, size, solver = sides.in_largest, sides.size, settings.solver
    if settings.fairlets == "tree":
        return tree_hubs(points, side, size, rng)
    if solver == "blocked" or (solver == "auto" and len(points) > AUTO_EXACT_RECORDS):
        return blocked_hubs(points, side, size, metric, rng)
    edges = flow_edges if solver == "flow" else exact_edges
    return solve_stars(points, side, size, metric, parallel_distance_matrix, edges)
