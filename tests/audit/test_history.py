import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairsoft.audit import provenance
from fairsoft.audit.history import matching_order
from fairsoft.numerics.segmentation import Segmentation, crosstab
from tests.audit.harness import FITTED, QUICK, counted, people, two_segments

SEEDS = range(1, 4)


def fitted(**settings):
    return {"features": ["x", "y"], "model": QUICK | settings, "existing": None}


def blob_labels(site, model):
    """The commonest label of each blob."""
    return site.column(
        """
        select mode(label) from fairsoft.latest_assignments join people on row_key = id::text
        where model = $1 group by blob order by blob
        """,
        model,
    )


def aligned_by(site):
    sql = "select aligned_by from fairsoft.latest_runs join fairsoft.models using (run_id)"
    return site.column(f"{sql} order by model")


def test_on_a_first_run_the_models_are_numbered_like_the_existing_segments(site):
    site.load(people())
    for seed in SEEDS:
        site.run(features=["x", "y"], model=QUICK | {"random_state": seed})
        assert blob_labels(site, "blind") == blob_labels(site, "fair") == [0, 1, 2]
    assert aligned_by(site) == ["existing", None, "blind"]


@pytest.mark.parametrize(
    ("new_keys", "pruned", "basis"),
    [(12, False, "records"), (600, False, "profiles"), (12, True, "profiles")],
)
def test_clusters_keep_their_ids_from_night_to_night(site, new_keys, pruned, basis):
    site.load(people())
    site.run(1, **fitted())
    first = blob_labels(site, "fair")
    for seed in SEEDS:
        if pruned:
            site.execute("delete from fairsoft.assignments")
        site.load(people(seed=seed, first_id=seed * new_keys))
        site.run(1 + seed, **fitted(random_state=seed))
        assert blob_labels(site, "blind") == blob_labels(site, "fair") == first
    assert aligned_by(site) == [basis, basis]


def test_row_numbers_of_a_changed_file_are_not_taken_for_keys(site, tmp_path):
    keys = fitted() | {"table": None, "key": None, "file": tmp_path / "people.parquet"}
    for day in 1, 2:
        people().sample(fraction=1, shuffle=True, seed=day).write_parquet(keys["file"])
        site.run(day, **keys)
    assert aligned_by(site) == ["profiles", "profiles"]
    assert site.query("select distinct n_shared, moved_share from fairsoft.drift").rows() == [
        (0, None)
    ]


def test_ids_survive_a_change_in_the_number_of_clusters(site):
    site.load(people())
    site.run(1, **fitted())
    first = blob_labels(site, "blind")
    far = people(90, first_id=600).with_columns(
        x=pl.col("x") / 20 + 40, y=4000.0, blob=pl.lit(3, pl.Int64)
    )
    site.load(pl.concat([people(), far]))
    site.run(2, **fitted(n_clusters=4, random_state=1))
    assert blob_labels(site, "blind") == [*first, 3]
    site.load(people())
    site.run(3, **fitted(random_state=2))
    assert blob_labels(site, "blind") == first


def test_existing_segments_keep_their_ids_when_one_is_added_or_all_are_renamed(site):
    names = """
        select cluster_name from fairsoft.latest_runs join fairsoft.clusters using (run_id)
        order by cluster
    """
    site.load(counted({(sex, segment): 50 for sex in "fm" for segment in "bc"}))
    site.run(1)
    site.execute("update people set segment = 'a' where id % 10 = 0")
    site.run(2)
    assert site.column(names) == ["b", "c", "a"]
    assert site.query("select moved_share, size_shift from fairsoft.drift").row(0) == pytest.approx(
        (0.1, 0.1)
    )
    stored = "select label, responsibilities from fairsoft.latest_assignments where row_key = '0'"
    assert site.query(stored).row(0) == (2, [0, 0, 1])
    site.execute("update people set segment = translate(segment, 'abc', 'xzy')")
    site.run(3)
    assert site.column(names) == ["z", "y", "x"]


def test_thirty_nights_equal_up_to_rounding_raise_no_alert(site):
    random = np.random.default_rng(0)
    chance = random.uniform(0.2, 0.8, 600)
    for day in range(1, 31):
        tonight = chance + random.normal(0, 1e-7, 600)
        site.load(people().with_columns(p=tonight, q=1 - tonight))
        site.run(day, existing={"probabilities": ["p", "q"]}, thresholds={"max_balance_drop": 0})
    assert site.column("select is_alert from fairsoft.drift") == [False] * 29


def test_a_fall_in_balance_warns_and_shows_what_else_changed(site, monkeypatch):
    site.load(two_segments(250))
    site.run(1)
    site.load(two_segments(230))
    version = provenance.version
    monkeypatch.setattr(provenance, "version", lambda n: "99" if n == "numpy" else version(n))
    outcome = site.run(2, min_group_size=20)
    changes = f'min_group_size from 30 to 20; numpy from "{np.__version__}" to "99"'
    assert (outcome.verdict, outcome.exit_status) == ("warn", 0)
    assert all(words in outcome.drift_alerts[0] for words in ("1.000", "0.080", "4.0%", changes))
    trend = site.query("select balance_drop, changes from fairsoft.trend where is_alert")
    assert trend.rows() == [(pytest.approx(0.08), changes)]
    assert json.loads(site.column("select versions from fairsoft.latest_runs")[0])["numpy"] == "99"


def test_the_baseline_is_the_current_run_of_the_latest_earlier_date(site):
    site.load(two_segments(250))
    site.run(1)
    site.run(2)
    baseline = site.run(2)
    site.run(3, trial=True)
    site.attempt(3, table="nobody")
    site.run(9)
    site.run(4)
    rerun = site.run(4)
    sql = "select previous_run_id from fairsoft.runs where run_id = $1"
    assert site.column(sql, rerun.run_id) == [baseline.run_id]


def test_a_trial_raises_no_alert(site):
    site.load(two_segments(250))
    site.run(1)
    site.load(two_segments(230))
    outcome = site.run(2, trial=True)
    assert (outcome.verdict, outcome.drift_alerts) == ("pass", ())


def test_shuffled_rows_give_the_same_result(site):
    stored = "select * exclude (run_id) from fairsoft.latest_assignments order by model, row_key"
    tables = []
    for seed in 0, 1:
        site.load(people().sample(fraction=1, shuffle=True, seed=seed))
        site.run(**FITTED)
        tables.append(site.query(stored))
    assert tables[0].equals(tables[1])
    assert site.column("select count(distinct input_hash) from fairsoft.runs") == [1]


@given(st.integers(1, 8).flatmap(lambda count: st.permutations(range(count))))
def test_any_renumbering_is_undone(order):
    table = np.tile(0.5 * np.eye(len(order)) + 0.5 / len(order), (3, 1))
    original = Segmentation.of_probabilities(tuple("abcdefgh"[: len(order)]), table)
    shuffled = original.reordered(np.array(order))
    overlap = crosstab(original.labels, shuffled.labels, (len(order), len(order)))
    restored = shuffled.reordered(matching_order(overlap))
    assert restored.names == original.names
    assert np.array_equal(restored.labels, original.labels)
    assert np.array_equal(restored.responsibilities, table)
