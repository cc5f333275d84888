import json

import pytest

from cooperbench.analysis.diagnosis.explain import diagnose
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.transcript import Call
from cooperbench.records.results import Trajectory
from tests.support.runs import DISCOUNT, SHIPPING, add_episode, new_run

A, B = "agent1", "agent2"
CART = {"file_path": "/workspace/repo/shop/cart.py"}
SHIP = CART | {"old_string": "return amount", "new_string": "return amount + shipping"}
TEXT = 'total() is "mine" \u2014 keep\nout.'


def flat(*blocks):
    """As the reference tool logs Claude Code: a pair is a call, and a text is a result."""
    return [
        {"role": "user", "content": f"[tool_result] {each}"}
        if isinstance(each, str)
        else {"role": "assistant", "content": f"[tool_use {each[0]}] {json.dumps(each[1])}"}
        for each in blocks
    ]


def logged(tmp_path, messages):
    plain_diff = SHIPPING.partition("\n")[2]
    episode = add_episode(new_run(tmp_path / "r"), "coop", "merge", patches=(DISCOUNT, plain_diff))
    episode.conversation_file.write_text(json.dumps([{"from": A, "to": B, "message": TEXT}]))
    if messages:
        Trajectory(repo="shop_task", task_id=1, messages=messages).write(episode.trajectory_file(B))
    return EpisodeRecord(episode)


RECEIVE = ("Bash", {"command": "coop-recv"}), json.dumps([{"content": TEXT}])
EDIT = ("Edit", SHIP), "Updated."


@pytest.mark.parametrize(
    "blocks, step, read, kinds",
    [
        ((*RECEIVE, *EDIT), 2, (0,), ["ignored_plan"]),
        ((*EDIT, *RECEIVE), 1, (), ["uninformed"]),
        ((RECEIVE[0], EDIT[0], RECEIVE[1], EDIT[1]), 1, (), ["uninformed"]),  # in one reply
        ((EDIT[0], "<tool_use_error>No match.", *RECEIVE, *EDIT), 3, (0,), ["ignored_plan"]),
        ((*RECEIVE, ("Bash", {"command": "sed -i 's/t$/t + shipping/' shop/cart.py"}), ""), 2, (0,), ["ignored_plan"]),
    ],
)  # fmt: skip
def test_a_reference_log_shows_what_was_read_before_a_line_was_written(
    tmp_path, blocks, step, read, kinds
):
    record = logged(tmp_path, flat(*blocks))
    blame = record.blame(B, record.collisions[0].sides[B])
    had_read = tuple(m.number for m in record.messages if m.to == B and m.read_before(blame.step))
    assert (blame.step, had_read, blame.lines) == (step, read, (step,))
    assert [each.kind for each in diagnose(record).findings] == kinds


def test_without_a_trajectory_reading_is_unknown_and_nobody_is_blamed(tmp_path):
    record = logged(tmp_path, [])
    record.episode.trajectory_file(B).write_text('{"repo": "shop')
    found = diagnose(record)
    assert (record.messages[0].read, found.findings) == (None, [])
    assert "gaps may be missed" in found.unknown[0] and "damaged" in record.problems[0]


def test_a_session_file_pairs_parallel_calls_by_id_and_gives_times(tmp_path):
    record = logged(
        tmp_path, flat(("Bash", {"command": "a"}), ("Bash", {"command": "b"}), "of b", "of a")
    )
    usage = {"input_tokens": 5, "output_tokens": 7, "cache_read_input_tokens": 10}
    uses = [{"type": "tool_use", "id": x, "name": "Bash", "input": {"command": x}} for x in "ab"]
    results = [{"type": "tool_result", "tool_use_id": x, "content": f"of {x}"} for x in "ba"]
    entries = [("assistant", {"id": "m", "usage": usage, "content": [each]}) for each in uses]
    entries += [("user", {"content": [each]}) for each in results]
    lines = [
        json.dumps({"type": t, "message": m, "timestamp": "1970-01-01T00:01:00Z"})
        for t, m in entries
    ]
    session = record.episode.path / f"{B}_session.jsonl"
    session.write_text("\n".join(lines))
    (step,) = record.steps(B)
    assert [(call.id, call.output) for call in step.calls] == [("a", "of a"), ("b", "of b")]
    assert (step.number, step.time, step.usage.input_tokens) == (1, 60, 15)
    for cut in ("\n".join(lines)[:-9], lines[0]):  # the trajectory is then the fuller record
        session.write_text(cut)
        assert [len(each.calls) for each in EpisodeRecord(record.episode).steps(B)] == [2]


@pytest.mark.parametrize(
    "arguments",
    [
        CART | {"old_string": "a\nb", "new_string": "a\nc"},
        CART | {"edits": [{"old_string": "a\nb", "new_string": "a\nc"}]},
        {"command": "str_replace", "path": "shop/cart.py", "old_str": "a\nb", "new_str": "a\nc"},
        {"input": "*** Begin Patch\n*** Update File: shop/cart.py\n@@\n a\n-b\n+c\n*** End Patch"},
    ],
)
def test_each_programs_edit_is_a_diff(arguments):
    (edit,) = Call("", "tool", arguments).edits
    assert (edit.path, edit.lines) == ("shop/cart.py", (" a", "-b", "+c"))
    assert Call("", "Read", CART).edits == []
