"""Members and audits on a loopback Dask cluster of two worker processes."""

import json
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from fairsoft.audit import run as steps
from fairsoft.audit.run import Request
from fairsoft.config import load_config
from fairsoft.flows.audit import run_audit
from tests.audit.harness import night
from tests.flows.harness import MODEL, PATIENCE, Project, audit

distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
pytestmark = pytest.mark.usefixtures("prefect_server")

ENSEMBLE = MODEL.replace("n_runs = 2", "n_runs = 6")
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client, and a function that brings the number of workers up to two."""
    host = Project(tmp_path_factory.mktemp("cluster"))
    contact = "--scheduler-file", host.folder / "scheduler.json"
    options = "--nthreads", 1, "--no-nanny", "--preload", "fairsoft.flows", "--local-directory", "."
    with ExitStack() as stack:
        stack.enter_context(host.start("dask", "scheduler", "--port", 0, *contact, *LOOPBACK))
        client = distributed.Client(scheduler_file=contact[1], set_as_default=False)
        stack.callback(client.close)

        def replenish():
            for _ in range(2 - len(client.nthreads())):
                stack.enter_context(host.start("dask", "worker", *contact, *options, *LOOPBACK))
            client.wait_for_workers(2, timeout=PATIENCE)

        yield client, replenish


@pytest.fixture
def client(cluster):
    client, replenish = cluster
    replenish()
    return client


def assignments(project, run_id):
    sql = "select * exclude (run_id) from fairsoft.assignments where run_id = $1 order by all"
    return project.query(sql, run_id).rows()


def local_result(project, name="people"):
    outcome = steps.run_audit(load_config(project.path), Request(name, night(1)))
    assert outcome.error is None
    return assignments(project, outcome.run_id)


def workers_of(tasks, prefix):
    return {task["worker"] for task in tasks if task["key"].startswith(prefix)}


def test_both_workers_fit_members_and_the_result_is_the_local_one(project, client):
    project.configure(f'dask = "{client.scheduler.address}"', audit(more=ENSEMBLE))
    with distributed.get_task_stream(client) as stream:
        outcome = run_audit(project.path, Request("people", night(1)))
    assert outcome.error is None
    assert len(workers_of(stream.data, "fit")) == 2
    assert assignments(project, outcome.run_id) == local_result(project)


def test_the_audits_of_one_run_go_to_the_cluster(project, client):
    audits = audit("a", MODEL), audit("broken", table="nobody"), audit("b", MODEL)
    project.configure(f'dask = "{client.scheduler.address}"', *audits)
    with distributed.get_task_stream(client) as stream:
        run = project.fairsoft("run", "--json", "--as-of", night(1))
    first, broken, last = json.loads(run.out)
    assert (run.status, "nobody" in broken["error"]) == (2, True)
    assert len(workers_of(stream.data, "_audit")) == 2
    assert assignments(project, first["run_id"]) == local_result(project, "a")
    assert assignments(project, last["run_id"]) == local_result(project, "b")


def test_a_worker_that_is_killed_while_fitting_changes_nothing(project, client):
    def doom(dask_worker):
        def transition(key, start, finish, **details):
            if key.startswith("fit") and finish == "executing":
                psutil.Process().kill()

        dask_worker.plugins["doom"] = SimpleNamespace(transition=transition)

    client.run(doom, workers=[min(client.nthreads())])
    project.configure(f'dask = "{client.scheduler.address}"', audit(more=ENSEMBLE))
    outcome = run_audit(project.path, Request("people", night(1)))
    assert (outcome.error, len(client.nthreads())) == (None, 1)
    assert assignments(project, outcome.run_id) == local_result(project)


def test_without_a_scheduler_each_audit_says_so(project, closed_port):
    project.configure(f'dask = "tcp://127.0.0.1:{closed_port}"', audit("a", MODEL), audit("b"))
    run = project.fairsoft("run", "--json", DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="0.2s")
    fitted, plain = json.loads(run.out)
    assert ("No Dask scheduler" in fitted["error"], fitted["verdict"]) == (True, "pass")
    assert (plain["error"], run.status, "Traceback" in run.err) == (None, 0, False)


def test_without_the_extra_the_message_names_it(project, closed_port, monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_dask.task_runners", None)
    project.configure(f'dask = "tcp://127.0.0.1:{closed_port}"', audit(more=MODEL))
    assert "Install fairsoft[dask]" in run_audit(project.path, Request("people")).error
