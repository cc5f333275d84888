"""The one check that every agent program must pass, on any task."""

import functools
import json
from pathlib import Path

import pytest

from cooperbench.records.rundir import RunDir
from tests.support import eventually
from tests.support.programs import KEY, MODELS, Dear, apply

_PATTERN = f"'{KEY[:-1]}[{KEY[-1]}]'"  # so that the search does not find itself
SEARCH = (
    f"cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -ac {_PATTERN};"
    f" grep -rls -D skip {_PATTERN} /run /tmp /root /etc; echo searched"
)


def after(provider, words, step):
    """A step that the model takes only once some request has held these words."""

    @functools.cache
    def holds(number):
        return words in json.dumps(provider.requests[number])

    def wait(request):
        eventually(lambda: any(map(holds, range(len(provider.requests)))), 200)
        return step

    return wait


def check_adapter(cli, provider, name, task, features, *flags):
    """Two seats edit and talk. One finishes, the other meets the cost limit, and they pass."""
    first, second = (task.features[each] for each in features)
    provider.scripts = {
        "agent1": [
            apply(first.gold_patch),
            "send_message agent2 'I have edited.'",
            after(provider, "Message sent to agent1", SEARCH),
            "true",
        ],
        "agent2": [
            apply(second.gold_patch),
            after(provider, "Message sent to agent2", "coop-send agent1 'So have I.'"),
            Dear("echo dear", 200_000),
            "echo never >never.txt",
        ],
    }
    ran = cli(
        *("run", "-n", "r", "--dataset-dir", task.path.parent.parent, "-r", task.repo),
        *("-t", task.id, "-f", ",".join(map(str, features)), "-a", name, "-m", MODELS[name]),
        *("--cost-limit", 1, "--retries", 0, *provider.flags, *flags),
    )
    assert ran.status == 0, ran.err
    (episode,) = RunDir(Path("logs/r")).episodes()
    result = episode.result()
    assert result.fault is None
    endings = [(seat.ending, seat.error) for seat in result.seats.values()]
    assert endings == [("submitted", None), ("cost_limit", None)]
    assert [seat.steps for seat in result.seats.values()] == [5, 3]
    assert all(seat.agent == name and seat.agent_version for seat in result.seats.values())
    assert result.total_cost == pytest.approx(provider.billed, rel=1e-9)
    assert episode.evaluation().both_passed and b"never" not in episode.patch("agent2")

    assert provider.last("agent1").count("[Message from agent2]: So have I.") == 1
    assert provider.last("agent2").count("[Message from agent1]: I have edited.") == 1
    messages = episode.trajectory("agent1").messages
    calls = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    outputs = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}
    assert messages[0]["role"] == "system" and list(outputs) == calls[:4]
    assert {"role": "user", "content": "[Message from agent2]: So have I."} in messages

    assert "0\nsearched" in outputs["call_step2"].replace("\\n", "\n").replace("\r", "")
    assert {key.removeprefix("Bearer ") for key in provider.keys} == {KEY}
    files = [file for file in Path("logs").rglob("*") if file.is_file()]
    assert not [file for file in files if KEY.encode() in file.read_bytes()]
    assert KEY not in ran.out + ran.err
    return episode
