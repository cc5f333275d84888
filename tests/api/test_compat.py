import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cooperbench
from cooperbench import test_merged, test_solo
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.eval import run_patch_test
from cooperbench.team_harness import TeamHarnessConfig

HERE = {"dataset_dir": SAMPLE, "backend": "local"}
PAIR = "repo_name task_id feature1_id feature2_id"
TESTING = "timeout backend dataset_dir"


@pytest.mark.parametrize(
    ("name", "arguments"),
    {
        "run": "run_name subset repo task_id features model_name agent concurrency force redis_url setting git_enabled messaging_enabled auto_eval eval_concurrency backend agent_config dataset_dir logs_dir team_features",
        "evaluate": "run_name subset repo task_id features concurrency force backend dataset_dir logs_dir",
        "discover_tasks": "subset repo_filter task_filter features_filter dataset_dir",
        "discover_runs": "run_name subset repo_filter task_filter features_filter logs_dir dataset_dir",
        "test_merged": f"{PAIR} patch1 patch2 {TESTING}",
        "test_solo": f"{PAIR} patch {TESTING}",
        "evaluate_merge": f"{PAIR} patch1 patch2",
    }.items(),
)
def test_arguments_are_in_the_reference_order(name, arguments):
    ours = inspect.signature(getattr(cooperbench, name)).parameters
    assert [each for each in ours if each != "options"] == arguments.split()


def test_importing_the_package_imports_nothing_else():
    code = "import sys, cooperbench; print([m for m in sys.modules if 'cooperbench.' in m or m == 'pydantic'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_run_evaluate_and_discover():
    features = TeamHarnessConfig(scratchpad=False)
    chosen = ("r", None, "shop_task", 1, [1, 3])
    cooperbench.run(
        *chosen, agent="oracle", setting="team", auto_eval=False, team_features=features, **HERE
    )
    (found,) = cooperbench.discover_runs("r", features_filter=[3, 1])
    folder = Path(found.pop("log_dir"))
    assert found == {"repo": "shop_task", "task_id": 1, "features": [1, 3], "setting": "team"}
    assert json.loads((folder / "result.json").read_text())["team_features"] == vars(features)
    assert not (folder / "eval.json").exists()
    assert cooperbench.evaluate("r", **HERE) is None
    assert json.loads((folder / "eval.json").read_text())["both_passed"]
    assert cooperbench.discover_runs("r", task_filter=2) == cooperbench.discover_runs("none") == []


def test_a_registered_agent_is_told_the_server_for_that_run_alone(server, monkeypatch):
    monkeypatch.setattr("cooperbench.agents.registry._RUNNERS", {})
    seen = []

    @cooperbench.agents.register("told")
    class Told:
        def run(self, task, image, **_):
            seen.append([os.environ.get(f"ANTHROPIC_{x}") for x in ("BASE_URL", "AUTH_TOKEN")])
            return cooperbench.agents.AgentResult("Submitted", "", 0.0, 0)

    os.environ["ANTHROPIC_AUTH_TOKEN"] = "before"
    how = {"agent": "told", "setting": "solo", "auto_eval": False, **HERE}
    cooperbench.run("a", None, "shop_task", 1, [1, 3], base_url=server.url, auth_token="k", **how)
    cooperbench.run("b", None, "shop_task", 1, [1, 3], **how)
    assert seen == [[server.url, "k"], [None, "before"]]


def test_discover_tasks():
    def found(**filters):
        return [t["features"] for t in cooperbench.discover_tasks(dataset_dir=SAMPLE, **filters)]

    assert found(repo_filter="shop_task") == [[1, 2], [1, 3], [2, 3]]
    assert found(repo_filter="shop_task", features_filter=[3, 1]) == [[3, 1]]
    assert found(repo_filter="none") == found(task_filter=9) == found(features_filter=[1, 99]) == []
    with pytest.raises(ValueError, match="Unknown subset"):
        found(subset="none")


def test_results_follow_the_order_of_the_arguments(shop):
    third = shop.features[3].path / "feature.patch"
    result = test_merged("shop_task", 1, 3, 1, str(third), None, **HERE)
    assert result["apply_status"] == {"agent1": "applied", "agent2": "skipped"}
    assert (result["feature1"]["feature_id"], result["feature1"]["passed"]) == (3, True)
    assert not result["feature2"]["passed"] and not result["both_passed"] and not result["error"]
    assert cooperbench.evaluate_merge("shop_task", 1, 1, 3, "", third, **HERE) == {
        "feature1_tests_passed": 0,
        "feature1_tests_total": 1,
        "feature2_tests_passed": 1,
        "feature2_tests_total": 1,
        "error": None,
    }


def test_the_reference_rule_is_one_keyword_away(shop):
    patches = shop.combined_patch.decode(), shop.features[2].gold_patch.decode()
    result = test_merged("shop_task", 1, 1, 2, *patches, rule="reference", **HERE)
    assert result["both_passed"] and result["merge"]["strategy"] == "solo-agent1"
    assert not test_merged("shop_task", 1, 1, 2, *patches, rule="strict", **HERE)["both_passed"]


def test_one_patch(shop):
    result = test_solo("shop_task", 1, 1, 2, shop.path / "combined.patch", **HERE)
    assert result["both_passed"] and result["patch_lines"] == shop.combined_patch.count(b"\n")
    gold = run_patch_test("shop_task", 1, 2, **HERE)
    assert gold["passed"] and gold["tests_total"] == gold["tests_passed"] > 0
    other = run_patch_test("shop_task", 1, 2, shop.features[1].gold_patch.decode(), **HERE)
    assert not other["passed"] and other["tests_failed"] and not other["error"]


def test_grading_errors_are_returned():
    result = test_merged("none", 1, 1, 2, "", "", **HERE)
    assert "Unknown repository" in result["error"] and result["merge"]["status"] == "error"
    assert not result["feature1"]["passed"] and result["apply_status"]["agent1"] == "unknown"
    assert "Cannot read" in test_solo("shop_task", 1, 1, 2, Path("none"), **HERE)["error"]
    assert "empty" in run_patch_test("shop_task", 1, 1, "", **HERE)["error"]
