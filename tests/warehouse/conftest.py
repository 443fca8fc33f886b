import pytest

from fairsoft.location import Location
from tests.audit.harness import Site, people


@pytest.fixture(autouse=True)
def own_spool(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def site(database):
    site = Site(database)
    site.load(people())
    return site


@pytest.fixture
def duck(tmp_path):
    site = Site(Location(str(tmp_path / "warehouse.duckdb")))
    site.load(people())
    return site
