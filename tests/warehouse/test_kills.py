"""A killed run is stored whole or not at all.

FAIRSOFT_KILLS sets the number of kills, and `pytest -s` prints where they landed.
"""

import multiprocessing
import os
import random
import time
from collections import Counter
from contextlib import contextmanager

from fairsoft.audit import steps
from fairsoft.audit.request import Request
from fairsoft.warehouse.schema import writing
from tests.audit.harness import Site, night, people

N_KILLS = int(os.environ.get("FAIRSOFT_KILLS", 3))
# More than one of DuckDB's row groups, so that rows reach the file before the commit.
N_ROWS = 130_000
ROWS_OF_A_RUN = {
    "assignments": N_ROWS,
    "cluster_metrics": 6,
    "clusters": 3,
    "metrics": 1,
    "models": 1,
    "profiles": 3,
    "proxies": 1,
    "reasons": 1,
}


def audit_and_tell(config, stages):
    stages.put("reading")
    attempt = steps.begin(config, Request("people", night(1)))
    records = steps.read(attempt)
    assessment = steps.assess(attempt, records, None, steps.recall(attempt, records))
    stages.put("writing")
    steps.publish(attempt, assessment)
    stages.put("done")


@contextmanager
def killed_at_exit(config, started):
    """Another process that has just `started` a stage, and the queue of its later stages."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fairsoft.audit.steps"])
    stages = context.Queue()
    process = context.Process(target=audit_and_tell, args=(config, stages))
    process.start()
    try:
        while stages.get(timeout=120) != started:
            pass
        yield stages
    finally:
        process.kill()
        process.join()


def test_kills_leave_no_partial_run(database):
    site = Site(database)
    site.load(people(N_ROWS))
    config = site.config(features=["x"], keep_runs=2)
    with killed_at_exit(config, "writing") as stages:
        began = time.monotonic()
        assert stages.get(timeout=120) == "done"
        write_time = time.monotonic() - began

    moments, tally = random.Random(0), Counter()
    for kill in range(N_KILLS):
        stage = "reading" if kill % 5 == 4 else "writing"
        before = site.column("select count(*) from fairsoft.runs")[0]
        with killed_at_exit(config, stage) as stages:
            delay = moments.uniform(0, 1.1 * write_time)
            time.sleep(delay)
            while not stages.empty():
                stage = stages.get()
        if stage == "done":
            write_time = min(write_time, delay)  # The first write may have been a slow one.

        # The writers' turn comes only after any commit that the server is still finishing.
        with writing(database, wait=60):
            pass
        runs = site.column("select run_id from fairsoft.runs order by started_at")
        for table, count in ROWS_OF_A_RUN.items():
            stored = site.query(f"select run_id, count(*) from fairsoft.{table} group by 1")
            kept = runs[-2:] if table == "assignments" else runs
            assert dict(stored.rows()) == dict.fromkeys(kept, count)
        assert site.column("select run_id from fairsoft.latest_metrics") == runs[-1:]
        tally[stage, "stored" if len(runs) > before else "absent"] += 1

    print(dict(tally))
    assert site.run(2).verdict == "pass"
