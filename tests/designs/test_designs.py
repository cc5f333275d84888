"""The shipped designs and a user's own, in real sandboxes against a scripted server."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from cooperbench import api, training
from cooperbench.records.bundle import read_bundle
from cooperbench.report.document import document_of
from tests.support.designs import ARMS, EDITS, TASK, QuickWorkers, Workers
from tests.support.modelserver import CALL_COST, SUBMIT, Refuse, Say

CONFLICTING, CLEAN = TASK.pair([1, 2]), TASK.pair([1, 3])
LOCAL = {"backend": "local", "quiet": True}


@pytest.fixture
def play(server):
    server.respond = QuickWorkers()
    access = {"model": "gpt-4o", "base_url": server.url, "auth_token": "sk-dummy-key"}

    def play(pair=CONFLICTING, **options):
        (episode,) = api.run([pair], **{"name": "r", **access, **LOCAL, **options}).episodes
        return episode

    return play


def task_of(episode, seat):
    return "\n".join(each["content"] for each in episode.messages()[seat][:2])


def test_a_relay_hands_on_its_tree_its_note_and_the_steps_that_are_left(play, server):
    episode = play(design="sequential", budget="team", step_limit=9)
    assert (episode.outcome, episode.is_team, episode.setting) == ("pass", True, "sequential")
    assert list(episode.patches()) == ["agent2"] and b"discount" in episode.patches()["agent2"]
    second = task_of(episode, "agent2/agent2")
    assert "I built [1]." in second and "git merges" not in second
    assert TASK.features[1].description.strip() not in second
    assert "Your team has at most 9 replies in all" in task_of(episode, "agent1/agent1")
    assert "Your team has at most 7 replies in all" in second
    assert episode.cost == pytest.approx(len(server.requests) * CALL_COST)
    assert episode.input_tokens == 10 * episode.output_tokens == 1000 * len(server.requests)
    assert [each.name for each in episode.result().stages] == ["agent1", "agent2"]
    assert episode.evaluation().setting == "coop" and episode.steps == len(server.requests)


def test_an_integrator_is_called_only_for_a_conflict(play):
    clean = play(CLEAN, design="integrator", name="clean")
    assert (clean.outcome, clean.merge, clean.own_tests) == ("pass", "clean", True)
    assert [each.name for each in clean.result().stages] == ["work"]

    won = play(design="integrator")
    assert won.outcome == "pass" and won.result().submitted == ["integrate/integrator"]
    assert "<output>\n1\n" in won.messages()["integrate/integrator"][3]["content"]
    assert b"shipping" in api.shell(won, "cat shop/cart.py", **LOCAL).stdout
    earlier = api.shell(won.path / "stages/work", "git diff", seat="agent1", **LOCAL).stdout
    assert b"discount" in earlier and b"shipping" not in earlier

    assert not api.export("r", output="r.zip").warnings
    assert api.check("r.zip", **LOCAL).holds
    shutil.rmtree(won.path / "stages/integrate")
    assert "lost its stage" in api.evaluate("r", force=True, **LOCAL).episodes[0].why


def test_a_plan_is_remembered_and_its_edits_are_not_kept(play, server):
    server.respond = Workers()
    episode = play(
        CLEAN, design="planned", design_option={"steps": 2, "silent": True}, step_limit=5
    )
    assert episode.outcome == "pass" and b"planned.txt" not in b"".join(episode.patches().values())
    planning, building = task_of(episode, "plan/agent1"), task_of(episode, "build/agent1")
    assert "at most 2 replies" in planning and "What you submit" not in planning
    assert "I take my feature." in building and "## Messages" not in building
    assert "at most 3 replies" in building
    assert episode.endings == ("step_limit",) * 4 and episode.steps == 10


def test_a_teams_budget_covers_every_stage_and_the_chooser(play, server):
    server.respond = Workers()
    options = {"design": "best-of", "design_option": {"n": 2}, "budget": "team", "step_limit": 7}
    episode = play(**options, no_auto_eval=True)
    assert episode.steps == len(server.requests) == 7
    assert "Your team has at most 7 replies in all" in task_of(episode, "attempt1.work/agent1")
    episode.folder.result_file.unlink()  # as if it had been killed just before it chose
    lines = episode.folder.events_file.read_text().splitlines(keepends=True)
    episode.folder.events_file.write_text("".join(lines[:-2]))
    episode = play(**options, no_auto_eval=True)
    notes = [each.name for each in episode.events() if each.kind == "protocol"]
    assert notes == ["not asked", "no choice", "chosen"] and len(server.requests) == 7


def test_a_forecast_counts_every_agent_of_a_design():
    def likely(**options):
        return api.forecast([CLEAN], **{"model": "gpt-4o", "cost_limit": 50, **options}).cost

    assert likely(design="best-of") == pytest.approx(3 * likely())
    assert likely(design="integrator") == pytest.approx(1.5 * likely())
    mixed = {"seat": ["oracle", "builtin"], "design_option": {"command": "true"}}
    assert likely(design="best-of", **mixed) == pytest.approx(1.5 * likely())


@pytest.mark.parametrize("chooser", ["model", "command", "function"])
def test_best_of_submits_the_chosen_attempt_and_costs_them_all(play, server, chooser):
    workers, wrote = QuickWorkers(), []

    def respond(request):  # the first attempt to edit spoils its work
        reply = workers(request)
        if EDITS[1] in json.dumps(reply.message).replace("\\\\", "\\") and not wrote:
            wrote.append(request)
            call = reply.message["tool_calls"][0]["function"]
            call["arguments"] = json.dumps({"command": "echo spoilt >spoilt"})
        if not request.get("tools"):
            first = request["messages"][0]["content"].split("# Attempt ")[1]
            assert "def test_" not in first
            return Say({"role": "assistant", "content": f"Best: {1 + ('spoilt' in first)}"})
        return reply

    server.respond = respond
    Path("mine.py").write_text(
        "async def choose(episode, merges):\n    return int('spoilt' in merges[0].diff)\n"
    )
    option = {"model": "gpt-4o", "command": "test ! -e spoilt", "function": "mine.py:choose"}
    options = {"n": 2, "design": "solo", chooser: option[chooser]}
    episode = play(design="best-of", design_option=options)
    assert wrote and episode.outcome == "pass" and len(episode.result().stages) == 2
    assert episode.cost == pytest.approx(len(server.requests) * CALL_COST)
    assert episode.input_tokens == 10 * episode.output_tokens == 1000 * len(server.requests)


def test_a_fault_in_a_later_stage_pays_for_no_earlier_one_again(play, server):
    workers = QuickWorkers()
    server.respond = lambda r: Refuse(401) if "handover note" in json.dumps(r) else workers(r)
    with pytest.raises(api.RunStopped):
        play(design="sequential")
    server.respond, before = workers, len(server.requests)
    episode = play(design="sequential")
    assert (episode.outcome, episode.resumed) == ("pass", 1)
    assert all("handover note" in json.dumps(each) for each in server.requests[before:])
    with pytest.raises(api.InputError, match="other conditions"):
        play(design="sequential", step_limit=3)


def test_a_fork_names_its_own_stage_and_plays_later_ones_again(play, server):
    source = play(design="sequential")
    access = {"base_url": server.url, "auth_token": "sk-dummy-key", "quiet": True}
    with pytest.raises(api.InputError, match="one of its stages"):
        api.fork(source, step=1, name="none", **access)
    for stage, paid in (("agent1", 3), ("agent2", 1)):
        before = len(server.requests)
        (fork,) = api.fork(source.path / "stages" / stage, step=1, name=stage, **access).episodes
        assert (fork.outcome, fork.source.change["stage"], fork.resumed) == ("pass", stage, 0)
        assert len(server.requests) - before == paid
        assert fork.cost == pytest.approx(paid * CALL_COST)
        assert fork.attempt_cost == pytest.approx(fork.input_tokens / 1000 * CALL_COST)
        assert sum(each.cost for each in fork.result().stages) == pytest.approx(fork.cost)

    (first,) = api.load("agent1").episodes
    (again,) = api.fork(first.path / "stages/agent2", step=0, name="again", **access).episodes
    assert again.result().source.change["stage"] == "agent2"


class Apart(api.Design):
    """Two stages side by side, on a common start, whose trees the rule merges."""

    async def run(self, episode):
        (first, one), (second, other) = episode.roles.items()
        start = (await episode.play({first: one}, name="first"))[first]
        assert (await episode.execute("cat 1.log; exit 3", start)).exit_code == 3
        left, right = await asyncio.gather(
            episode.play({first: api.Role(features=[1], task_template="Rest.")}, start=start),
            episode.play({second: other}, start=start),
        )
        return await episode.merge(left | right) if self.merges else left | right

    merges = False


class ApartAndMerged(Apart):
    merges = True


@pytest.mark.parametrize("design", [Apart, ApartAndMerged])
def test_trees_with_a_common_start_merge_by_their_history(play, design):
    episode = play(design=design)
    assert episode.outcome == "pass", episode.why
    assert episode.arm == design.__name__.lower() and api.check("r", **LOCAL).holds
    assert not api.export("r", format="atif", output="atif").warnings
    episode.folder.result_file.unlink()  # as if it had been killed
    api.export("r", output="r.zip")
    (bundled,) = read_bundle(Path("r.zip"))
    assert list(bundled.manifest.runs[0].plugin_digests) == [episode.setting]
    assert bundled.episodes()[0].cost() == pytest.approx(episode.cost)


class Renames(api.Design):
    async def run(self, episode):
        first = await episode.play(name="work-2")
        for _ in range(2):
            await episode.play({"idle": api.Role()})
        return first


def test_no_stage_takes_the_folder_of_another():
    (episode,) = api.run([CLEAN], design=Renames, agent="oracle", **LOCAL).episodes
    assert [each.name for each in episode.result().stages] == ["work-2", "work", "work-3"]
    assert episode.outcome == "pass"


class Forgetful(api.Design):
    async def run(self, episode):
        await episode.ask("Say anything.")


def test_a_bug_that_spoils_every_paid_episode_stops_the_run(play, server):
    with pytest.raises(api.RunStopped, match="must return a tree"):
        play(design=Forgetful, repeats=8, concurrency=1)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("await episode.play(); return None", "must return a tree"),
        ("await episode.play(name='../x')", "cannot name a stage"),
        ("await episode.play({'a': Role(features=[7])})", "2 features, and no 7"),
        ("await episode.play(); 1 / 0", "ZeroDivisionError"),
        ("await episode.play(); await episode.play()", "more agents than its `seats`"),
    ],
)
def test_a_designs_bug_is_an_error_and_never_a_fail(body, said):
    Path("bad.py").write_text(
        "from cooperbench.api import Design, Role\n"
        "class Bad(Design):\n    def seats(self, usual):\n        return usual\n"
        f"    async def run(self, episode):\n        {body}\n"
    )
    (episode,) = api.run([CLEAN], design="bad.py:Bad", agent="noop", **LOCAL).episodes
    assert episode.outcome == "error" and said in episode.why


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"design": "sequental"}, "Did you mean sequential"),
        ({"design": "pathlib:Path"}, "must be a subclass"),
        ({"design": api.Design}, "async def run"),
        ({"design": "planned", "design_option": {"step": 3}}, "Did you mean steps"),
        ({"design": "planned", "no_messaging": True}, "cannot plan"),
        ({"design": "planned", "step_limit": 15}, "all of --step-limit"),
        ({"design": "sequential", "protocol": "claims"}, "--protocol does nothing"),
        ({"design": "planned", "setting": "solo"}, "either --setting or --design"),
        ({"design": "integrator", "hide_partners": True}, "would show them"),
        ({"design": "best-of", "design_option": {"design": "nope"}}, "Unknown design"),
        ({"design": "best-of", "agent": "oracle"}, "first seat has none"),
        ({"design": "best-of", "design_option": {"model": "openai/unheard-of"}}, "no known price"),
        ({"design": "program"}, "one agent program"),
    ],
)
def test_a_bad_design_is_refused_before_any_call(play, server, options, said):
    with pytest.raises(api.InputError, match=said):
        play(**options)
    assert not server.requests and not Path("logs/r").exists()


def test_a_setting_is_the_same_arm_as_its_design():
    options = {"agent": "oracle", "name": "r", **LOCAL}
    first = api.run([CLEAN], setting="coop", **options)
    assert api.run([CLEAN], design="coop", **options).episodes == first.episodes


async def test_a_policy_plays_every_stage():
    env = training.AsyncEnv([CONFLICTING], design="integrator", backend="local", prefetch=False)
    workers, scripts = QuickWorkers(), {}
    observations, infos = await env.reset()
    assert env.agents == ["agent1", "agent2", "integrator"] and not infos["integrator"]["acting"]
    while env.agents:
        acting = [seat for seat in env.agents if infos[seat]["acting"]]
        for seat in acting:
            scripts.setdefault(seat, [*workers.script(observations[seat]), SUBMIT])
        actions = {seat: scripts[seat].pop(0) for seat in acting}
        observations, rewards, _, _, infos = await env.step(actions)
    await env.aclose()
    assert rewards == {"agent1": 1.0, "agent2": 1.0, "integrator": 1.0}


def test_rollouts_have_each_agents_stages(play, server):
    access = {"model": "gpt-4o", "base_url": server.url, "auth_token": "sk-dummy-key"}
    (rollout,) = training.rollouts([CLEAN], design="planned", backend="local", **access)
    assert rollout.reward == 1 and list(rollout.seats) == ["agent1", "agent2"]
    assert sum(each["role"] == "system" for each in rollout.seats["agent1"].messages) == 2


def test_one_study_runs_solo_coop_and_every_design(cli, server):
    server.respond = QuickWorkers()
    arms = {"solo": {"setting": "solo"}, "coop": {}, **ARMS}
    study = {
        "dataset_dir": str(api.SAMPLE),
        "backend": "local",
        "pairs": [CONFLICTING.label],
        "arms": arms,
    }
    Path("all.yaml").write_text(json.dumps(study))
    assert (
        "The most it can cost" in cli("run", "--study", "all.yaml", "--dry-run", *server.flags).out
    )
    ran = cli("run", "--study", "all.yaml", *server.flags)
    assert ran.status == 0, ran.err
    failing = {each.arm for each in api.load("all").episodes if each.outcome != "pass"}
    assert failing == {"coop", "planned", "supervised"}
    report = api.report("all")
    assert {arm.name for arm in report.arms} == set(arms)
    for arm in report.arms:
        assert sum(part.cost for part in arm.spend) == pytest.approx(arm.metrics["cost"].value)
    overlaps = {arm.name: arm.metrics.get("overlap") for arm in report.arms}
    assert overlaps["sequential"].value == 0 < overlaps["coop"].value
    kept = {row["seat"] for row in api.export("all", format="sft").rows if row["arm"] == "best-of"}
    assert kept == {"attempt2.agent1/agent1", "attempt2.agent2/agent2"}
    exported = api.export("all", format="atif", output="atif")
    assert not exported.warnings and any("integrate" in file.parts for file in exported.files)
    drawn = {chart.title: chart.plot for chart in document_of(report).charts}
    assert all(len(drawn[f"Passes against {each}"].dots) == len(arms) for each in ("cost", "time"))
    assert cli("diagnose", "all").status == 0
    assert "finished already" in cli("run", "--study", "logs/all/study.yaml", *server.flags).err
