"""The report and the detectors on runs that were made and published elsewhere."""

import os
from collections import Counter
from pathlib import Path

import pytest

from cooperbench.analysis.diagnosis.detectors import detect
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.records.rundir import RunDir


@pytest.fixture
def published():
    if not (path := os.environ.get("COOPERBENCH_PUBLISHED_RUNS")):
        pytest.skip("COOPERBENCH_PUBLISHED_RUNS is not set")
    return Path(path)


def test_the_report_gives_the_publishers_figures(cli, published):
    ran = cli("report", *sorted((published / "report").iterdir()), "--complete")
    assert "46 matched pairs: solo 44.2%, coop 12.3%" in ran.out


def test_every_conflict_is_placed_and_every_quote_is_true(published):
    kinds = Counter()
    for path in (published / "regrade").iterdir():
        for case in (EpisodeRecord(e) for e in RunDir(path).episodes() if e.setting == "coop"):
            assert bool(case.collisions) == (case.verdict.merge.status == "conflicts")
            for finding in detect(case):
                kinds[finding.kind] += 1
                for quote in finding.quotes:
                    files = case.patches[quote.seat].files
                    source = files[quote.path] if quote.path else case.messages[quote.message].text
                    assert quote.text in source
    assert kinds["ignored_plan"] and kinds["unread_message"] and kinds["unanswered_question"]
