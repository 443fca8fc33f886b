"""These tests use only what commit 626dbcd documents, so they pass against that commit too."""

import json
import lzma
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from fairsoft.cli import main


class Printed(NamedTuple):
    out: str
    err: str


@pytest.fixture
def fairsoft(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def fairsoft(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["fairsoft", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = Printed(*capsys.readouterr())
        assert ending.value.code == status, printed
        return printed

    return fairsoft


@pytest.fixture
def sql(fairsoft):
    """The rows of a query, as tuples."""
    return lambda query: [
        tuple(row.values()) for row in json.loads(fairsoft("sql", query, "--format", "json").out)
    ]


@pytest.fixture(scope="session")
def stored():
    """The folder of what the release wrote; see write_stored.py."""
    return Path(__file__).parent / "stored"


@pytest.fixture(scope="session")
def unpack(stored):
    return lambda name: lzma.decompress((stored / f"{name}.xz").read_bytes())
