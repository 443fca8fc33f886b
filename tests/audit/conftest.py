import pytest

from fairsoft.location import Location
from tests.audit.harness import Site


@pytest.fixture
def site(tmp_path):
    return Site(Location(str(tmp_path / "warehouse.duckdb")))
