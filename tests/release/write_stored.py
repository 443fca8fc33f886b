"""How the files in stored/ were made. They are evidence: never write them with later code.

    python tests/release/write_stored.py COMMAND ADDRESS

COMMAND is the `fairsoft` of a checkout of commit 626dbcd, and ADDRESS is that of an empty
PostgreSQL database. `pg_dump` must be on the path.
"""

import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
from adbc_driver_postgresql import dbapi

STORED = Path(__file__).parent / "stored"

# Segments follow the id, and so are fair, but on night 3 few women are gold. Night 4 has a record
# without an income. Night 6 is left for the tests to audit.
CUSTOMERS = """
    create schema bank;
    create table bank.customers as
    select
        date '2024-03-01' + cast(day - 1 as integer) as night,
        id,
        case when id % 2 = 0 then 'F' else 'M' end as sex,
        case when id % 4 < 2 then 'north' else 'süd' end as region,
        case when day <> 4 or id > 1 then id * 37 % 101 + id % 2 * 40 + day end as income,
        20 + id * 13 % 53 as age,
        case when id % 8 < 4 and (day <> 3 or id % 2 = 1 or id % 5 = 0) then 'gold' else 'basic' end
            as segment,
        cast(id % 7 + 1 as double precision) / 8 as p_gold
    from generate_series(1, 6) as days(day), generate_series(1, 320) as ids(id)
"""
# Arguments, and the exit status that they must give.
HISTORY = [
    ("run --direct --as-of 2024-03-01", 0),
    ("run --direct --as-of 2024-03-02", 0),
    ("run --direct --as-of 2024-03-03", 1),
    ("run customers --direct --as-of 2024-03-02 --trial", 0),
    ("run customers --direct --as-of 2024-03-04", 2),
    ("sweep customers --direct --as-of 2024-03-03 --clusters 2,3 --seeds 2", 0),
]
KEPT = ("run customers --direct --as-of 2024-03-05", 2)


def fairsoft(command, warehouse, arguments, status):
    settings = os.environ | {"WAREHOUSE": warehouse, "XDG_STATE_HOME": str(Path.cwd())}
    assert subprocess.run([command, *arguments.split()], env=settings).returncode == status


def write_duckdb(command):
    name = "warehouse.duckdb"
    with duckdb.connect(name, config={"storage_compatibility_version": "v1.4.0"}) as connection:
        connection.execute(CUSTOMERS)
    for step in HISTORY:
        fairsoft(command, name, *step)
    with duckdb.connect(name, read_only=True):
        fairsoft(command, name, *KEPT)
    (STORED / "warehouse.duckdb.xz").write_bytes(lzma.compress(Path(name).read_bytes()))
    shutil.make_archive(STORED / "duckdb.pending", "xztar", f"{name}.pending")


def write_postgres(command, address):
    with closing(dbapi.connect(address, autocommit=True)) as connection:
        for statement in CUSTOMERS.split(";"):
            connection.cursor().execute(statement)
        for step in HISTORY:
            fairsoft(command, address, *step)
        with connection.cursor() as cursor:
            cursor.execute(f"select pg_advisory_lock({int.from_bytes(b'fairsoft')})::text")
            cursor.fetchall()
        fairsoft(command, address, *KEPT)
    dump = subprocess.check_output(["pg_dump", "--no-owner", "--no-privileges", address])
    # Older versions of psql do not know these commands.
    dump = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)
    (STORED / "postgres.sql.xz").write_bytes(lzma.compress(dump))
    [kept] = Path("fairsoft").glob("*.pending")
    shutil.make_archive(STORED / "postgres.pending", "xztar", kept)


if __name__ == "__main__":
    command, address = Path(sys.argv[1]).absolute(), sys.argv[2]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        shutil.copy(STORED / "fairsoft.toml", ".")
        write_duckdb(command)
        write_postgres(command, address)
