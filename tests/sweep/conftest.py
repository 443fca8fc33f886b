"""A small generated table with a wage gap, and a config that audits it."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

from fairsoft.cli import app
from tests.generated import wage_gap


@pytest.fixture
def config_path(tmp_path):
    """Writes the table and its config. `columns` adds to the table, and `audit` to the config."""

    def write(audit="", *, name="pay", protected=("sex",), warehouse="w.duckdb", **columns):
        features, groups = wage_gap(200)
        table = {"wage": features[:, 0], "age": features[:, 1], protected[0]: groups} | columns
        pl.DataFrame(table).write_parquet(tmp_path / "pay.parquet")
        path = tmp_path / "fairsoft.toml"
        path.write_text(
            f"""
            warehouse = "{warehouse}"
            lock_wait = 0
            [audits.{json.dumps(name)}]
            file = "pay.parquet"
            features = ["wage", "age"]
            protected = {json.dumps(protected)}
            {audit or "model.n_runs = 2"}
            """
        )
        return path

    return write


@pytest.fixture
def fairsoft(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))
