"""`export --format sft`, and the tool schemas that a run keeps."""

import json
from pathlib import Path

from cooperbench import api
from tests.support.gold import applying
from tests.support.modelserver import bash


def turns(messages):
    """What a chat template would show of each message."""
    shown = []
    for message in messages:
        given = [call["function"]["arguments"] for call in message.get("tool_calls") or []]
        arguments = [json.loads(each) if isinstance(each, str) else each for each in given]
        shown.append((message["role"], message.get("content") or "", arguments))
    return shown


def test_a_row_is_what_its_seat_was_sent_and_then_its_last_reply(play, cli, server, shop):
    episode = play(agent1=["send_message agent2 'é'", applying(shop.features[1].gold_patch)])
    refused = cli("export", "r", "--format", "sft")
    assert refused.status and "meets --keep passed. --keep all also" in refused.err
    assert [row["seat"] for row in api.export("r", format="sft", keep="all").rows] == episode.seats

    ran = cli("export", "r", "--format", "sft", "--keep", "own-tests", "-o", "sft.jsonl")
    assert "1 conversation from 1 episode" in ran.out
    row = json.loads(Path("sft.jsonl").read_text())
    assert (row["seat"], row["passed"], row["own_tests"]) == ("agent1", False, True)
    assert turns(row["messages"][:-1]) == turns(server.seen_by("agent1"))
    assert row["messages"][-1]["role"] == "assistant"

    tools = server.requests[0]["tools"]
    assert row["tools"] == episode.trajectory("agent1").tools == tools
    file, _ = api.export("r", format="atif", output="atif").files
    assert json.loads(file.read_text())["agent"]["tool_definitions"] == tools


def test_a_compaction_starts_a_new_row(play, server, shop):
    long = bash("echo three", 2)
    long.usage = {"prompt_tokens": 30_000, "completion_tokens": 1}
    play(solo=["echo one", "echo two", long, applying(shop.combined_patch)])
    steps = [request["messages"] for request in server.requests if request.get("tools")]
    before, after = api.export("r", format="sft").rows
    assert turns(before["messages"][:-1]) == turns(steps[2])
    assert turns(after["messages"][:-1]) == turns(steps[4])
    assert [(row["part"], row["replies_seen"]) for row in (before, after)] == [(1, 0), (2, 2)]


def test_keep_is_refused_for_a_table(cli):
    assert "--keep is for --format sft" in cli("export", "r", "--keep", "all").err
