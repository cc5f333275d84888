"""Tests on the official data. They build real tasks, and take some minutes the first time."""

import os
from pathlib import Path

import pytest

from cooperbench.core.files import cache_dir

_USERS_CACHE = cache_dir()  # before any fixture changes it


def _opt_in(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture
def official(apart_from_the_machine):
    """The official dataset's folder. Its environments go to the user's cache, to be kept."""
    os.environ["COOPERBENCH_CACHE"] = str(_USERS_CACHE)
    return _opt_in("COOPERBENCH_OFFICIAL_DATASET")


@pytest.fixture
def published():
    """A folder whose `regrade/` holds runs that the reference tool graded."""
    return _opt_in("COOPERBENCH_PUBLISHED_RUNS")


@pytest.fixture
def on_host(official):
    return ("--dataset-dir", official, "--backend", "local", "--env", "host")
