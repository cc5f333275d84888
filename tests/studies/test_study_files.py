import csv
import io
from collections import Counter
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.records.spec.studyfile import study_of
from cooperbench.runner.planning import plan_study
from tests.conftest import ON_SAMPLE
from tests.support.modelserver import CALL_COST

ARMS = {"solo": {"setting": "solo"}, "free": {}, "quiet": {"no_messaging": True}}


def arms_in(file, **overrides):
    return plan_study(study_of({"study": file, **overrides}))


def test_a_study_stops_balanced_resumes_and_gains_an_arm(study, scripted, server, cli):
    keys = {"name": "r", "cost_limit": 0.01, "features": [1, 3], "repeats": 3, **scripted}
    file = study(**keys, max_cost=7.5 * CALL_COST, arms=ARMS)
    assert "9 episodes would run" in cli("run", "--study", file, "--dry-run").out
    assert not server.requests

    assert cli("run", "--study", file).status == 1
    done = Counter(each.arm for each in api.load("r").episodes if each.outcome != "error")
    assert 3 <= done.total() < 9 and max(done.values()) - min(done[arm] for arm in ARMS) <= 1

    assert cli("run", "--study", file, "--max-cost", 1).status == 0
    calls = len(server.requests)
    warm = {"setting": "solo", "agent_config": {"model": {"model_kwargs": {"temperature": 1}}}}
    more = {**ARMS, "warm": warm}
    run = api.run(study=study(**keys, arms=more), quiet=True)
    assert len(server.requests) == calls + 3
    assert {request.get("temperature") for request in server.requests[calls:]} == {1}
    assert Counter(each.arm for each in run.episodes) == dict.fromkeys(more, 3)

    assert {arm.name for arm in api.report("r").arms} == more.keys()
    rows = list(csv.DictReader(io.StringIO(cli("export", "r").out)))
    assert {row["arm"] for row in rows} == more.keys()
    (column,) = [name for name in rows[0] if "temperature" in name]
    assert {row["arm"] for row in rows if row[column] == "1"} == {"warm"}
    assert not any(b"sk-dummy" in f.read_bytes() for f in run.path.rglob("*") if f.is_file())

    renamed = study(**keys, arms={"chatty": {}})
    assert "was called free" in cli("run", "--study", renamed).err
    assert "--study" in cli("run", "-n", "r", *ON_SAMPLE, *server.flags).err


def test_arms_are_interleaved_pair_by_pair(study):
    jobs = arms_in(study(agent="noop", repeats=2, arms=ARMS)).jobs()
    assert [job.folder.arm for job in jobs] == [*ARMS] * 6
    assert [job.pair.ids for job in jobs[::3]] == [(1, 2), (1, 3), (2, 3)] * 2


def test_each_arm_has_its_own_rule_and_selection(study, cli):
    arms = {"strict": {"rule": "strict"}, "lead": {"setting": "team", "features": [1, 2]}}
    file = study(name="r", agent="oracle", features=[1, 3], no_auto_eval=True, arms=arms)
    assert cli("run", "--study", file).status == 0
    run = api.evaluate("r", dataset_dir=api.SAMPLE, backend="local")
    found = [(each.arm, each.features, each.rule) for each in run.episodes]
    assert found == [("lead", (1, 2), "reference"), ("strict", (1, 3), "strict")]


def test_a_grid_crosses_the_arms_that_it_can_change(study):
    grid = {"model": ["gpt-4o", "openai/gpt-5"], "talk": {"few": {"message_budget": 2}, "any": {}}}
    arms = {"solo": {"setting": "solo"}, "pair": {}, "old": {"model": "gpt-4", "message_budget": 1}}
    plan = arms_in(study(arms=arms, grid=grid))
    assert [(each.arm, each.model, each.message_budget) for each in plan.experiments] == [
        ("solo-gpt-4o", "gpt-4o", 0),
        ("solo-openai-gpt-5", "openai/gpt-5", 0),
        ("pair-gpt-4o-few", "gpt-4o", 2),
        ("pair-gpt-4o-any", "gpt-4o", 0),
        ("pair-openai-gpt-5-few", "openai/gpt-5", 2),
        ("pair-openai-gpt-5-any", "openai/gpt-5", 0),
        ("old", "gpt-4", 1),
    ]


def test_a_file_without_arms_is_a_plain_run_and_flags_replace_shared_keys(study):
    plan = arms_in(study(setting="both", repeats=3, git=True), repeats=1)
    assert (plan.run.name, len(plan.jobs())) == ("s", 6)
    assert [(each.arm, each.git) for each in plan.experiments] == [("solo", False), ("coop", True)]


def test_the_saved_study_repeats_every_command_of_a_run_and_holds_no_secret(cli, server):
    Path("c.yaml").write_text(
        "model: {model_kwargs: {temperature: 0.5, extra_body: {api_key: sk-in-the-body}}}"
    )
    flags = ("run", "-n", "r", *ON_SAMPLE, *server.flags, "--no-auto-eval")
    flags += ("--agent-config", "c.yaml")
    assert cli(*flags, "--setting", "solo", "-f", "1,2").status == 0
    assert cli(*flags, "-f", "1,2", "--git").status == 0
    assert cli(*flags, "-f", "1,3", "--git").status == 0
    Path("c.yaml").unlink()
    assert "sk-" not in Path("logs/r/study.yaml").read_text()
    again = arms_in("logs/r/study.yaml", name="again")
    played = {(each.arm, each.label) for each in api.load("r").episodes}
    assert {(job.folder.arm, job.pair.label) for job in again.jobs()} == played
    assert all(each.model_options == {"temperature": 0.5} for each in again.experiments)
    assert all(job.finished for job in arms_in("logs/r/study.yaml").jobs())


def test_a_saved_address_has_no_user_or_query(study):
    arms_in(study(base_url="https://me:sk-one@models.example/v1?key=sk-two")).save()
    saved = Path("logs/s/study.yaml").read_text()
    assert "https://models.example/v1" in saved and "sk-" not in saved


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("repeets: 2", "line 4, repeets: Unknown key 'repeets'. Did you mean repeats"),
        ("repeats: many", "line 4, repeats: 'many' is not a whole number"),
        ("repeats: true", "line 4, repeats: 'true' is not a whole number"),
        ("subset: flush", "line 4, subset: Unknown subset"),
        ("task: 9", "line 4, task: Unknown task"),
        ("name: a/b", "line 4, name: 'a/b' cannot name a run"),
        ("agent: noop", "line 4: the key agent is already on line 3"),
        ("arms: [a, b]", "line 4, arms: give each arm a name"),
        ("arms:\n  a: solo", "line 5, arms.a: give it options"),
        ("arms:\n  null: {}", "arms.None: this cannot name"),
        ("time_limit: 1:30", "line 4, time_limit: '1:30' is not a number"),
        ("cost_limit: off", "line 4, cost_limit: 'off' is not a number"),
        ("max_cost: 1,500", "line 4, max_cost: '1,500' is not a number"),
        ("step_limit: 0x10", "line 4, step_limit: '0x10' is not a whole number"),
        ("git: 2", "line 4, git: Input should be a valid boolean"),
        ("git: !!bool maybe", "is not valid YAML"),
        ("max_cost:", "line 4, max_cost: give it a value, or null"),
        ("task: []", "line 4, task: it is empty"),
        ("subset: ''", "line 4, subset: it is empty"),
        ("arms: {a: {pairs: []}}", "line 4, arms.a.pairs: it is empty"),
        ("agent_config: {model: {model_kwargs: {top_p:1}}}", "line 4: a key in {…} has no value"),
        ("agent_config: {model: {model_kwargs: {top_p: 0,5}}}", "line 4: a key in {…} has no"),
        ("agent_config: {agent: {step_limit: on}}", "step_limit: True is not a whole number"),
        ("agent_config: {agent: {time_limit: 1:30}}", "time_limit: '1:30' is not a number"),
        ("agent_config: {agent: {step_limit: 5, max_turns: 9}}", "are one limit"),
        ("protocol: instructed\nprotocol_option: {prompt: 1.10}", "Put it in quotes"),
        ("arms:\n  ../a: {}", "line 5, arms.../a: this cannot name"),
        ("arms:\n  repeats: {}", "line 5, arms.repeats: this cannot name"),
        ("arms:\n  a:\n    setting: duo", "line 6, arms.a.setting: Input should be"),
        ("arms:\n  a:\n    max_cost: 3", "line 6, arms.a.max_cost: max_cost is the same for every"),
        ("arms:\n  a:\n    protocol: claim", "line 6, arms.a.protocol: Unknown protocol 'claim'"),
        ("arms:\n  a:\n    rule: strickt", "line 6, arms.a.rule: Unknown rule 'strickt'"),
        ("arms:\n  a:\n    agent: orakle", "line 6, arms.a.agent: Unknown agent 'orakle'"),
        ("arms:\n  a: {}\n  b: {repeats: 2}", "line 6, arms.b: The arms a and b have the same"),
        ("arms:\n  a: {}\n  A: {git: true}", "two arms would both be called A"),
        ("grid:\n  model: gpt-5", "line 5, grid.model: give it a list"),
        ("grid:\n  step_limit: [5, -1]", "line 5, grid.step_limit: '-1' is not a whole number"),
        (
            "roles: [{features: [1]}, {features: [1, 2]}]",
            "line 4, roles: Feature 1 is given to two",
        ),
        ("roles: [{features: [1]}, {}]", "line 4, roles: No seat is given or shown feature 2"),
        ("roles: [{feature: [1]}, {}]", "line 4, roles: 0.feature: Extra inputs"),
        (
            "workload: 2\nroles: [{features: [1, 7]}, {}]",
            "line 5, roles: An episode has 2 features",
        ),
        ("roles: [{task_template: '{{ tsk }}'}, {}]", "line 4, roles: Bad task_template: tsk"),
        ("hide_partners: true\ngit: true", "line 4, hide_partners: --hide-partners cannot go"),
        ("protocol_option: {token: '[key 0a1b2c]'}", "line 4, protocol_option: a key was left out"),
        ("auth_token: sk-on-a-bad-line: x", "line 4 is not valid YAML"),
    ],
)
def test_a_mistake_names_its_key_and_line(cli, text, said):
    Path("s.yaml").write_text(f"dataset_dir: {api.SAMPLE}\nrepo: shop_task\nagent: noop\n{text}\n")
    ran = cli("run", "--study", "s.yaml", "--dry-run")
    assert ran.status == 1 and said in ran.err and "s.yaml" in ran.err and "sk-" not in ran.err
    assert not Path("logs").exists()


def test_a_file_saved_on_windows_with_anchors_is_the_same_study():
    text = f"dataset_dir: {api.SAMPLE}\narms:\n  a: &base {{git: true}}\n  b:\n    <<: *base\n    step_limit: 5\n"
    Path("s.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert [(e.git, e.limits.steps) for e in arms_in("s.yaml").experiments] == [
        (True, 100),
        (True, 5),
    ]
