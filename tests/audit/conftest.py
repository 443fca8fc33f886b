import pytest

from tests.audit.harness import Site


@pytest.fixture
def site(migrated):
    return Site(migrated)
