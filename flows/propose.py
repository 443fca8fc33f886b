"""Proposing a scorecard as a flow: a task each to read, fit, test and store."""

from pathlib import Path

from prefect import flow
from prefect.runtime import flow_run as this_run

from fairsoft.config import load_config
from fairsoft.scorecard.proposal import Wish, propose
from fairsoft.scorecard.stored import Proposal

from .server import any_server
from .tasks import run_task


@flow(
    name="fairsoft-propose",
    flow_run_name=lambda: this_run.parameters["wish"].name,
    persist_result=False,
    retries=0,
)
def propose_flow(config_path: Path, wish: Wish) -> Proposal:
    """Propose one scorecard. Parameters are stored, so the config is given by its path."""
    return propose(load_config(config_path), wish, run_task, this_run.id)


def launch_proposal(config_path: Path, wish: Wish) -> Proposal:
    """What `fairsoft propose` calls."""
    with any_server():
        return propose_flow(config_path.resolve(), wish)
