from functools import partial

import pytest

from tests.sweep.harness import write_config


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def config_path(tmp_path):
    return partial(write_config, tmp_path)
