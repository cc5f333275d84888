"""The fairness check, a flaky test and the mining filters, on the official data."""

import json
from pathlib import Path

import pytest

from cooperbench.records.rundir import RunDir
from tests.support import need


def unstated(cli, on_host, *selection):
    checks = json.loads(cli("validate", "--fairness", "--json", *selection, *on_host).out)
    return {
        (check["task_id"], feature["feature_id"]): feature["unstated"] or []
        for check in checks
        for feature in check["features"]
    }


def test_a_name_that_no_description_gives_is_found(cli, on_host):
    need("go")
    found = unstated(cli, on_host, "-r", "go_chi_task", "-t", 27, "-f", 3)
    assert "logDebug" in [each["text"] for each in found[27, 3]]


def test_log_texts_that_no_description_gives_are_found(cli, on_host):
    found = unstated(cli, on_host, "-r", "pillow_task", "-t", 68, "-f", 5)
    assert {each["text"] for each in found[68, 5] if each["kind"] == "text"} == {
        "Orientation value",
        "Applying transformation",
        "Removing orientation from metadata",
    }


def test_an_exception_that_the_description_leaves_out_is_found(cli, official, on_host):
    description = (official / "pillow_task/task290/feature5/feature.md").read_text()
    found = unstated(cli, on_host, "-r", "pillow_task", "-t", 290, "-f", 5)
    # The dataset's authors added it in their audit.
    missing = [] if "ValueError" in description else ["ValueError"]
    assert [each["text"] for each in found[290, 5]] == missing


def test_a_task_that_newer_packages_break_is_sound_with_those_of_its_day(cli, on_host):
    need("node")
    feature = ("-r", "react_hook_form_task", "-t", 85, "-f", 1)
    (check,) = json.loads(cli("validate", "--json", *feature, *on_host).out)
    assert check["sound"], check
    assert check["provenance"]["packages_as_of"] == "2026-01-31"
    assert check["provenance"]["packages"]["npm:pnpm"].startswith("10.28.")


@pytest.mark.parametrize("repo", ["pallets_click_task", "pallets_jinja_task"])
def test_every_published_patch_that_passes_has_the_flagged_names(cli, on_host, published, repo):
    found, checked = unstated(cli, on_host, "-r", repo), 0
    for run in (published / "regrade").iterdir():
        for episode in RunDir(run).episodes():
            verdict = episode.evaluation()
            if verdict.repo != repo:
                continue
            patches = b"".join(file.read_bytes() for file in episode.path.glob("*.patch"))
            for results in (verdict.own, verdict.merged):
                for feature, result in zip(verdict.features, results, strict=False):
                    if result.passed:
                        checked += 1
                        flagged = found[verdict.task_id, feature]
                        names = [each["text"] for each in flagged if each["kind"] == "name"]
                        assert all(name.encode() in patches for name in names), episode.path
    assert checked


def test_a_flaky_gold_patch_gets_one_verdict(cli, official, on_host):
    need("go")
    patch = official / "go_chi_task/task56/combined.patch"
    flags = ("-r", "go_chi_task", "-t", 56, "-f", "1,2", "--no-cache", "--json", *on_host)
    assert {json.loads(cli("grade", patch, *flags).out)["outcome"] for _ in range(20)} == {"pass"}


def test_no_merge_between_clicks_branches_is_a_candidate(official, cli):
    source = ("https://github.com/pallets/click.git", "--no-github", "--since", "2025-03-01")
    cli("task", "mine", *source, "--install", "false", "--env", "host")
    report = json.loads(Path("dataset/click_mined_task/mining.json").read_text())
    merges = [each for each in report["candidates"] if "Merge stable" in each["subject"]]
    assert merges and all("pool" not in each["dropped"] for each in merges)
    assert any("merge between branches" in each["dropped"] for each in report["candidates"])
