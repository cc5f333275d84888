import json
from pathlib import Path

import pytest

from cooperbench.records.base import NewerFormat
from cooperbench.records.events import EventLog, SeatStarted, read_events
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import Tally
from cooperbench.report.console import plain
from tests.conftest import ON_SAMPLE
from tests.support.tasks import write_files


def test_errors_are_never_hidden_in_a_rate():
    assert str(Tally.of(["pass", *["error"] * 9])) == "10.0% (1 of 10, 9 errors)"
    assert str(Tally.of(["ungraded"])) == "0 of 0, 1 ungraded"


def test_old_timestamps_of_any_kind_are_read_in_order():
    stamps = {"d": "2026-07-16T10:00:00", "a": 5, "b": None, "c": "6.5"}
    entries = [
        {"from": "agent1", "to": "agent2", "message": k, "timestamp": v} for k, v in stamps.items()
    ]
    write_files(".", {"r/repo_task/1/f3_f7/conversation.json": json.dumps(entries)})
    (episode,) = RunDir(Path("r")).episodes()  # the old layout, without a setting
    assert (episode.setting, episode.patch_file("agent1").name) == ("coop", "agent3.patch")
    assert [said.message for said in episode.conversation()] == ["a", "b", "c", "d"]


def test_a_log_cut_short_keeps_its_whole_lines():
    log = EventLog(Path("events.jsonl"))
    log.add(SeatStarted(seat="a"))
    with log.path.open("a") as file:
        file.write('{"format": 1, "kind": "from_the_future"}\n{"format": 1, "kind": "seat_sta')
    assert [event.seat for event in read_events(log.path)] == ["a"]


def test_a_later_releases_result_is_not_taken_for_a_damaged_one():
    write_files(".", {"r/solo/repo_task/1/f1_f2/result.json": '{"format": 99}'})
    with pytest.raises(NewerFormat, match="Upgrade"):
        RunDir(Path("r")).episodes()[0].result()


def test_the_reference_tools_folders_are_graded_in_place(cli, shop):
    """Its crashed agents are graded on what they returned, and nothing of its own is lost."""
    where = {"repo": "shop_task", "task_id": 1, "features": [1, 3], "setting": "coop"}
    agents = {"agent1": {"status": "Error", "cost": 1.5}, "agent2": {"status": "Submitted"}}
    theirs = json.dumps({**where, "both_passed": False, "feature1": {"passed": False}})
    folder = "logs/old/coop/shop_task/1/f1_f3"
    files = {"result.json": json.dumps({**where, "agents": agents}), "eval.json": theirs}
    files |= {f"agent{n}.patch": shop.features[n].gold_patch for n in (1, 3)}
    write_files(folder, files)
    write_files("logs/old", {"summary.json": "{}", "config.json": '{"run_name": "old"}'})

    assert "keep their verdicts" in cli("eval", "-n", "old", *ON_SAMPLE).err
    assert "100.0% (1 of 1)" in cli("eval", "-n", "old", *ON_SAMPLE, "--rule", "reference").out
    assert Path(folder, "eval.reference.json").read_text() == theirs
    assert Path("logs/old/summary.json").read_text() == "{}"
    assert "the reference tool made it" in cli("run", "-n", "old", *ON_SAMPLE, "-a", "noop").err
    assert "Did you mean old?" in cli("eval", "-n", "olt", *ON_SAMPLE).err
    assert cli("eval").status == 1


def test_agents_text_stays_text_in_a_terminal():
    assert plain("[red]x\x1b]0;title\x07\r").plain == r"[red]x\x1b]0;title\x07\r"
