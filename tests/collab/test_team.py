import asyncio
import json

from cooperbench.records.config import TeamFeatures
from tests.conftest import ON_SAMPLE
from tests.support.programs import apply


def test_a_lead_and_a_member_finish_through_the_board_and_the_scratchpad(play, cli, server, shop):
    episode = play(
        *("--setting", "team"),
        features="1,2",
        agent1=[
            "coop-task-claim t1; echo 'Send me a patch.' >/workspace/shared/PLAN.md",
            "coop-task-create --assign agent2 Hand over",
            "until grep -qs done $CB_TEAM_TASKS_DIR/t3.json; do sleep .1; done",
            f"git apply --check /workspace/shared/agent2.patch && {apply(shop.combined_patch)}"
            " && coop-task-update t1 done -n Integrated",
        ],
        agent2=[
            "until grep -qs patch /workspace/shared/PLAN.md; do sleep .1; done; coop-task-claim t2",
            f"{apply(shop.features[2].gold_patch)}; coop-task-update t2 done",
            "git diff >/workspace/shared/agent2.patch;"
            " until coop-task-update t3 done; do sleep .1; done",
        ],
    )
    result, verdict = episode.result(), episode.evaluation()
    assert (
        verdict.both_passed
        and verdict.rule == "reference"
        and b"PLAN" not in episode.patch("agent1")
    )
    assert result.lead_agent == "agent1" and result.team_features == TeamFeatures()
    assert [seat.team_role for seat in result.seats.values()] == ["lead", "member"]
    assert result.metrics.pop("time_to_first_claim_seconds") > 0
    assert result.metrics == {
        "tasks_total": 3,
        "tasks_done": 3,
        "unowned_at_end": 0,
        "claims_per_agent": {"agent1": 1, "agent2": 1},
        "updates_per_agent": {"agent1": 1, "agent2": 2},
    }
    assert json.loads((episode.path / "tasks.json").read_text())[0]["last_note"] == "Integrated"
    log = json.loads((episode.path / "task_log.json").read_text())
    assert {entry["kind"] for entry in log} == {"create", "claim", "update"}
    assert server.seen_by("agent1")[-1]["content"].startswith("[Team task list]\nt1 [done, agent1]")
    cli("eval", "-n", "r", "--force", *ON_SAMPLE)
    assert episode.evaluation().rule == "reference"


def test_a_part_that_is_switched_off_is_neither_there_nor_mentioned(play, server):
    off = [f"--team-no-{part}" for part in ("task-list", "scratchpad", "mcp", "protocol")]
    look = "type coop-task-list coop-request; ls /workspace"
    play("--setting", "team", *off, "--no-auto-eval", agent1=[look])
    prompt, *_, output = (m.get("content") for m in server.seen_by("agent1")[1:4])
    assert "You are the lead" in prompt and "coop-" not in prompt and "/shared" not in prompt
    assert output.count("not found") == 2 and "shared" not in output


async def test_the_commands_have_the_reference_tools_exit_codes(seat):
    table = await seat(count=3, team=TeamFeatures())
    for who, command, code in [
        (1, "coop-task-create 'Ünowned; $(id)'", 0),
        (1, "coop-task-create --assign nobody x", 1),
        (1, "coop-task-claim t9", 1),
        (2, "coop-task-claim t1", 0),
        (1, "coop-task-claim t1", 2),
        (1, "coop-task-update t1 done", 3),
        (2, "coop-task-update t1 finished", 4),
        (1, "coop-request agent2 review please --wait 0.1", 5),
        (2, "coop-respond r9 no", 6),
        (3, "coop-respond r1 no", 7),
        (2, "coop-pending | grep please && coop-respond r1 late", 0),
    ]:
        assert (await table.run(who, command)).exit_code == code, command
    assert "[Response to r1 from agent2]: late" in await table.step(1)
    assert json.loads(await table.say(2, "coop-task-list --mine"))[0]["title"] == "Ünowned; $(id)"
    assert json.loads(await table.say(2, "coop-task-list --open")) == []
    asking = asyncio.create_task(table.say(1, "coop-request agent3 q why --wait 100"))
    await table.say(3, "until coop-respond r2 because; do sleep .1; done")
    assert await asking == "because\n"


async def test_the_scratchpad_carries_changes_and_removals_but_no_links(seat):
    table = await seat(team=TeamFeatures(task_list=False))
    look = "cd /workspace/shared; find . ! -type d | sort"
    await table.say(
        1, r"cd /workspace/shared; mkdir d; printf '\xff' >'d/a b'; ln -s /etc/passwd l; touch x"
    )
    await table.step(1)
    assert await table.say(2, f"{look}; rm x; od -An -tx1 d/*") == "./d/a b\n./x\n ff\n"
    await table.say(1, "head -c 9000000 /dev/zero >/workspace/shared/big")
    assert "not shared" in (await table.step(1))[0]
    await table.leave(2)
    assert await table.say(1, look) == "./big\n./d/a b\n./l\n"
