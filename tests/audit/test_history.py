from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairsoft.audit.history import matching_order
from fairsoft.audit.run import Request, run_audit
from fairsoft.numerics.segmentation import Segmentation, crosstab
from fairsoft.warehouse.schema import SQL
from tests.audit.harness import FITTED, QUICK, Site, counted, night, people, two_segments

SEEDS = range(1, 4)
MORNING_CHECK = SQL.joinpath("examples", "morning_check.sql").read_text("utf-8").rstrip(";\n")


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


@pytest.mark.parametrize("store_records", [True, False])
@pytest.mark.parametrize("new_name", ["A", "gold"])
def test_a_renamed_segment_keeps_its_history_and_moves_nobody(site, new_name, store_records):
    site.load(two_segments(100))
    site.run(1, store_records=store_records)
    site.execute(f"update people set segment = '{new_name}' where segment = 'a'")
    outcome = site.run(2, store_records=store_records)
    assert f'Segment "a" is taken to have been renamed "{new_name}"' in outcome.notes[0]
    assert (outcome.data_alerts, outcome.standing) == ((), ("Failing since 2024-03-01.",))
    moves = site.query("select moved_share, size_shift from fairsoft.drift").row(0)
    assert moves == (0 if store_records else None, 0)
    site.run(3, store_records=store_records)
    assert set(site.column("select since from fairsoft.violations")) == {night(1)}


def test_a_new_segment_under_a_freed_name_has_no_history(site):
    site.load(counted({(sex, segment): 50 for sex in "fm" for segment in "ab"}))
    site.run(1)
    site.execute("update people set segment = 'z' where segment = 'a'")
    site.run(2)
    site.execute("update people set segment = 'a' where id % 5 = 0")
    site.run(3)
    lineages = "select lineage from fairsoft.latest_runs join fairsoft.clusters using (run_id)"
    assert site.column(f"{lineages} order by cluster_name") == ["a (2024-03-03)", "b", "a"]


def test_verdicts_and_violations_say_since_when(database):
    site = Site(database)
    fair = {(sex, segment): 300 for sex in "fm" for segment in "abc"}
    few_in_a = fair | {("f", "a"): 150, ("f", "b"): 375, ("f", "c"): 375}
    also_in_b = few_in_a | {("f", "b"): 150, ("f", "c"): 600}
    keys = {"thresholds": {"min_balance": 0, "min_impact_ratio": 0.7}}
    outcomes = []
    for day, counts in enumerate([fair, fair, few_in_a, few_in_a, also_in_b], 1):
        site.load(counted(counts))
        outcomes.append(site.run(day, **keys))
    expected = [(True, night(1)), (False, night(1)), (True, night(3)), *[(False, night(3))] * 2]
    assert [(each.is_new, each.verdict_since) for each in outcomes] == expected
    stored = site.query("select is_new, verdict_since from fairsoft.verdicts order by as_of")
    assert stored.rows() == expected
    assert outcomes[2].standing == ("New: on 2024-03-02 the verdict was pass.",)
    assert outcomes[4].standing == (
        "Failing since 2024-03-03.",
        'Newly failing: "m" (sex) in segment "c", "f" (sex) in segment "b".',
        'Still failing: "f" (sex) in segment "a" since 2024-03-03.',
    )
    cells = "select cluster_name, since, is_new from fairsoft.violations order by cluster_name"
    assert site.query(cells).rows() == [
        ("a", night(3), False),
        ("b", night(5), True),
        ("c", night(5), True),
    ]


def test_the_trend_follows_a_rerun_of_an_earlier_night(site):
    for day, women_in_a in (1, 250), (2, 135), (3, 135), (2, 250):
        site.load(two_segments(women_in_a))
        site.run(day)
    columns = "previous_balance, soft_balance, balance_drop, is_baseline_replaced"
    last = site.query(f"select {columns} from fairsoft.trend order by as_of").row(-1)
    assert last == pytest.approx((1, 0.54, 0.46, True))
    assert site.query("select is_new, verdict_since from fairsoft.latest_runs").row(0) == (
        True,
        night(3),
    )


def test_a_run_dated_ahead_says_so_and_hides_no_later_run(database):
    site, today = Site(database), datetime.now(UTC).date()
    site.load(two_segments(250))
    config = site.config(keep_runs=1)
    ahead = run_audit(config, Request("people", today + timedelta(365)))
    assert "dated ahead" in ahead.standing[0]
    latest = "select run_id, is_dated_ahead from fairsoft.latest_runs"
    assert site.query(latest).rows() == [(ahead.run_id, True)]
    assert "dated ahead" in site.query(MORNING_CHECK)["message"].item()
    ordinary = run_audit(config, Request("people", today + timedelta(1)))
    assert site.query(latest).rows() == [(ordinary.run_id, False)]
    assert ordinary.standing == ("New: no earlier date has a result.",)
    assert site.column("select count(*) from fairsoft.latest_assignments") == [1000]


def test_the_morning_check_shows_a_broken_night_but_not_a_mistyped_year(database):
    site = Site(database)
    site.load(two_segments(250))
    site.run(1)
    next_year = datetime.now(UTC).date() + timedelta(365)
    run_audit(site.config(table="nobody"), Request("people", next_year))
    assert site.query(MORNING_CHECK)["as_of", "verdict"].rows() == [(night(1), "pass")]
    error = site.attempt(2, table="nobody").error
    shown = site.query(MORNING_CHECK)["as_of", "verdict", "message"]
    assert shown.rows() == [(night(2), "could not run", error)]
    site.run(2)
    assert site.query(MORNING_CHECK)["as_of", "verdict"].rows() == [(night(2), "pass")]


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
