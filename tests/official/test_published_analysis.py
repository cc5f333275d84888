"""The report on runs that were made and published elsewhere."""

import collections
import itertools
import json
import math
import os
import subprocess
from pathlib import Path
from statistics import fmean

import pytest

from benchmarks import clubsandwich
from cooperbench import api
from cooperbench.analysis.estimates import Estimate
from tests.support import need


@pytest.fixture
def published():
    if not (path := os.environ.get("COOPERBENCH_PUBLISHED_RUNS")):
        pytest.skip("COOPERBENCH_PUBLISHED_RUNS is not set")
    return Path(path)


def test_the_report_gives_the_publishers_figures_and_puts_the_deficit_at_the_merge(cli, published):
    ran = cli("report", published / "report", "--complete", "--as-logged")
    assert "46 matched pairs: solo 44.2%, coop 12.3%" in ran.out
    (deficit,) = api.report(published / "report", complete=True, as_logged=True).deficits
    building, merging, together = deficit.parts
    assert round(100 * (1 - building.team_lost), 1) == 44.9
    assert building.clustered[0] < 0 < building.clustered[1] and together.difference == 0
    assert round(100 * merging.difference, 1) == 32.6 and merging.clustered[0] > 0.1


# Episodes, graded, passes, those by one patch alone, clean merges, and seats that never started.
PROTOCOLS = {
    "nano_control": (300, 300, 30, 0, 64, 32),
    "nano_msg": (300, 300, 31, 1, 84, 47),
    "nano_struct": (300, 300, 30, 0, 69, 32),
    "nano_handshake": (300, 300, 53, 0, 82, 3),
    "nano_dc": (100, 98, 61, 42, 22, 0),
    "nano_coauthor": (100, 99, 70, 5, 78, 2),
}


def never_started(arm):
    return sum(each.episodes for each in arm.errors if each.kind == "never_started")


def same_patches(arm):
    """The publishers count these among the clean merges."""
    return round(arm.metrics["same-patch"].value * arm.metrics["same-patch"].episodes)


def test_the_six_protocols_have_the_published_counts(published):
    found = {
        arm.name: (
            arm.success.counts.judged + arm.success.counts.ungraded,
            arm.success.counts.passed + arm.success.counts.failed,
            arm.success.counts.passed,
            arm.one_patch_passes,
            arm.clean_merges.met + same_patches(arm),
            never_started(arm),
        )
        for arm in api.report(published / "protocols", as_logged=True).arms
    }
    assert found == PROTOCOLS


def test_each_protocol_is_set_against_the_control_and_errors_are_shown(published):
    study = api.report(published / "protocols", against="control", endpoint=["pass", "merge"])
    assert sum(map(never_started, study.arms)) == 116
    assert sum(arm.success.counts.errors for arm in study.arms) == 128
    assert len(study.contrasts) == 10
    assert {(each.arm, each.endpoint) for each in study.contrasts if each.significant} == {
        ("nano_coauthor", "pass"),
        ("nano_coauthor", "merge"),
        ("nano_dc", "pass"),
    }


def counted_from_the_files(runs):
    """Each pair's results as logged, with their verdicts, read with nothing but `json`."""
    found = collections.defaultdict(list)
    for file in (file for run in runs for file in run.glob("*/*/*/*/result.json")):
        verdict = file.with_name("eval.json")
        verdict = json.loads(verdict.read_text()) if verdict.exists() else {}
        found[file.parts[-4:-1]].append(json.loads(file.read_text()) | verdict)
    return found


def test_efficiency_equals_a_count_made_from_the_files(published):
    study, times = api.report(published / "report", as_logged=True), []
    for arm, name in zip(study.arms, ("solo", "msg"), strict=True):
        pairs = counted_from_the_files(published.glob(f"report/*_{name}_?"))
        judged = [[each for each in pair if "both_passed" in each] for pair in pairs.values()]
        passed, cost = (
            sum(e[key] for pair in judged for e in pair) for key in ("both_passed", "total_cost")
        )
        assert arm.passes_per_dollar.value == pytest.approx(passed / cost)
        for k in (1, 2, 3):
            draws = (itertools.combinations(pair, k) for pair in judged if len(pair) == 3)
            chances = [fmean(any(e["both_passed"] for e in d) for d in each) for each in draws]
            assert arm.pass_at[k].value == pytest.approx(fmean(chances))
        graded = {p: [e["duration_seconds"] for e in pairs[p] if "both_passed" in e] for p in pairs}
        times.append({pair: fmean(seconds) for pair, seconds in graded.items() if seconds})
    solo, team = (sum(side[pair] for pair in times[0].keys() & times[1].keys()) for side in times)
    assert study.deficits[0].speed_up.value == pytest.approx(solo / team)


def test_the_report_of_the_protocols_opens_with_its_answer(cli, published):
    answer, errors, *_ = cli("report", published / "protocols").out.splitlines()
    assert answer.startswith("nano_coauthor leads: it passes 70.5%") and "$2.43" in answer
    assert answer.endswith("the data cannot tell it from nano_dc.") and "128 of 1,397" in errors


def test_intervals_agree_with_clubsandwich(published):
    need("Rscript")
    if subprocess.run(["Rscript", "-e", "library(clubSandwich)"], capture_output=True).returncode:
        pytest.skip("R's clubSandwich is not installed")
    for name, match in clubsandwich.matches(published):
        ours, theirs = Estimate.of_match(match), clubsandwich.in_r(match)
        # The jackknife is CR3, but for a factor of (tasks - 1) / tasks in the variance.
        cr3 = theirs["cr3"] * math.sqrt((ours.tasks - 1) / ours.tasks)
        assert ours.standard_error == pytest.approx(cr3, rel=1e-3), name
        tolerance = 1e-9 if ours.tasks == ours.pairs else 0.006
        assert ours.clustered == pytest.approx((theirs["low"], theirs["high"]), abs=tolerance), name
