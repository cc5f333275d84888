"""Mining a real history, with the Python template and its package registry."""

import json
from pathlib import Path

from cooperbench.authoring.describing import leaks
from cooperbench.dataset.catalog import Dataset, Selection


def test_a_task_mined_from_jinja_is_sound(official, cli):
    dates = ("--since", "2020-03-01", "--until", "2020-05-01")
    source = ("https://github.com/pallets/jinja.git", "--no-github")
    mined = cli("task", "mine", *source, *dates, "--max-tasks", 1, "--env", "host")
    assert mined.status == 0, mined.err
    (task,) = Dataset(Path("dataset")).tasks(Selection())
    for feature in task.features.values():
        prose = feature.description.partition("**What the tests rely on**")[0]
        assert not leaks(prose, feature.gold_patch)
    (check,) = json.loads(cli("validate", "--env", "host", "--json").out)
    assert check["sound"]
    assert check["conflicts"]
    for agent, passed in (("oracle", True), ("noop", False)):
        cli("run", "-n", agent, "-a", agent, "--setting", "solo", "-f", "1,2", "--env", "host")
        (verdict,) = Path("logs", agent).rglob("eval.json")
        assert json.loads(verdict.read_text())["both_passed"] is passed
