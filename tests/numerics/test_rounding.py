import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, milp

from fairsoft import FairSoftClustering
from fairsoft.numerics.balance import rounding
from tests.generated import generators


def kept(table, labels):
    return table[np.arange(len(table)), labels].sum(dtype=float)


def most_probability(table):
    n_records, n_clusters = table.shape
    mass = table.sum(axis=0).round(9)
    one_label = LinearConstraint(np.kron(np.eye(n_records), np.ones(n_clusters)), 1, 1)
    counts = LinearConstraint(np.tile(np.eye(n_clusters), n_records), np.floor(mass), np.ceil(mass))
    return -milp(-table.ravel(), constraints=[one_label, counts], integrality=1).fun


@given(generators, st.integers(1, 60), st.integers(1, 6), st.booleans())
def test_labels_keep_the_most_probability_that_the_counts_allow(rng, n_records, n_clusters, ties):
    table = rng.dirichlet(rng.uniform(0.1, 3, n_clusters), n_records)
    if ties:
        table = table[rng.integers(min(3, n_records), size=n_records)]
    labels = rounding.round_cell(table)
    assert np.abs(np.bincount(labels, minlength=n_clusters) - table.sum(axis=0)).max() < 1
    assert kept(table, labels) == pytest.approx(most_probability(table), rel=1e-4)


@pytest.mark.parametrize("n_distinct", [5, 60_000])
def test_a_large_cell_is_rounded_as_well_as_if_solved_whole(monkeypatch, n_distinct):
    rng = np.random.default_rng(0)
    table = rng.dirichlet([3, 1, 0.5, 0.1], n_distinct)[rng.integers(n_distinct, size=60_000)]
    table = table.astype(np.float32)
    labels = rounding.round_cell(table)
    monkeypatch.setattr(rounding, "WHOLE_RECORDS", len(table))
    assert np.abs(np.bincount(labels) - table.sum(axis=0, dtype=float)).max() < 1
    assert kept(table, labels) == pytest.approx(kept(table, rounding.round_cell(table)), rel=1e-5)


def test_hard_rows_keep_their_labels():
    labels = np.random.default_rng(0).integers(4, size=50_000)
    np.testing.assert_array_equal(rounding.round_cell(np.eye(4)[labels]), labels)


@pytest.mark.parametrize("noise", [1e-8, 1e-10, 1e-11, 1e-12, 1e-15])
def test_near_ties_do_not_send_records_round_in_circles(noise):
    rng = np.random.default_rng(0)
    table = rng.dirichlet(np.ones(10)) + noise * rng.random((2000, 10))
    labels = rounding.round_cell(table)
    assert np.abs(np.bincount(labels, minlength=10) - table.sum(axis=0)).max() < 1


@pytest.mark.parametrize("fairlets", ["none", "mwd"])
def test_errors_do_not_add_up_over_a_groups_many_cells(fairlets):
    rng = np.random.default_rng(0)
    groups = rng.integers([2, 16, 12], size=(3000, 3))
    features = rng.normal(size=(3000, 2)) + groups[:, :1]
    model = FairSoftClustering(8, fairlets=fairlets).fit(features, sensitive_features=groups)
    errors = np.eye(8)[model.labels_] - model.responsibilities_
    # A group spans 24 to 192 cells, each of which may be a record off.
    for column in groups.T:
        assert max(np.abs(errors[column == g].sum(axis=0)).max() for g in set(column)) < 3
