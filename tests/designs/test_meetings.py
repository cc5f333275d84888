"""Where two features meet: a plug-in and an edit, a stage and a resume, a fork and a design."""

import json
from pathlib import Path

import pytest

from cooperbench import api, training
from tests.support.designs import TASK, QuickWorkers
from tests.support.modelserver import CALL_COST, SUBMIT, Raw, Refuse, bash

PAIR = TASK.pair([1, 3])
LOCAL = {"name": "r", "backend": "local", "no_auto_eval": True, "quiet": True}


@pytest.fixture
def access(server):
    return {"base_url": server.url, "auth_token": "sk-dummy-key", **LOCAL}


EDITS_ITSELF = """
from pathlib import Path
from cooperbench.api import Design
class Mine(Design):
    async def run(self, episode):
        episode.note("first draft")
        file = Path("mine.py")
        file.write_text(file.read_text().replace("first draft", "second draft"))
        {also}
        return await episode.play({{"agent1": episode.roles["agent1"]}})
"""
TWICE = {"design": "mine.py:Mine", "agent": "noop", "repeats": 2, "concurrency": 1, **LOCAL}


def test_a_run_keeps_the_code_of_a_plug_in_that_is_edited_meanwhile():
    Path("mine.py").write_text(EDITS_ITSELF.format(also=""))
    episodes = api.run([PAIR], **TWICE).episodes
    notes = [event.name for each in episodes for event in each.events() if event.kind == "protocol"]
    assert notes == ["first draft"] * 2
    with pytest.raises(api.InputError, match="design_digest"):
        api.run([PAIR], **TWICE)


def test_no_episode_is_played_by_other_code_than_its_run_records():
    plans = "from cooperbench import api; api.forecast(['shop_task/1/1,3'], agent='noop', dataset_dir=api.SAMPLE)"
    Path("mine.py").write_text(EDITS_ITSELF.format(also=plans))
    with pytest.raises(api.RunStopped, match=r"mine\.py:Mine is not the code"):
        api.run([PAIR], **TWICE)


def test_a_programs_last_words_hold_no_key(access):
    key = "not-a-real-secret-0123"
    config = {"agent": {"command": "echo Bad: $MY_TOKEN; exit 1"}}
    config["environment"] = {"env": {"MY_TOKEN": key}}
    options = {"agent": "command", "agent_config": config, "setting": "solo", "retries": 0}
    (episode,) = api.run([PAIR], model="gpt-4o", **options, **access).episodes
    assert not [
        f for f in Path("logs").rglob("*") if f.is_file() and key.encode() in f.read_bytes()
    ]
    assert "Bad: [key]" in episode.why


def test_a_failed_call_in_a_finished_stage_counts_against_no_limit_after_a_resume(access, server):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 0, "total_tokens": 100_000}
    unused = [Raw({"error": {"code": 500, "message": "Oops."}, "usage": usage})]
    stop = [Refuse(401)]

    def respond(request):
        waiting = stop if "worked here before you" in json.dumps(request) else unused
        return waiting.pop() if waiting else bash(SUBMIT)

    server.respond = respond
    options = {"design": "sequential", "budget": "team", "cost_limit": 10 * CALL_COST}
    with pytest.raises(api.RunStopped):
        api.run([PAIR], model="gpt-4o", **options, **access)
    (episode,) = api.run([PAIR], model="gpt-4o", **options, **access).episodes
    assert episode.cost > 10 * CALL_COST and episode.endings == ("submitted", "submitted")


@pytest.mark.parametrize(
    "limit", [{"agent_config": {"agent": {"step_limit": 15}}}, {"step_limit": 30, "budget": "team"}]
)
def test_planning_cannot_take_every_step_however_the_limit_is_given(limit):
    with pytest.raises(api.InputError, match="all of --step-limit"):
        api.forecast([PAIR], model="gpt-4o", design="planned", **limit)


def test_a_fork_keeps_the_protocols_options_that_it_does_not_change(access, server):
    server.play()
    options = {"protocol": "instructed", "protocol_option": {"prompt": "Be brief."}}
    (source,) = api.run([PAIR], model="gpt-4o", **options, **access).episodes

    changed = {"name": "waits", "protocol_option": {"wait_seconds": 5}}
    (fork,) = api.fork(source, step=0, **access | changed).episodes
    assert fork.result().experiment.protocol_options == {"prompt": "Be brief.", "wait_seconds": 5}


def test_a_fork_to_plan_first_keeps_the_work_of_its_kept_steps(access, server):
    server.play(agent1=["echo kept >kept", "echo early >early"])
    (source,) = api.run([PAIR], model="gpt-4o", **access).episodes
    (fork,) = api.fork(source, step=1, **access | {"name": "f", "protocol": "plan-first"}).episodes
    assert b"+kept" in fork.patches()["agent1"] and b"early" not in fork.patches()["agent1"]


def test_a_fork_does_not_go_on_under_other_conditions(access, server):
    server.play()
    (source,) = api.run([PAIR], model="gpt-4o", setting="solo", **access).episodes
    options = access | {"name": "f", "step": 0, "model": {"solo": "gpt-4o-mini"}}
    api.fork(source, price=(1, 1), **options)
    with pytest.raises(api.InputError, match="price"):
        api.fork(source, price=(2, 2), repeats=2, **options)


def test_a_fork_of_a_stage_that_is_asked_for_differently_is_an_error(access, server):
    server.play()
    (source,) = api.run([PAIR], model="gpt-4o", design="sequential", **access).episodes
    plan = source.path / "stages/agent2/stage.json"  # as if a release had reworded the design
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"request": "another"}))
    server.requests.clear()
    (fork,) = api.fork(plan.parent, step=1, **access | {"name": "f"}).episodes
    assert not server.requests and "cannot be played" in fork.why


def test_a_shell_on_a_killed_episode_opens_its_last_step_and_no_earlier_patch(access, server):
    server.play(solo=["echo late >late"])
    (episode,) = api.run([PAIR], model="gpt-4o", setting="solo", **access).episodes
    episode.folder.patch_file("solo").write_text("")  # as an earlier stop had saved it
    episode.folder.result_file.unlink()
    assert api.shell(episode.path, "cat late", backend="local", quiet=True).stdout == b"late\n"


def test_an_early_warning_clears_when_a_merge_has_resolved_the_conflict(access, server):
    own = "git branch --show-current >both; git add -A; git commit -qm mine; git push -q"
    resolve = "git pull origin agent2; echo agent1 agent2 >both; git commit -qam merged"
    until_it_leaves = "while send_message agent2 Done?; do sleep 0.1; done"
    server.play(agent1=[own, f"{until_it_leaves}; {resolve}"], agent2=[own])
    options = {"git": True, "protocol": "early-warning"}
    (episode,) = api.run([PAIR], model="gpt-4o", **options, **access).episodes
    notes = [each.name for each in episode.events() if each.kind == "protocol"]
    assert notes == ["conflict", "conflict_cleared"]


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        ({"design": "integrator"}, ["agent2"]),
        (
            {"design": "best-of", "design_option": {"n": 2, "command": "true"}},
            ["attempt1.agent2", "attempt2.agent2"],
        ),
    ],
)
def test_no_seat_that_a_partner_plays_in_a_design_is_the_policys(options, policy):
    env = training.AsyncEnv([PAIR], partners={"agent1": "oracle"}, **options)
    assert env.possible_agents == policy


def test_rollouts_with_token_ids_keep_a_study_files_agent_config(access, server):
    server.play()
    config = {"model": {"model_kwargs": {"temperature": 0.25}}}
    Path("s.yaml").write_text(json.dumps({"setting": "solo", "agent_config": config}))
    access.pop("no_auto_eval")
    training.rollouts([PAIR], study="s.yaml", token_ids=True, model="gpt-4o", **access)
    assert [(r.get("temperature"), r["return_token_ids"]) for r in server.requests] == [
        (0.25, True)
    ]


@pytest.mark.parametrize("where", ["agent_config", "seat"])
def test_a_model_that_is_named_again_has_its_seats_server_key_and_price(server, where):
    server.respond, name = QuickWorkers(), "hosted_vllm/ours"
    reached = {"api_base": server.url, "api_key": "sk-dummy-of-the-config"}
    config = {"model": {"model_kwargs": reached, "price": {"input": 2.5, "output": 10}}}
    given = config if where == "agent_config" else [{"model": name, "agent_config": config}] * 2
    options = {where: given, "model": name, "design": "supervised", "max_cost": 5, **LOCAL}
    run = api.run([PAIR], design_option={"model": name, "every": 1}, resolver=name, **options)
    (helper,) = run.episodes[0].result().helpers
    assert helper.calls and helper.cost == pytest.approx(helper.calls * CALL_COST)
    assert server.keys == {"Bearer sk-dummy-of-the-config"}

    with pytest.raises(api.InputError, match="OPENAI_API_KEY"):  # another gets none of them
        api.run([PAIR], design_option={"model": "gpt-4o"}, **options | {"name": "other"})


def test_a_fork_to_another_protocol_leaves_the_supervisor_its_memory(access, server):
    server.play(agent1=[f"echo {number}" for number in range(5)], agent2=[])
    options = {"design": "supervised", "design_option": {"every": 1}, "protocol": "early-warning"}
    (source,) = api.run([PAIR], model="gpt-4o", **options, **access).episodes
    server.requests.clear()
    api.fork(source.path, step=3, seat="agent1", **access | {"name": "f", "protocol": "claims"})
    first_look = next(each["messages"] for each in server.requests if not each.get("tools"))
    assert "assistant" in [each["role"] for each in first_look]
    assert json.dumps(first_look).count("## agent1, step 1") == 1
