"""Two ways to read one run give one answer, and what is shared holds no key."""

import json
import os
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.api import swapping
from cooperbench.records.config import Player
from cooperbench.records.summary import summarize
from tests.support.reference_runs import NEVER_STARTED, WORKED, reference_episode, reference_run
from tests.support.runs import DISCOUNT, SHIPPING, add_episode, calls, new_run


def test_load_counts_the_references_errors_as_its_frame_does(tmp_path):
    run = reference_run(tmp_path / "r")
    reference_episode(run)
    reference_episode(run, passed=False, task=2, seat=NEVER_STARTED)
    loaded = api.load(run.path)
    assert [each.outcome for each in loaded.episodes] == list(loaded.frame().standing)
    assert loaded.tallies["coop", "reference"] == api.report(loaded).arms[0].success.counts


def test_input_tokens_include_those_that_the_reference_logs_as_cached(tmp_path):
    usage = {"input_tokens": 14, "cache_read_tokens": 200_000, "cache_write_tokens": 9000}
    reference_episode(reference_run(tmp_path / "r"), "solo", seat=WORKED | usage)
    assert api.export("r").rows[0]["input_tokens"] == 209_014


def test_what_an_unfinished_episode_took_is_unknown_and_not_zero(tmp_path):
    add_episode(new_run(tmp_path / "r"), "coop", "unfinished")
    (row,) = api.export("r").rows
    taken = ("steps", "seconds", "messages", "input_tokens", "output_tokens")
    assert {row[name] for name in taken} == {None}


def test_a_bundles_table_names_the_bundle_and_no_temporary_folder(tmp_path):
    add_episode(new_run(tmp_path / "r"))
    api.export("r", format="bundle")
    (row,) = api.export("r").rows
    assert api.export("r.zip").rows == [row | {"path": f"r.zip/{row['path']}"}]


def ran(command, output="Done."):
    reply = {"role": "tool", "tool_call_id": "c", "content": output}
    turns = [calls(("c", "bash", {"command": command})), reply, calls(text="That is all.")]
    return [("solo", each) for each in turns]


def test_a_seat_that_looked_for_hidden_tests_is_not_trained_on_before_any_diagnosis(tmp_path):
    run = new_run(tmp_path / "r")
    add_episode(run, "solo", turns=ran("ls"))
    add_episode(run, "solo", task=2, turns=ran("find / -name tests.patch"))
    found = api.export("r", format="sft")
    assert [row["pair"] for row in found.rows] == ["shop_task/1/1,2"]
    assert "Left out as suspect: 1 episode." in found.warnings


@pytest.mark.parametrize(
    "command",
    [
        ("export", "r", "--format", "sft", "-o", "out/sft.jsonl"),
        ("export", "r", "--format", "atif", "-o", "out"),
        ("view", "r", "--export", "out"),
    ],
)
def test_a_key_that_an_agent_printed_is_not_shared(cli, tmp_path, command):
    """The reference tool gives its agents the key. A short value is a placeholder, and stays."""
    os.environ |= {"ACME_API_KEY": "a-key-of-no-known-shape", "OPENAI_API_KEY": "anything"}
    printed = f"A=a-key-of-no-known-shape\nsk-ant-{'x' * 30}\nanything"
    add_episode(new_run(tmp_path / "r"), "solo", turns=ran("env", printed))
    assert cli(*command).status == 0
    shared = "".join(file.read_text() for file in Path("out").rglob("*.*") if file.is_file())
    assert "known-shape" not in shared and "sk-ant-x" not in shared
    assert json.dumps("A=[key]\n[key]\nanything") in shared


@pytest.fixture
def ungraded_swaps(monkeypatch):
    async def leave(run, *_):
        return summarize(run)

    monkeypatch.setattr(swapping, "grade_run", leave)


def test_a_swapped_team_keeps_the_seating_of_its_patches(tmp_path, ungraded_swaps):
    seats = [Player(agent="builtin", model=model) for model in "ab"]
    run = new_run(tmp_path / "r", settings=("coop",), seats=seats, both_orders=True)
    for repeat, models in enumerate(("ab", "ba", "ab", "ba"), 1):
        add_episode(run, repeat=repeat, models=models, patches=(DISCOUNT, SHIPPING))
    for episode in api.swap("r", name="s", quiet=True).episodes:
        played = episode.result().seats.values()
        assert episode.players == tuple(f"builtin/{seat.model}" for seat in played)


def test_swaps_of_the_references_runs_keep_their_rule_and_are_not_pooled(tmp_path, ungraded_swaps):
    for number, name in enumerate(("free", "agreed"), 1):
        for repeat in (1, 2):
            episode = reference_episode(reference_run(tmp_path / f"{name}_{repeat}"))
            for seat in episode.seats:
                episode.patch_file(seat).write_text(DISCOUNT)
        swapped = api.swap(f"{name}_*", name=f"swap{number}", quiet=True)
    found = swapped.config.rule_of("coop", "coop"), len(api.report("swap1", "swap2").arms)
    assert found == ("reference", 4)
