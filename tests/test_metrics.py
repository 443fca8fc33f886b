import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given

from fairsoft import metrics
from fairsoft.errors import InputError
from fairsoft.inputs import as_attributes
from tests.generated import generators, naive_balance

# Half of each group; cluster 0 is 40/60 and cluster 1 is 60/40.
LABELS = np.repeat([0, 0, 1, 1], [40, 60, 60, 40])
GROUPS = np.repeat(["a", "b", "a", "b"], [40, 60, 60, 40])


def test_balance_and_entropy_ratio_match_the_papers_program(real_data):
    known = json.loads((real_data / "paper" / "known_values.json").read_text())
    for name in "soft_balance", "entropy_ratio":
        found = getattr(metrics, name)(known["responsibilities"], known["groups"])
        assert found == pytest.approx(known[name], abs=1e-8)


@pytest.mark.parametrize("clustering", [LABELS, np.eye(2)[LABELS], np.array(["x", "y"])[LABELS]])
def test_a_case_worked_by_hand(clustering):
    entropy = -0.4 * math.log(0.4) - 0.6 * math.log(0.6)
    assert metrics.soft_balance(clustering, GROUPS) == pytest.approx(0.8)
    assert metrics.impact_ratio(clustering, GROUPS) == pytest.approx(2 / 3)
    assert metrics.soft_entropy(clustering, GROUPS) == pytest.approx(entropy)
    assert metrics.entropy_ratio(clustering, GROUPS) == pytest.approx(entropy / math.log(2))


def test_the_entropy_ratio_stays_under_one_where_the_printed_form_passes_it():
    labels = np.repeat([0, 0, 1, 1], [850, 50, 50, 50])
    groups = np.repeat(["a", "b", "a", "b"], [850, 50, 50, 50])
    # The minority's shares, 1/18 and 1/2, scale to 0.1 and 0.9.
    expected = -(0.1 * math.log(0.1) + 0.9 * math.log(0.9)) / math.log(2)
    assert metrics.entropy_ratio(labels, groups) == pytest.approx(expected)


def test_an_empty_cluster_changes_nothing():
    for name in metrics.__all__:
        metric = getattr(metrics, name)
        assert metric(np.eye(3)[LABELS], GROUPS) == metric(LABELS, GROUPS)


@pytest.mark.parametrize(
    "with_unknown",
    [
        [*GROUPS, None],
        [*GROUPS, float("nan")],
        np.append(GROUPS == "a", np.nan),
        pd.Series([*GROUPS, pd.NA], dtype="string"),
        pd.Categorical([*GROUPS, None]),
        pl.Series([*GROUPS.tolist(), None]),
    ],
    ids=lambda groups: type(groups).__name__,
)
def test_unknown_groups_are_left_out(with_unknown):
    assert metrics.soft_balance([*LABELS, 0], with_unknown) == pytest.approx(0.8)


@given(generators)
def test_balance_matches_plain_masks_and_bounds_the_impact_ratio(rng):
    table, groups = rng.dirichlet(np.ones(4), 50), rng.integers(rng.integers(2, 6), size=(50, 2))
    balance = metrics.soft_balance(table, groups)
    assert balance == pytest.approx(min(naive_balance(table, column) for column in groups.T))
    assert balance**2 <= metrics.impact_ratio(table, groups) <= balance
    assert 0 <= metrics.entropy_ratio(table, groups) <= 1


@pytest.mark.parametrize(
    ("clustering", "groups", "message"),
    [
        ([0, 1], ["a"], "2 records but 1 group values"),
        ([0, None], ["a", "b"], "1 labels are missing"),
        ([[0.5, 0.2], [1, 0]], ["a", "b"], "1 rows of responsibilities"),
        ([[1.5, -0.5], [np.nan, 0]], ["a", "b"], "2 rows of responsibilities"),
        ([0, 1], [None, None], "No record has a known group"),
    ],
)
def test_bad_input_is_explained(clustering, groups, message):
    with pytest.raises(InputError, match=message):
        metrics.soft_balance(clustering, groups)


@pytest.mark.parametrize("values", [["é", "b", "é", None], [3, 10, 3, None], [None] * 4])
def test_each_kind_of_column_gives_the_groups_of_a_list(values):
    def groups(column):
        (attribute,) = as_attributes(column, len(column))
        return attribute.groups, attribute.codes.tolist()

    kind = pl.Int64 if values[0] == 3 else pl.String
    for column in pl.Series(values, dtype=kind), pd.Series(values, dtype=object):
        assert groups(column) == groups(values)
    assert groups(pd.Series(values, dtype=object).astype("category")) == groups(values)
    assert groups(np.array(values[:3])) == groups(values[:3])
