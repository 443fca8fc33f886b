"""What the release stored opens whole.

Expected values are read from the release's own tables and views with the bare drivers, before
fairsoft has touched the copy. Nothing here depends on how many migrations there are.
"""

import hashlib
import json
import shutil
import subprocess
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

NIGHTS = "select cast(as_of as text), verdict from fairsoft.current_runs where audit = 'customers'"
RELEASED_NIGHTS = [("2024-03-01", "pass"), ("2024-03-02", "pass"), ("2024-03-03", "fail")]
NEW_NIGHT = "run", "--direct", "--as-of", "2024-03-06"


@dataclass
class Warehouse:
    address: str
    kept: Path  # where the release looks for this warehouse's kept results
    backend: str

    def queries(self, texts):
        """The rows of each, over one connection."""
        if self.backend == "duckdb":
            with duckdb.connect(self.address, read_only=True) as connection:
                return [connection.sql(text).to_arrow_table().to_pylist() for text in texts]
        from adbc_driver_postgresql import dbapi

        def rows(text):
            with connection.cursor() as cursor:
                cursor.execute(text)
                return cursor.fetch_arrow_table().to_pylist()

        with dbapi.connect(self.address) as connection:
            return list(map(rows, texts))

    def query(self, text):
        return self.queries([text])[0]

    def columns(self):
        """Names and types, in order, for each table and view."""
        found = {}
        for row in self.query(
            "select cast(table_name as text) as t, cast(column_name as text) as c,"
            " cast(data_type as text) as type from information_schema.columns"
            " where table_schema = 'fairsoft' order by ordinal_position"
        ):
            found.setdefault(row["t"], []).append((row["c"], row["type"]))
        return found

    def contents(self, columns):
        """For each table and view, each row as exact text, with the number of times it occurs."""

        def as_text(name):
            texts = (f'cast("{column}" as text) as "{column}"' for column, _ in columns[name])
            return f"select {', '.join(texts)} from fairsoft.{name}"

        return {
            name: Counter(frozenset(row.items()) for row in rows)
            for name, rows in zip(columns, self.queries(map(as_text, columns)), strict=True)
        }


@pytest.fixture(params=["duckdb", "postgres"])
def warehouse(request, fairsoft, stored, unpack, tmp_path, monkeypatch):
    if request.param == "duckdb":
        address = str(tmp_path / "warehouse.duckdb")
        Path(address).write_bytes(unpack("warehouse.duckdb"))
        kept = Path(f"{address}.pending")
    else:
        server, name = request.getfixturevalue("postgres_server"), f"release_{uuid.uuid4().hex}"
        address = f"{server}/{name}"
        psql(f"{server}/postgres", f"create database {name}".encode())
        psql(address, unpack("postgres.sql"))
        # The release names the folder after the address, less its user, password and options.
        place = f"postgresql://{address.partition('@')[2]}"
        digest = hashlib.sha256(place.encode()).hexdigest()
        kept = tmp_path / "state" / "fairsoft" / f"{digest[:16]}.pending"
    shutil.copy(stored / "fairsoft.toml", tmp_path)
    monkeypatch.setenv("WAREHOUSE", address)
    return Warehouse(address, kept, request.param)


def psql(address, script):
    command = ["psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", address]
    subprocess.run(command, input=script, check=True, stdout=subprocess.DEVNULL)


def assert_it_reads(warehouse, fairsoft, sql):
    assert sorted(sql(NIGHTS)) == RELEASED_NIGHTS
    [(error,)] = sql("select error from fairsoft.runs where status = 'failed'")
    assert "income" in error
    assert sql("select distinct n_clusters from fairsoft.latest_sweep_metrics order by 1") == [
        (2,),
        (3,),
    ]
    runs = sql(
        "select audit, run_id from fairsoft.runs where status = 'completed' and"
        " (is_trial and as_of = '2024-03-02' or as_of = '2024-03-03' or as_of = '2024-03-01')"
        " order by audit, as_of"
    )
    first, trial, last, _, scores = (run_id for _, run_id in runs)
    for run_id, *arguments in [
        (last, "customers"),
        (first, "customers", "--as-of", "2024-03-01"),
        (trial, "customers", "--run", trial),
        (scores, "scores"),
    ]:
        fairsoft("report", *arguments, "-o", f"{run_id}.html")
        assert run_id in Path(f"{run_id}.html").read_text()
    # On the failing night 16 of 160 women are gold, and 80 of 160 men: a balance of 1/3.
    page = Path(f"{last}.html").read_text()
    assert ("0.33" in page, "süd" in page) == (True, True)


def test_it_is_read_as_it_is_and_left_so(warehouse, fairsoft, sql):
    columns = warehouse.columns()
    released = warehouse.contents(columns)
    assert [name for name, rows in released.items() if not rows] == []

    assert_it_reads(warehouse, fairsoft, sql)
    fairsoft("check", "--as-of", "2024-03-06")
    assert warehouse.columns() == columns
    assert warehouse.contents(columns) == released


def test_migrating_keeps_every_column_row_and_view(warehouse, fairsoft, sql):
    columns = warehouse.columns()
    released = warehouse.contents(columns)

    # A trial migrates the warehouse, and displaces nothing in the views.
    [trial] = json.loads(fairsoft(*NEW_NIGHT, "scores", "--trial", "--json").out)

    now = warehouse.columns()
    assert {name: now[name][: len(columns[name])] for name in columns} == columns
    for name, rows in warehouse.contents(columns).items():
        assert not released[name] - rows, name
        if name != "migrations":
            assert {dict(row)["run_id"] for row in rows - released[name]} <= {trial["run_id"]}, name
    assert_it_reads(warehouse, fairsoft, sql)


def test_a_new_night_follows_on_with_no_change_of_settings(warehouse, fairsoft, sql):
    outcomes = json.loads(fairsoft(*NEW_NIGHT, "--json").out)
    assert [(each["audit"], each["verdict"]) for each in outcomes] == [
        ("customers", "pass"),
        ("scores", "pass"),
    ]
    [(before, after, moved)] = sql(
        "select previous_balance, soft_balance, moved_share from fairsoft.trend"
        " where as_of = '2024-03-06' and is_audited and attribute = 'sex'"
    )
    assert (before, after, moved) == pytest.approx((1 / 3, 1, 64 / 320))
    assert changed_settings(sql, "2024-03-06") == set()
    fairsoft("report", "customers")
    assert outcomes[0]["run_id"] in Path("report.html").read_text()


@pytest.mark.parametrize("warehouse", ["duckdb"], indirect=True)
def test_an_edited_setting_is_the_only_change(warehouse, fairsoft, sql):
    config = Path("fairsoft.toml")
    config.write_text(config.read_text().replace("min_balance = 0.7", "min_balance = 0.6"))
    fairsoft(*NEW_NIGHT, "scores")
    assert changed_settings(sql, "2024-03-06") == {"thresholds.min_balance from 0.7 to 0.6"}


def changed_settings(sql, night):
    """Versions of packages may well differ from the release's."""
    rows = sql(
        "select trend.changes, runs.versions from fairsoft.trend join fairsoft.runs using (run_id)"
        f" where trend.as_of = '{night}' and runs.previous_run_id is not null"
    )
    assert rows
    return {
        change
        for changes, versions in rows
        for change in (changes.split("; ") if changes else [])
        if change.split()[0] not in json.loads(versions)
    }


def test_kept_results_are_published_whole_and_once(warehouse, stored, fairsoft, sql):
    archive = stored / f"{warehouse.backend}.pending.tar.xz"
    shutil.unpack_archive(archive, warehouse.kept, filter="data")
    kept = {}
    for part in warehouse.kept.glob("*.run/*.parquet"):
        rows = pq.read_table(part).to_pylist()
        kept.setdefault((part.parent.stem, part.name.split(".")[1]), []).extend(rows)
    assert {"runs", "cluster_metrics", "assignments"} <= {table for _, table in kept}

    for _ in range(2):
        fairsoft(*NEW_NIGHT, "scores")

    for (run_id, table), rows in kept.items():
        published = warehouse.query(f"select * from fairsoft.{table} where run_id = '{run_id}'")
        assert len(published) == len(rows), table
        # A part leaves out the columns that it has no values for.
        for names in {tuple(row) for row in rows}:
            expected = values([row for row in rows if tuple(row) == names], names)
            assert not expected - values(published, names), table
    assert list(warehouse.kept.glob("*")) == []
    assert sorted(sql(NIGHTS)) == [*RELEASED_NIGHTS, ("2024-03-05", "pass")]
    fairsoft("report", "customers")
    assert "2024-03-05" in Path("report.html").read_text()


def values(rows, names):
    def plain(value):
        if isinstance(value, list):
            return tuple(map(plain, value))
        return value if value == value else None  # NaN is stored as NULL.

    return Counter(tuple(plain(row[name]) for name in names) for row in rows)


def test_a_new_warehouse_has_every_released_column(warehouse, fairsoft, tmp_path):
    columns = warehouse.columns()
    drop = "drop schema fairsoft cascade"
    if warehouse.backend == "duckdb":
        with duckdb.connect(warehouse.address) as connection:
            connection.execute(drop)
    else:
        psql(warehouse.address, drop.encode())
    fairsoft(*NEW_NIGHT, "scores")
    now = warehouse.columns()
    assert {name: now[name][: len(columns[name])] for name in columns} == columns
