"""Whole audits of 1M and 10M records, write included: wall time and peak memory.

    FAIRSOFT_DATA=folder python -m tests.benchmarks.audit [--direct]

Each size runs for two nights, as the second also reads the first back to measure drift.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import polars as pl

from tests import public_data

CONFIG = """
warehouse = "warehouse.duckdb"

[audits.adult]
table = "people"
key = "id"
features = ["a", "b", "c", "d", "e"]
protected = ["sex"]
model = { n_clusters = 10, fairlets = "none" }
"""


def write_source(folder, n_records):
    features, groups = public_data.resampled_adult(Path(os.environ["FAIRSOFT_DATA"]), n_records)
    people = pl.DataFrame(features, schema=list("abcde")).hstack(groups).with_row_index("id")
    with duckdb.connect(folder / "warehouse.duckdb") as connection:
        connection.from_arrow(people.to_arrow()).create("people")
    (folder / "fairsoft.toml").write_text(CONFIG)


def audit(folder, night):
    """Seconds, and the peak resident memory in GB."""
    command = [Path(sys.executable).with_name("fairsoft"), "run", "--as-of", night, *sys.argv[1:]]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The audit failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9


def two_nights(n_records):
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child inherits its parent's peak memory.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_source, Path(folder), n_records).result()
        return [audit(folder, night) for night in ("2026-01-01", "2026-01-02")]


if __name__ == "__main__":
    two_nights(10_000)  # compiles the kernels
    small, large = two_nights(1_000_000), two_nights(10_000_000)
    for night, (one, ten) in enumerate(zip(small, large, strict=True), start=1):
        print(f"Night {night}: 1M {one[0]:.0f} s, {one[1]:.2f} GB", end="")
        print(f"; 10M {ten[0]:.0f} s, {ten[1]:.2f} GB; time ratio {ten[0] / one[0]:.1f}")
