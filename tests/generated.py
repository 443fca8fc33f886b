"""Generated inputs that tests of the numerics share."""

import numpy as np
from hypothesis import strategies as st

from fairsoft.numerics.mixture import Mixture

# Hypothesis draws the seed and the shape of a case; NumPy fills in the many numbers.
generators = st.integers(0, 2**32).map(np.random.default_rng)


def random_mixture(rng, n_clusters=3, n_features=2):
    factors = rng.normal(size=(n_clusters, n_features, n_features))
    return Mixture(
        rng.dirichlet(np.ones(n_clusters)),
        2 * rng.normal(size=(n_clusters, n_features)),
        factors @ factors.transpose(0, 2, 1) + 0.1 * np.eye(n_features),
    )


def wage_gap(n_records=400, seed=0):
    """Two features, of which the first differs by group."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(["a", "b"], n_records, p=[0.4, 0.6])
    features = rng.normal(size=(n_records, 2))
    features[:, 0] += 2 * (groups == "b")
    return features, groups


def naive_balance(table, groups):
    """Eq. 4 by plain masks. NaN is an unknown group."""
    known = groups == groups
    table, groups = np.asarray(table, dtype=float)[known], groups[known]
    ratios = [
        column[groups == group].sum() / column.sum() / np.mean(groups == group)
        for column in table.T
        if column.sum() > 0
        for group in set(groups)
    ]
    return min(min(ratios), 1 / max(ratios))
