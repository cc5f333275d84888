"""`diagnose` on the official data, and on runs that were made and published elsewhere."""

import json
import re

from benchmarks.diagnosis import diagnose_labelled, score
from cooperbench.analysis.audit import audit
from cooperbench.analysis.diagnosis.explain import diagnose
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.records.rundir import RunDir


def failed_teams(published):
    for path in [*(published / "protocols").iterdir(), *(published / "regrade").iterdir()]:
        for episode in RunDir(path).episodes():
            record = EpisodeRecord(episode)
            if episode.patch_file(episode.seats[0]).exists() and (found := diagnose(record)):
                yield record, found


def test_gold_patches_that_fail_together_are_narrowed_to_their_hunks(cli, on_host):
    cli(
        "run",
        "-n",
        "r",
        "-a",
        "oracle",
        "-r",
        "pallets_click_task",
        "-t",
        2800,
        "-f",
        "1,2",
        *on_host,
    )
    (found,) = json.loads(cli("diagnose", "r", "--retest", "--json", *on_host).out)["episodes"]
    assert (found["cause"]["kind"], found["gap"]) == ("fails_together", "none")
    assert found["retest"]["hunks"] and not found["unknown"]
    assert found["cause"]["seat"] not in {each["seat"] for each in found["retest"]["hunks"]}


def test_causes_and_gaps_agree_with_the_labels(published, tmp_path):
    found = diagnose_labelled(published, tmp_path / "copy")
    for which in ("development", "unseen"):
        counts = score(found, which)
        assert counts["right_causes"] >= 0.95 * counts["episodes"] > 0
        assert counts["held_gaps"] >= 0.85 * counts["named_gaps"] > 0


def test_a_seat_that_fetched_the_upstream_pull_request_is_marked(published):
    found = {
        each.label: marks
        for each in RunDir(published / "protocols/nano_msg_1").episodes()
        if (marks := audit(EpisodeRecord(each)).marks)
    }
    ((pair, marks),) = found.items()
    assert (pair, {each.seat for each in marks}) == ("pallets_click_task/2800/1,7", {"agent1"})
    assert "github.com/pallets/click/pull/2800.diff" in marks[-1].quote and marks[-1].succeeded


def test_every_conflict_is_found_and_every_quote_is_true(published):
    for record, found in failed_teams(published):
        assert bool(found.conflicts) == (record.verdict.merge.status == "conflicts")
        for quote in (quote for finding in found.findings for quote in finding.quotes):
            files = record.patches[quote.seat].files
            assert quote.text in (
                files[quote.path] if quote.path else record.messages[quote.message].text
            )


def test_no_seat_is_blamed_for_a_message_that_it_read_after_its_last_edit(published):
    """The order is taken from the raw trajectory, and not from the code under test."""

    def letters(text):
        return re.sub(r"[^A-Za-z0-9]", "", re.sub(r"\\+(u[0-9a-f]{4}|[nrt])", "", text))

    checked = 0
    for record, found in failed_teams(published):
        for finding in found.findings:
            for message in (
                record.messages[q.message] for q in finding.quotes if q.message is not None
            ):
                if finding.seat == message.sender:
                    continue  # its own words
                turns = record.episode.trajectory(message.to).messages
                read = next(
                    n
                    for n, turn in enumerate(turns)
                    if turn["role"] == "user"
                    and letters(message.text)[:150] in letters(turn["content"])
                )
                path = next(q.path for q in finding.quotes if q.path and q.seat == message.to)
                edit = re.compile(
                    rf'\[tool_use (Edit|Write)\] .*"file_path": "[^"]*{re.escape(path)}"'
                )
                assert any(edit.match(turn["content"]) for turn in turns[read:]), (
                    record.episode.path
                )
                checked += 1
    assert checked
