import asyncio
import json
import shlex
import threading
from pathlib import Path

import pytest

from cooperbench.collab.channels import Channels
from cooperbench.core.errors import Fault
from cooperbench.core.files import cache_dir
from cooperbench.sandbox.processes import own_folder
from tests.conftest import ON_SAMPLE
from tests.support import eventually
from tests.support.modelserver import CALL_COST

pytestmark = pytest.mark.usefixtures("one_attempt")


def apply(patch):
    return f"printf %s {shlex.quote(patch.decode())} | git apply"


def heard(server, seat):
    return [message["content"] for message in server.seen_by(seat)[2:] if message["role"] == "user"]


def test_a_team_talks_through_redis_resolves_a_conflict_and_passes(
    play, server, redis_server, shop
):
    episode = play(
        *("--git", "--redis", redis_server.url),
        features="2,1",
        agent1=[
            f"{apply(shop.features[1].gold_patch)} && git commit -qam one && git push",
            "send_message --wait agent2 'Pushed. Please merge.'",
        ],
        agent2=[
            f"{apply(shop.features[2].gold_patch)} && git commit -qam two",
            "until git fetch -q; ! git diff --quiet origin/main origin/agent1; do sleep .1; done",
            "git merge origin/agent1",
            # Resolved, and left uncommitted.
            f"git checkout origin/main -- shop && {apply(shop.combined_patch)}",
            "send_message agent1 Merged.",
        ],
    )
    assert episode.path == Path("logs/r/coop/shop_task/1/f1_f2").resolve()
    assert "CONFLICT" in json.dumps(episode.trajectory("agent2").messages)
    verdict = episode.evaluation()
    assert verdict.both_passed and verdict.merge.status == "clean" and verdict.merge.history
    assert dict(verdict.criteria) == {"own_tests": True, "merge": True, "merged_tests": True}
    said = [(each.sender, each.to, each.message) for each in episode.conversation()]
    assert said == [("agent1", "agent2", "Pushed. Please merge."), ("agent2", "agent1", "Merged.")]
    assert episode.result().total_cost == pytest.approx(len(server.requests) * CALL_COST)
    assert episode.result().total_steps == len(server.requests) == 9


def test_the_folder_has_the_reference_tools_files_and_fields(play):
    episode = play(features="2,3", agent1=["send_message --wait agent2 hi"], agent2=["sleep 1"])
    assert {file.name for file in episode.path.iterdir()} == {
        "journal.jsonl",
        *("agent2.patch", "agent3.patch", "agent2_traj.json", "agent3_traj.json"),
        *("conversation.json", "result.json", "eval.json", "events.jsonl"),
    }
    expected = {
        episode.result_file: "repo task_id features setting run_id run_name agent_framework model "
        "started_at ended_at duration_seconds total_cost total_steps log_dir agents messages_sent",
        episode.eval_file: "repo task_id features setting apply_status merge feature1 feature2 "
        "both_passed error evaluated_at rule",
        episode.path / "agent3_traj.json": "repo task_id feature_id agent_id model status cost "
        "steps messages",
        "logs/r/config.json": "run_name agent_framework model setting "
        "concurrency total_tasks started_at",
        "logs/r/summary.json": "run_name completed_at pass_rate total_tasks completed skipped "
        "failed total_cost total_time_seconds results eval",
        "logs/r/eval_summary.json": "run_name evaluated_at total_runs passed failed errors skipped "
        "pass_rate results",
    }
    for file, fields in expected.items():
        assert {*fields.split(), "format"} <= set(json.loads(Path(file).read_text())), file
    assert episode.result().agents["agent2"].feature_id == 3
    assert episode.result().provenance.environment == episode.evaluation().provenance.environment


def test_a_message_sent_before_the_teammate_has_acted_comes_before_its_next_call(play, server):
    """And a teammate whose model call takes as long as it likes is still there afterwards."""
    sent = threading.Event()
    play(
        "--no-auto-eval",
        agent1=[
            "send_message agent2 early",
            lambda _: sent.set() or "send_message --wait agent2 more",
        ],
        agent2=[lambda _: sent.wait(90) and "true", "send_message agent1 here"],
    )
    assert heard(server, "agent2")[0].endswith("]: early")
    assert "[Reply from agent2]: here" in json.dumps(server.seen_by("agent1"))


@pytest.mark.parametrize(
    ("work", "words"),
    [
        ("echo x >a", "They pushed nothing"),
        (
            "echo x >a; git add a; git commit -qm a; git push",
            "origin/agent2 holds their final work",
        ),
        ("echo x >a; git add a; git commit -qm a; git push; echo y >a", "only part of their work"),
    ],
)
def test_a_departure_says_whether_the_branch_holds_the_work(play, server, work, words):
    log = Path("logs/r/coop/shop_task/1/f1_f3/events.jsonl")
    play(
        "--git",
        "--no-auto-eval",
        agent1=[lambda _: eventually(lambda: "seat_ended" in log.read_text()) and "true"],
        agent2=[work],
    )
    (notice,) = heard(server, "agent1")
    assert notice.startswith("[agent2 has completed their work and exited]") and words in notice


@pytest.mark.parametrize(
    ("flags", "then", "ending"),
    [
        (["--step-limit", 2], "true", "step_limit"),
        (["--cost-limit", CALL_COST * 1.5], "true", "cost_limit"),
        (["--time-limit", 8], "sleep 600", "time_limit"),
        (["--processes", 20], "for n in $(seq 25); do sleep 600 & done; wait", "resource_limit"),
    ],
)
def test_work_is_saved_and_graded_however_the_agent_ends(play, shop, flags, then, ending):
    episode = play(*flags, solo=[apply(shop.combined_patch), then, "git checkout ."])
    seat = episode.result().agent
    assert (seat.ending, seat.status) == (ending, "LimitsExceeded")
    assert episode.evaluation().outcome == "pass"


@pytest.mark.parametrize(
    "then",
    [
        "git commit -qam done",
        "git commit -qam done; git push origin HEAD:main; git branch -f main",
        "rm -rf .git",
        "git commit -qa --amend -m rewritten; git config core.worktree /tmp; echo junk >.git/index",
    ],
)
def test_the_patch_is_the_tree_against_the_true_base(play, shop, then):
    episode = play(
        "--git",
        agent1=[apply(shop.features[1].gold_patch), then],
        agent2=[apply(shop.features[3].gold_patch)],
    )
    assert episode.patch("agent1") == shop.features[1].gold_patch
    assert episode.evaluation().outcome == "pass"


def test_seats_start_together_and_one_that_fails_costs_nothing(play, server, monkeypatch):
    connect, both = Channels.connect, asyncio.Barrier(2)

    async def fail_for_one(channels, seat, sandbox):
        await asyncio.wait_for(both.wait(), 60)
        if seat == "agent1":
            raise Fault("No room.")
        await connect(channels, seat, sandbox)

    monkeypatch.setattr(Channels, "connect", fail_for_one)
    episode = play("--retries", 0, status=1, agent1=["true"], agent2=["true"])
    assert "No room." in episode.result().fault and not server.requests
    assert not list(own_folder(cache_dir(), "local").iterdir())


def test_a_team_budget_is_shared(play, server):
    flags = "--budget", "team", "--step-limit", 5, "--no-auto-eval"
    episode = play(*flags, agent1=["true"] * 9, agent2=["true"] * 9)
    assert episode.result().total_steps == len(server.requests) == 5


@pytest.mark.parametrize(
    ("flags", "episodes", "shown"),
    [
        (["-a", "oracle", "--setting", "both"], 6, ["100.0% (3 of 3)", "66.7% (2 of 3)", "33.3"]),
        (["-a", "noop", "-f", "1,3"], 1, ["0.0% (0 of 1)"]),
    ],
)
def test_oracle_and_noop_need_no_model_and_both_settings_give_a_deficit(
    cli, flags, episodes, shown
):
    ran = cli("run", *ON_SAMPLE, *flags)
    assert ran.status == 0 and all(each in ran.out for each in shown)
    assert f"[{episodes}/{episodes}]" in ran.err and "\x1b" not in ran.err + ran.out
