import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from fairsoft.ensemble import combine, uncertainty
from fairsoft.errors import InputError
from tests.generated import generators


@given(generators, st.integers(1, 8))
def test_a_table_and_its_column_permutation_give_the_table_back(rng, n_clusters):
    table = rng.dirichlet(np.ones(n_clusters), 30)
    np.testing.assert_allclose(combine([table, table[:, rng.permutation(n_clusters)]]), table)


@given(generators, st.integers(1, 6))
def test_the_ensemble_ignores_column_order(rng, n_members):
    tables = rng.dirichlet(np.ones(4), (n_members, 30))
    orders = [rng.permutation(4) for _ in tables]
    shuffled = [table[:, order] for table, order in zip(tables, orders, strict=True)]
    np.testing.assert_allclose(combine(shuffled), combine(tables)[:, orders[0]])


@given(generators)
def test_two_tables_are_aligned_as_trying_every_order_would(rng):
    first, second = rng.dirichlet(np.ones(4), (2, 20))
    candidates = (second[:, order] for order in itertools.permutations(range(4)))
    nearest = min(candidates, key=lambda table: ((table - first) ** 2).sum())
    np.testing.assert_allclose(combine([first, second]), (first + nearest) / 2)


def test_uncertainty_is_each_rows_entropy():
    table = np.array([[1, 0, 0], [0.5, 0.5, 0], [0.2, 0.3, 0.5]])
    np.testing.assert_allclose(uncertainty(table), entropy(table, axis=1), atol=1e-6)


@pytest.mark.parametrize("tables", [[], [np.eye(2), np.eye(3)]])
def test_tables_must_share_a_shape(tables):
    with pytest.raises(InputError, match="one shape"):
        combine(tables)
