"""The sweep through Prefect."""

import duckdb
import pytest
from prefect import get_client

from tests.cli.harness import fairsoft
from tests.sweep.harness import write_config

SWEEP = ["sweep", "pay", "--clusters", "2-3", "--seeds", "2"]


@pytest.fixture(autouse=True)
def folder(prefect_server, tmp_path, monkeypatch):
    write_config(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_the_flow_stores_what_the_direct_sweep_stores():
    for arguments in SWEEP, [*SWEEP, "--direct"]:
        result = fairsoft(*arguments)
        assert result.exit_code == 0, result.stderr
    with duckdb.connect("w.duckdb", read_only=True) as connection:
        rows = connection.sql(
            """select flow_run_id, sweep_values.* exclude (sweep_id)
            from fairsoft.sweep_values join fairsoft.sweeps using (sweep_id) order by all"""
        ).fetchall()
    by_flow, direct = ([row[1:] for row in rows if bool(row[0]) is kind] for kind in (True, False))
    assert by_flow == direct != []
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(rows[0][0])
    assert (run.name, run.state_name) == ("pay", "Completed")


def test_a_broken_source_gives_one_message(tmp_path):
    (tmp_path / "pay.parquet").unlink()
    result = fairsoft(*SWEEP)
    assert result.exit_code == 2
    assert "pay.parquet" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
