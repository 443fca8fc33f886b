import shutil

import pytest

from fairsoft.location import Location
from fairsoft.warehouse.schema import writing
from tests.audit.harness import Site


@pytest.fixture(scope="session")
def empty_warehouse(tmp_path_factory):
    """Copying one is far quicker than making its tables."""
    path = tmp_path_factory.mktemp("empty") / "warehouse.duckdb"
    with writing(Location(str(path)), wait=0):
        pass
    return path


@pytest.fixture
def site(tmp_path, empty_warehouse):
    return Site(Location(shutil.copy(empty_warehouse, tmp_path)))
