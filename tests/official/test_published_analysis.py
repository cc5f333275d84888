"""The report on runs that were made and published elsewhere."""

import os
from pathlib import Path

import pytest


@pytest.fixture
def published():
    if not (path := os.environ.get("COOPERBENCH_PUBLISHED_RUNS")):
        pytest.skip("COOPERBENCH_PUBLISHED_RUNS is not set")
    return Path(path)


def test_the_report_gives_the_publishers_figures(cli, published):
    ran = cli("report", *sorted((published / "report").iterdir()), "--complete")
    assert "46 matched pairs: solo 44.2%, coop 12.3%" in ran.out
