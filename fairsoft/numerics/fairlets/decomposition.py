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
    paired = np.flatnonzero(sides.paired)
    hubs = np.arange(len(points))
    hubs[paired] = paired[_hubs(points[paired], sides, blind, settings, rng)]
    fairlets = numbered(hubs)
    centres = fairlet_medoids if settings.fairlets == "tree" else fairlet_means
    return fairlets, centres(points, fairlets)


def _hubs(
    points: Floats, sides: Sides, blind: Mixture, settings: Settings, rng: np.random.Generator
) -> Ints:
    if settings.fairlets == "tree":
        return tree_hubs(points, sides.major, sides.size, rng)
    metric = blind if settings.fairlets == "mwd" else _euclidean(points.shape[1])
    solver = settings.solver
    if solver == "blocked" or (solver == "auto" and len(points) > AUTO_EXACT_RECORDS):
        return blocked_hubs(points, sides.major, sides.size, metric, rng)
    edges = flow_edges if solver == "flow" else exact_edges
    return solve_stars(points, sides.major, sides.size, metric, parallel_distance_matrix, edges)


def _euclidean(n_features: int) -> Mixture:
    """Under one standard normal component, the model-weighted distance is Euclidean."""
    return Mixture.spherical(np.zeros((1, n_features)), np.ones(n_features))
