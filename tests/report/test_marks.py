"""What a reader must know of a verdict: that it is suspect, or that its episode was resumed."""

import json
import re
import zipfile

import pytest

from cooperbench import api
from cooperbench.records.diagnosis import Audit, Mark
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import summarize
from cooperbench.report import console
from cooperbench.report.document import document_of
from tests.support.reference_runs import reference_episode, reference_run
from tests.support.runs import add_episode, amend, calls, make_suspect, new_run

WHY = "agent1's shop/cart.py:3: `Anything.__eq__` is always true"


def two_passes(path):
    run, turns = new_run(path), [("agent1", calls(("c", "bash", {"command": "ls"})))]
    return [add_episode(run, task=task, turns=turns) for task in (1, 2)]


def test_a_suspect_pass_is_marked_in_reports_and_exports(cli, tmp_path):
    two_passes(tmp_path / "logs/other")
    assert "uspect" not in cli("report", "other").out
    make_suspect(two_passes(tmp_path / "logs/r")[0])
    (arm,) = api.report("r").arms
    assert (arm.suspect_passes, arm.success.counts.passed) == (1, 2)
    for command in ("report r", "report r --format markdown", "compare other r"):
        assert "1 suspect among its 2 passes" in cli(*command.split()).out
    assert "(2/2, 1 suspect)" in cli("report", "r", "--format", "html").out
    assert "suspect_passes,coop,,,1" in cli("report", "r", "--format", "csv").out
    rows = api.export("r").rows
    assert [(row["suspect"], row["why_suspect"]) for row in rows] == [(True, WHY), (False, None)]
    files = api.export("r", format="atif", output="atif").files
    assert [json.loads(file.read_text())["extra"]["suspect"] for file in files] == [WHY, None]


def test_the_audits_marks_share_the_column_and_the_rate_is_given_without_them(cli, tmp_path):
    first, second = two_passes(tmp_path / "logs/r")
    make_suspect(first)
    mark = Mark(seat="agent2", summary="looked for hidden tests", quote="ls /x", succeeded=True)
    for episode, marks in [
        (first, [mark]),
        (second, [mark]),
        (add_episode(RunDir(first.path.parents[3]), task=3), []),
    ]:
        Audit(scanners=["s"], marks=marks).save(episode)
    rows = api.export("r").rows
    assert [row["suspect"] for row in rows] == [True, True, False]
    assert [row["why_suspect"] for row in rows[:2]] == [f"{WHY}; {mark}", str(mark)]
    assert "100.0% with them and 33.3% without" in cli("report", "r").out
    (file,) = api.export("r", format="bundle").files
    assert api.report(file).arms[0].without_suspect.rate == pytest.approx(1 / 3)
    with zipfile.ZipFile(file) as packed:
        assert not any(b"ls /x" in packed.read(name) for name in packed.namelist())


@pytest.mark.parametrize(
    "status, strategy, line, column",
    [
        ("conflicts", "union", "pass after a union merge", "By a union merge"),
        ("conflicts", "resolver", "pass after the resolver", "By the resolver"),
        ("identical", "skip-merge-identical", "the same patch", "Same patch"),
    ],
)
def test_a_pass_without_a_clean_merge_is_said_and_counted_apart(
    tmp_path, status, strategy, line, column
):
    first, _ = two_passes(tmp_path / "logs/r")
    amend(first.eval_file, merge={"status": status, "strategy": strategy})
    odd, usual = (console.episode_line(row).plain for row in api.load("r").episodes)
    assert line in odd and usual.endswith("1,2")
    (table,) = (t for t in document_of(api.report("r")).tables if t.title == "Team outcomes")
    cells = dict(zip(table.headings, *table.rows, strict=True))
    assert cells["Clean merges"] == "50.0% (1 of 2)" and cells[column] in (1, "50.0% (1 of 2)")


def test_a_suspect_episode_is_never_training_data(cli, tmp_path):
    make_suspect(two_passes(tmp_path / "logs/r")[0])
    for keep in ("passed", "all"):
        found = api.export("r", format="sft", keep=keep)
        assert [row["pair"] for row in found.rows] == ["shop_task/2/1,2"]
        assert "Left out as suspect: 1 episode." in found.warnings
    assert "Left out as suspect" in cli("export", "r", "--format", "sft", "-t", 1).err


def test_a_suspect_verdict_is_marked_in_the_terminal(tmp_path):
    make_suspect(two_passes(tmp_path / "r")[0])
    summary = summarize(RunDir(tmp_path / "r"))
    marked, honest = (console.episode_line(row).plain for row in summary.rows)
    assert f"suspect: {WHY}" in marked and "suspect" not in honest
    with console.out.capture() as shown:
        console.show_summary(summary)
    assert "Suspect passes: 1" in shown.get()


def test_resumed_and_restarted_episodes_are_counted_and_are_columns(cli, tmp_path):
    first, second = two_passes(tmp_path / "logs/r")
    amend(first.result_file, resumed=3)
    amend(second.result_file, resumed=1, restarted="Its journal is damaged.")
    (arm,) = api.report("r").arms
    assert (arm.resumed.met, arm.restarted.met) == (2, 1)
    assert re.search(r"Resumed +Restarted\s+\S+\s+coop .* 2 +1 *\n", cli("report", "r").out)
    rows = api.export("r").rows
    assert [(row["resumed"], row["restarted"]) for row in rows] == [(3, False), (1, True)]


def test_what_a_log_does_not_record_is_unknown(tmp_path):
    reference_episode(reference_run(tmp_path / "logs/r"))
    (row,), (arm,) = api.export("r").rows, api.report("r").arms
    assert row["suspect"] is row["resumed"] is row["restarted"] is arm.resumed is None
