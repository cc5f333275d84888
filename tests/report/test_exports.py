import csv
import io
import json
import zipfile

import pytest

from cooperbench.records.results import Trajectory
from tests.support.runs import add_episode, amend, calls, edit, new_run, small_study


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_episodes_are_one_table_of_scalars(cli, tmp_path):
    add_episode(small_study(tmp_path / "r"), "coop", "ungraded")
    cli("diagnose", "r")
    table = rows(cli("export", "r").out)
    assert len(table) == 13 and sorted({row["passed"] for row in table}) == ["", "0", "1"]
    row = next(row for row in table if row["pair"] == "a_task/1/1,3")
    assert (row["features"], row["lost_at"], row["cause"]) == ("f1_f3", "merge", "conflict")
    cli("export", "r", "-o", "out.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len(lines) == 13 and list(lines[0]) == list(row)
    assert not any(isinstance(value, list | dict) for value in lines[0].values())


def test_every_format_gives_the_same_deficit(cli, tmp_path):
    """test_page.py finds it in the HTML of the same run."""
    small_study(tmp_path / "r")
    for name in ("out.txt", "out.md"):
        cli("report", "r", "-o", name)
        assert "deficit: 50.0 points on 6 matched pairs" in (tmp_path / name).read_text()
    table = rows(cli("report", "r", "--format", "csv").out)
    (deficit,) = [row for row in table if (row["measure"], row["by"]) == ("deficit", "")]
    assert float(deficit["value"]) == pytest.approx(0.5) and deficit["pairs"] == "6"


def test_hostile_text_is_no_formula_markup_or_escape(cli, hostile_run):
    for command in ("export r", "report r --format csv"):
        cells = [cell for row in rows(cli(*command.split()).out) for cell in row.values()]
        assert any(cell.startswith("'=") for cell in cells)
        assert not any(cell.startswith("=") or "\x1b" in cell for cell in cells)
    shown = cli("diagnose", "r").out + cli("report", "r").out
    assert "[red]a|b[/red] \\x1b[2J\\u202e" in shown and "\x1b" not in shown
    markdown = cli("report", "r", "--format", "markdown").out
    assert markdown.count("<") == markdown.count("\\<") > 0 and "a\\|b" in markdown


def exported(cli, tmp_path):
    assert cli("export", "r", "--format", "atif", "-o", "atif").status == 0
    (file,) = (tmp_path / "atif").rglob("*.json")
    return file.name, json.loads(file.read_text())


def test_atif_puts_each_result_with_its_call(cli, tmp_path):
    reply = calls(("a", "Read", {"path": "x"}), ("b", "Grep", "not an object"), text="Looking.")
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Do it."}, {"type": "image_url"}]},
        reply | {"reasoning_content": "Hm."},
        {"role": "tool", "tool_call_id": "b", "content": "second"},
        {"role": "tool", "tool_call_id": "a", "content": "first"},
        {"role": "tool", "tool_call_id": "lost", "content": "stray"},
    ]
    add_episode(new_run(tmp_path / "r"), turns=[("agent2", each) for each in messages])
    name, document = exported(cli, tmp_path)
    assert (name, document["schema_version"]) == ("agent2.atif.json", "ATIF-v1.8")
    assert document["agent"] == {"name": "builtin", "version": "unknown", "model_name": "m"}
    steps = document["steps"]
    assert [(step["step_id"], step["source"], step["message"]) for step in steps] == [
        (1, "system", "Be brief."),
        (2, "user", "Do it.\n[image_url]"),
        (3, "agent", "Looking."),
        (4, "user", "stray"),
    ]
    assert steps[2]["tool_calls"][1]["arguments"] == {"input": '"not an object"'}
    assert steps[2]["observation"]["results"] == [
        {"source_call_id": "a", "content": "first"},
        {"source_call_id": "b", "content": "second"},
    ]


def test_atif_restores_the_calls_that_the_reference_flattened(cli, tmp_path):
    episode = add_episode(new_run(tmp_path / "r"), "solo")
    messages = [
        {"role": "assistant", "content": '[tool_use Bash] {"command": "ls"}'},
        {"role": "user", "content": "[tool_result] shop"},
    ]
    Trajectory(repo="shop_task", task_id=1, messages=messages).write(
        episode.trajectory_file("solo")
    )
    (step,) = exported(cli, tmp_path)[1]["steps"]
    assert step["tool_calls"][0]["arguments"] == {"command": "ls"}
    assert step["observation"]["results"][0]["content"] == "shop"


def test_a_run_is_read_with_its_own_dataset_which_a_bundle_does_not_name(cli, tmp_path):
    gold = tmp_path / "my tasks/go_task/task1/feature1/feature.patch"
    gold.parent.mkdir(parents=True)
    gold.write_text(edit("total", "sum", "cart.go"))
    (tmp_path / "my tasks/subsets").mkdir()
    subset = {"tasks": [{"repo": "go_task", "task_id": 1}]}
    (tmp_path / "my tasks/subsets/few.json").write_text(json.dumps(subset))
    add_episode(run := new_run(tmp_path / "logs/r"), repo="go_task")
    amend(run.config_file, dataset_dir=str(tmp_path / "my tasks"))
    add_episode(new_run(tmp_path / "logs/sample"))
    table = rows(cli("export", "r", "sample").out)
    assert [row["language"] for row in table] == ["Go", "Python"]
    assert "By language" in cli("report", "r", "-s", "few").out
    cli("export", "r", "-o", "r.zip")
    assert b"my tasks" not in zipfile.ZipFile("r.zip").read("r/config.json")
