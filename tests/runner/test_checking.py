"""`eval --check`, on a real run of the sample."""

import functools
import json
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.grading.claims import disputes
from cooperbench.records.rundir import RunDir
from cooperbench.records.verdicts import Criteria, Evaluation, Failure, FeatureResult, MergeResult
from tests.support import own_cache

pytestmark = pytest.mark.usefixtures("one_attempt")

HERE = {"dataset_dir": SAMPLE, "backend": "local"}
FLAGS = ("--dataset-dir", SAMPLE, "--backend", "local")
PASSES, CONFLICTS = "r/coop/shop_task/1/f1_f3", "r/coop/shop_task/1/f1_f2"


@functools.cache
def played(shared):
    """Gold patches under `strict`: features 1 and 3 pass together, and 1 and 2 conflict."""
    logs = tempfile.mkdtemp(dir=shared)
    options = {"name": "r", "log_dir": logs, "repo": "shop_task", "quiet": True, **HERE}
    for features in ([1, 2], [1, 3]):
        api.run(agent="oracle", rule="strict", features=features, **options)
    return logs


@pytest.fixture
def run(shared):
    return RunDir(Path(shutil.copytree(played(shared), "logs")) / "r")


def edit(file, **changes):
    file = Path("logs", file)
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def snapshot(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_a_bundle_checks_clean_with_an_empty_cache_and_an_edited_verdict_is_named(run, cli):
    assert cli("export", "r", "--format", "bundle").status == 0
    shutil.rmtree("logs")
    with zipfile.ZipFile("r.zip") as packed:
        (made_by,) = json.loads(packed.read("bundle.json"))["runs"]
        assert made_by["harness_versions"] and list(made_by["task_checksums"]) == ["shop_task/1"]
        assert b"agent: oracle" in packed.read("r/study.yaml")
    os.environ["COOPERBENCH_CACHE"] = str(own_cache(Path("empty").resolve()))
    ran = cli("eval", "--check", "-n", "r.zip", *FLAGS)
    assert ran.status == 0 and "Verdicts that hold: 2 of 2." in ran.out, ran

    shutil.unpack_archive("r.zip", "logs")
    edit(f"{CONFLICTS}/eval.json", both_passed=True, failure=None)
    shutil.make_archive("edited", "zip", "logs")
    ran = cli("eval", "--check", "-n", "edited.zip", *FLAGS)
    (line,) = [line for line in ran.out.splitlines() if line.startswith("differs")]
    assert ran.status == 1 and "shop_task/1/1,2" in line
    assert "claimed pass, recomputed fail" in line and "conflict in shop/cart.py" in line
    assert "100.0% (2 of 2)" in ran.out and "50.0% (1 of 2)" in ran.out


def test_a_run_is_left_as_it_was_and_a_removed_verdict_is_named(run, cli):
    Path(f"logs/{CONFLICTS}/eval.json").unlink()
    before = snapshot("logs")
    ran = cli("eval", "--check", "-n", "r", "-f", "1,2", *FLAGS)
    assert ran.status == 1 and "no verdict to check" in ran.err
    ran = cli("eval", "--check", "-n", "r", *FLAGS)
    assert ran.status == 1 and "unclaimed r coop shop_task/1/1,2" in ran.out
    assert snapshot("logs") == before


def test_cached_evidence_is_not_believed(run):
    """Every merge in the cache is made to say that it conflicts."""
    os.environ["COOPERBENCH_CACHE"] = str(cache := own_cache(Path("cache").resolve()))
    options = {"features": [1, 3], "quiet": True, **HERE}
    api.evaluate("r", force=True, **options)
    api.export("r", format="bundle")
    for file in cache.glob("**/evidence/*.json"):
        if "conflicts" in (data := json.loads(file.read_text())):
            file.write_text(json.dumps(data | {"tree": None, "conflicts": ["shop/cart.py"]}))
    api.evaluate("r", force=True, **options)
    assert run.episodes()[1].evaluation().outcome == "fail"
    assert api.check("r.zip", **options).holds


def test_a_bundle_chooses_no_code_model_or_environment(run, server):
    Path("plugin.py").write_text("open('ran', 'w')\nclass Mine: pass\n")
    config = json.loads(run.config_file.read_text())
    wishes = {"agent": "plugin.py:Mine", "protocol": "plugin.py:Mine", "env": "dockerfile"}
    arm = config["experiments"]["coop"] | wishes | {"resolver": "gpt-4o", "exact": True}
    edit("r/config.json", experiments={"coop": arm})
    merge = {"status": "conflicts", "strategy": "resolver"}
    claim = {"both_passed": True, "failure": None, "merge": merge, "rule": "standard"}
    edit(f"{CONFLICTS}/eval.json", **claim, resolver="gpt-4o", exact=True)
    api.export("r", format="bundle")
    os.environ |= {"OPENAI_API_KEY": "sk-dummy-key", "OPENAI_BASE_URL": server.url}
    found = api.check("r.zip", features=[1, 2], quiet=True, **HERE)
    (episode,) = found.episodes
    assert episode.status == "unchecked" and "--resolver" in episode.reasons[0]
    assert not episode.recomputed.exact and episode.recomputed.provenance.env == "host"
    assert not found.holds and not Path("ran").exists() and not server.requests
    assert [each.split()[4].rstrip(";") for each in found.warnings] == ["--exact", "--resolver"]


def test_missing_episodes_and_patches_fail_the_check(run, cli):
    api.export("r", format="bundle")
    with zipfile.ZipFile("r.zip") as whole, zipfile.ZipFile("cut.zip", "w") as cut:
        for name in whole.namelist():
            if not name.startswith((CONFLICTS, f"{PASSES}/agent3.patch")):
                cut.writestr(name, whole.read(name))
    ran = cli("eval", "--check", "-n", "cut.zip", *FLAGS)
    assert ran.status == 1 and "shop_task/1/1,3  agent3.patch is missing." in ran.out
    assert "The bundle lacks 1 episode" in ran.out


def test_the_own_tests_that_a_reference_log_reports_are_checked(run):
    verdict = {"repo": "shop_task", "task_id": 1, "features": [1, 3], "both_passed": True}
    verdict |= {"merge": {"status": "clean", "strategy": "naive"}}
    verdict |= {"feature1_independent": {"passed": True}, "feature2_independent": {"passed": False}}
    Path(f"logs/{PASSES}/eval.json").write_text(json.dumps(verdict))
    (episode,) = api.check("r", features=[1, 3], quiet=True, **HERE).episodes
    assert episode.rule == "reference"
    assert episode.reasons == ["feature 3 alone: claimed fail, recomputed pass"]


def test_a_bundle_is_never_regraded_in_place(run, cli):
    api.export("r", format="bundle")
    ran = cli("eval", "-n", "r.zip", *FLAGS)
    assert ran.status == 1 and "--check" in ran.err


TRUE = Evaluation(
    repo="r",
    task_id=1,
    features=[1, 2],
    criteria=Criteria(own_tests=True, merge=True, merged_tests=False),
    failure=Failure(criterion="merged_tests", why="It fails."),
    merge=MergeResult(status="clean", strategy="naive"),
    own=[FeatureResult(passed=True)] * 2,
    merged=[FeatureResult(passed=True), FeatureResult()],
    submission="abc",
)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"error": "The machine was down."}, "outcome: claimed error, recomputed fail"),
        ({"failure": Failure(criterion="merge", why="")}, "first criterion missed: claimed merge"),
        ({"merge": MergeResult(status="conflicts")}, "merge: claimed conflicts, recomputed clean"),
        ({"merge": None}, "merge: claimed none"),
        ({"criteria": Criteria(own_tests=False)}, "own tests: claimed fail, recomputed pass"),
        ({"merged": [FeatureResult()] * 2}, "feature 1 at the end: claimed fail"),
        ({"submission": "other"}, "the patches are not those"),
    ],
)
def test_each_fact_that_a_report_counts_is_a_claim(change, phrase):
    assert disputes(TRUE.model_copy(update={"evaluated_at": "earlier"}), TRUE) == []
    (found,) = disputes(TRUE.model_copy(update=change), TRUE)
    assert found.startswith(phrase)
