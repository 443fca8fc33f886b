"""An audit of 60M generated labels with `store_records = false`, beside the bare GROUP BY.

    python -m tests.benchmarks.pushdown [RECORDS]

Start-up is the same audit of 1,000 records. Each figure is the least of five turns.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS = 5
CONFIG = """
warehouse = "warehouse.duckdb"

[audits.people]
source = "{source}.duckdb"
table = "people"
protected = ["sex", "race"]
intersections = [["sex", "race"]]
existing.label = "segment"
store_records = false
"""
PEOPLE = """create table people as select n as id,
    ['Female', 'Male'][1 + cast(hash(n, 1) % 2 as integer)] as sex,
    ['Asian', 'Black', 'Other', 'White'][1 + cast(hash(n, 2) % 4 as integer)] as race,
    'tier ' || hash(n, 3) % 10 as segment
    from range({n_records}) as numbers(n)"""
GROUP_BY = "select sex, race, segment, count(*) from people group by all"
# In a process of its own, since a child inherits its parent's peak memory.
TIMED_SQL = """import duckdb, sys, time
connection = duckdb.connect(sys.argv[1])
connection.execute("set enable_progress_bar = false")
wall, cpu = time.perf_counter(), time.process_time()
connection.execute(sys.argv[2]).fetchall()
print(time.perf_counter() - wall, time.process_time() - cpu)"""


def sql(folder, source, statement):
    """Seconds on the clock and of CPU."""
    command = [sys.executable, "-c", TIMED_SQL, folder / f"{source}.duckdb", statement]
    return tuple(map(float, subprocess.check_output(command).split()))


def audit(folder, source):
    """Seconds on the clock and of CPU, and the peak resident memory in MB."""
    (folder / "fairsoft.toml").write_text(CONFIG.format(source=source))
    command = [Path(sys.executable).with_name("fairsoft"), "run", "--direct"]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit("The audit could not run.")
    unit = 1 if sys.platform == "darwin" else 1024
    cpu = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start, cpu, usage.ru_maxrss * unit / 1e6


if __name__ == "__main__":
    n_records = int(sys.argv[1]) if sys.argv[1:] else 60_000_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sql(folder, "small", PEOPLE.format(n_records=1000))
        sql(folder, "large", PEOPLE.format(n_records=n_records))
        turns = [
            (sql(folder, "large", GROUP_BY), audit(folder, "small"), audit(folder, "large"))
            for _ in range(TURNS)
        ]
    for place, clock in enumerate(["Wall", "CPU"]):
        bare, start_up, whole = (
            min(run[place] for run in runs) for runs in zip(*turns, strict=True)
        )
        print(
            f"{clock}: GROUP BY {bare:.2f} s, start-up {start_up:.2f} s, audit {whole:.2f} s",
            end="",
        )
        print(f"; ratio beyond start-up {(whole - start_up) / bare:.2f}")
    print(f"Peak memory {max(whole[2] for _, _, whole in turns):.0f} MB")
