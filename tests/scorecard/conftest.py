import shutil

import pytest

from fairsoft.location import Location
from tests.scorecard.harness import Bank, customers


@pytest.fixture
def bank(migrated):
    return Bank(migrated)


@pytest.fixture(scope="session")
def proposed(tmp_path_factory):
    """A warehouse that holds the customers and their repair, and that repair."""
    bank = Bank(Location(str(tmp_path_factory.mktemp("proposed") / "warehouse.duckdb")))
    bank.load(customers())
    return bank, bank.propose()


@pytest.fixture
def spring(proposed):
    return proposed[1]


@pytest.fixture
def repaired(proposed, bank):
    """A copy of that warehouse, to write to."""
    shutil.copy(proposed[0].warehouse.address, bank.warehouse.address)
    return bank
