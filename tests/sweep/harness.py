"""A small generated table with a wage gap, and a config that audits it."""

import json

import polars as pl

from tests.generated import wage_gap


def write_config(
    folder, audit="", *, name="pay", protected=("sex",), warehouse="w.duckdb", **columns
):
    """Writes the table and its config. `columns` adds to the table, and `audit` to the config."""
    features, groups = wage_gap(200)
    table = {"wage": features[:, 0], "age": features[:, 1], protected[0]: groups} | columns
    pl.DataFrame(table).write_parquet(folder / "pay.parquet")
    path = folder / "fairsoft.toml"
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
