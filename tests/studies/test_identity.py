"""One identity decides resuming and arms."""

import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel

from cooperbench import api
from cooperbench.agents import AgentResult, register, registry
from cooperbench.collab.protocols import TeamProtocol
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import SAMPLE, write_subset
from cooperbench.records.identity import identity_of
from cooperbench.records.results import EpisodeResult
from cooperbench.records.spec.run import RunSpec, StudySpec
from cooperbench.records.spec.studyfile import study_of
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.planning import plan_study
from tests.conftest import ON_SAMPLE
from tests.studies.conftest import ON_SHOP

TEAM, MIXED = {"setting": "team"}, {"seat": ["oracle", "noop"]}
# For each field of the spec: another value, then what the arm needs for that to make sense.
CONDITIONS = {
    "setting": ("team",),
    "design": ("sequential",),
    "design_option": ({"steps": 3}, {"design": "planned"}),
    "agent": ("noop",),
    "model": ("gpt-5",),
    "price": ([1, 2],),
    "agent_config": ({"model": {"model_kwargs": {"temperature": 0.2}}},),
    "seat": (["builtin,gpt-5", "builtin,gpt-4o"],),
    "both_orders": (True, MIXED),
    "agents": (3,),
    "workload": (3, {"agents": 2}),
    "roles": ([{"prompt": "Be brief."}, {}],),
    "hide_partners": (True,),
    "no_messaging": (True,),
    "git": (True,),
    "protocol": ("claims",),
    "protocol_option": ({"prompt": "Be brief."}, {"protocol": "instructed"}),
    "mcp": ({"notes": {"command": "serve", "env": {"API_KEY": "${MY_KEY}"}}},),
    "instructions": ("kit/SKILL.md",),
    "skill": ("kit", {"agent": "codex"}),
    "hooks": ("kit", {"agent": "codex"}),
    "message_budget": (2,),
    "message_delay": (2,),
    **{
        f"team_no_{part}": (True, TEAM)
        for part in ("task_list", "scratchpad", "mcp", "auto_refresh", "protocol")
    },
    **dict.fromkeys(("step_limit", "cost_limit", "time_limit", "command_timeout"), (7,)),
    **dict.fromkeys(("memory", "processes", "disk", "test_timeout"), (700,)),
    "budget": ("team",),
    "env": ("host",),
    "base_image": ({"python:3.11-slim": "mine"},),
    "as_of": ("2025-03-01",),
    "rule": ("strict",),
    "exact": (True,),
    "resolver": ("gpt-4o",),
}
LOGISTICS = {
    **dict.fromkeys(("force", "no_cache", "cold", "no_auto_eval"), (True,)),
    **dict.fromkeys(("concurrency", "eval_concurrency", "episodes_per_cpu", "retries"), (5,)),
    **dict.fromkeys(("repeats", "max_cost", "provider_wait", "sample", "seed"), (2,)),
    "name": ("other",),
    "log_dir": ("elsewhere",),
    "dataset_dir": ("copy",),
    "subset": ("few.json",),
    "repo": (None, {"subset": "few.json"}),
    "task": (1,),
    "features": ([1, 3],),
    "pairs": (["shop_task/1/1,2"], {"repo": None, "pairs": ["shop_task/1/1,3"]}),
    "backend": ("docker",),
    "registry_mirror": ("mirror.example",),
    "base_url": ("http://127.0.0.1:1/v1",),
    "auth_token": ("sk-another-key",),
    "redis": ("redis://127.0.0.1:1",),
    "executor": ("ray",),
    "ray_address": ("auto",),
    "forward_env": (["HOME"],),
}


@pytest.fixture(autouse=True)
def kit(apart_from_the_machine):
    Path("kit").mkdir()
    Path("kit/SKILL.md").write_text("---\nname: kit\ndescription: Be brief.\n---\n")
    hooks = '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}'
    Path("kit/hooks.json").write_text(hooks)


def plan_of(**options):
    spec = RunSpec.of({**ON_SHOP, "name": "r", "model": "gpt-4o", **options})
    return plan_study(StudySpec({spec.setting: spec}, True, {(spec.setting, ""): "here"}))


def record_a_pass(plan):
    """Leave the files of one finished episode, without the time that playing it takes."""
    plan.save()
    job = plan.jobs()[0]
    arm, at = job.experiment, job.folder
    place = {"format": 1, "repo": at.repo, "task_id": at.task_id, "features": list(at.features)}
    EpisodeResult(**place, setting=at.setting, experiment=arm).write(at.result_file)
    grading = {key: getattr(arm, key) for key in ("rule", "exact", "resolver", "test_timeout")}
    Evaluation(**place, **grading, both_passed=True).write(at.eval_file)
    return plan.run.path


def test_every_field_is_tried_as_what_it_says_it_is():
    options = RunSpec.options()
    assert options.keys() == RunSpec.model_fields.keys()
    assert {name for name in options if options[name].logistics} == LOGISTICS.keys()
    assert {name for name in options if not options[name].logistics} == CONDITIONS.keys()


@pytest.mark.parametrize("field", CONDITIONS)
def test_a_condition_splits_arms_and_refuses_a_resume(field):
    value, *needs = CONDITIONS[field]
    base = dict(*needs)
    first = record_a_pass(plan_of(**base))
    spec = RunSpec.of({**ON_SHOP, "name": "r", "model": "gpt-4o", **base, field: value})
    arm = base.get("setting", "coop")
    with pytest.raises(InputError, match="cannot go on under other conditions"):
        plan_study(StudySpec({arm: spec}, True))
    second = record_a_pass(plan_of(**{**base, field: value, "name": "second"}))
    assert len(api.report(first, second).arms) == 2


@pytest.mark.parametrize("field", LOGISTICS)
def test_logistics_do_neither(field):
    shutil.copytree(SAMPLE / "shop_task", "copy/shop_task")
    write_subset(Path("few.json"), api.select(repo="shop_task", dataset_dir=SAMPLE))
    value, *needs = LOGISTICS[field]
    base = dict(*needs)
    first = record_a_pass(plan_of(**base))
    plan_of(**{**base, field: value})
    second = record_a_pass(plan_of(**{**base, "name": "second", field: value}))
    assert len(api.report(first, second).arms) == 1


@pytest.mark.parametrize("field", CONDITIONS)
def test_the_saved_study_file_gives_the_same_arm(field):
    value, *needs = CONDITIONS[field]
    plan = plan_of(**{**dict(*needs), field: value})
    plan.save()
    again = plan_study(study_of({"study": plan.run.study_file, "name": "again"}))
    assert identity_of(again.experiments[0]) == identity_of(plan.experiments[0])
    assert again.pairs and [p.label for p in again.pairs] == [p.label for p in plan.pairs]


@pytest.mark.parametrize("order", [("solo", "team"), ("team", "solo"), ("team", "coop")])
def test_the_rule_belongs_to_the_arm_whatever_the_order_of_commands(order, cli):
    for setting in order:
        flags = ("-n", "r", "-a", "oracle", "-f", "1,2", "--setting", setting)
        assert cli("run", *ON_SAMPLE, *flags).status == 0
    expected = {(each, "reference" if each == "team" else "standard") for each in order}
    assert api.load("r").tallies.keys() == expected
    assert cli("eval", "-n", "r", "--force", *ON_SAMPLE).status == 0
    assert api.load("r").tallies.keys() == expected


@pytest.mark.parametrize("setting", ["coop", "solo"])
def test_a_run_does_not_go_on_under_another_rule(cli, setting):
    flags = ("run", *ON_SAMPLE, "-n", "r", "-a", "oracle", "-f", "1,3", "--setting", setting)
    assert cli(*flags).status == 0
    before = {file: file.read_bytes() for file in Path("logs").rglob("*.*")}
    for more in [("--rule", "strict"), ("--exact",), ("--test-timeout", 99)]:
        ran = cli(*flags, *more)
        assert ran.status == 1 and "cooperbench eval" in " ".join(ran.err.split())
    assert before == {file: file.read_bytes() for file in Path("logs").rglob("*.*")}
    assert cli("eval", "-n", "r", "--rule", "strict", *ON_SAMPLE).status == 0
    assert [each.rule for each in api.load("r").episodes] == ["strict"]


def test_chosen_sets_are_all_run(shop):
    """A task with ten features has 120 sets of three."""
    task = shutil.copytree(shop.path, Path("big/shop_task/task1"))
    for number in range(4, 11):
        shutil.copytree(task / "feature1", task / f"feature{number}")
    triples = api.select(dataset_dir="big", team_size=3)
    write_subset(Path("triples.json"), triples)
    big = {"dataset_dir": "big", "repo": None, "agents": 3}
    assert len(plan_of(**big, pairs=[each.label for each in triples]).jobs()) == 120
    assert len(plan_of(**big, subset="triples.json").jobs()) == 120
    assert len(plan_of(**big, subset="triples.json", sample=5).jobs()) == 5
    assert len(plan_of(**big).jobs()) == 20


SEEN = []


class Listing(TeamProtocol):
    class Options(BaseModel):
        files: list[str] = []
        words: int = 0

    def __init__(self, team, options):
        super().__init__(team, options)
        SEEN.append(self.options.files)


def test_values_reach_a_protocol_as_they_were_given():
    options = {**ON_SHOP, "name": "r", "agent": "noop", "features": [1, 3], "protocol": Listing}
    api.run(**options, protocol_option={"files": ["a", "b"], "words": 10})
    assert SEEN == [["a", "b"]]
    api.run(**options, protocol_option={"files": ["a", "b"], "words": "10"})  # as a flag has it
    assert len(SEEN) == 1


def test_values_reach_a_registered_agent_as_they_were_given(monkeypatch):
    monkeypatch.setattr(registry, "_RUNNERS", {})
    seen = []

    @register("mine")
    class Mine:
        def run(self, task, image, *, config, agent_config, **_):
            seen.append((config, Path(agent_config).read_text()))
            return AgentResult("Submitted", "", 0.0, 0)

    given = {"depth": [1, 2], "api_key": "sk-private-key"}
    options = {**ON_SHOP, "name": "r", "features": [1, 3], "setting": "solo", "agent": "mine"}
    run = api.run(**options, agent_config=given)
    ((config, file),) = seen
    assert given.items() <= config.items() and "depth" in file
    api.run(**options, agent_config=given)
    assert len(seen) == 1
    assert not any(b"sk-private" in f.read_bytes() for f in run.path.rglob("*") if f.is_file())


def test_a_new_test_timeout_is_recorded_and_redoes_verdicts(cli):
    cli("run", *ON_SAMPLE, "-n", "r", "-a", "oracle", "-f", "1,3")

    def timeout_after(*flags):
        assert cli("eval", "-n", "r", *ON_SAMPLE, *flags).status == 0
        return api.load("r").episodes[0].evaluation().test_timeout

    assert [timeout_after(), timeout_after("--test-timeout", 900), timeout_after()] == [
        600,
        900,
        900,
    ]


AGENT = "from cooperbench.agents.baselines import Noop\nclass Mine(Noop):\n    tone = 1\n"
PROTOCOL = "from cooperbench.collab.protocols import *\nclass Mine(TeamProtocol):\n    tone = 1\n"


@pytest.mark.parametrize(("option", "source"), [("agent", AGENT), ("protocol", PROTOCOL)])
def test_a_plug_ins_code_is_a_condition(option, source):
    Path("mine.py").write_text(source)
    record_a_pass(plan_of(**{option: "mine.py:Mine"}))
    plan_of(**{option: "mine.py:Mine"})
    Path("mine.py").write_text(source.replace("1", "2"))
    with pytest.raises(InputError, match=f"{option}_digest"):
        plan_of(**{option: "mine.py:Mine"})


def test_a_class_in_a_script_is_known_by_its_own_code_alone():
    from cooperbench.core.plugins import source_digest

    def digest_of(source):
        exec(source, names := {"__name__": "__main__"})
        return source_digest(names["Mine"])

    source = AGENT + "    async def run(self, seat):\n        await seat.run('ls')\n"
    assert digest_of(source) == digest_of(f"cap = 5\n\n{source}")
    assert digest_of(source) != digest_of(source.replace("ls", "pwd"))
    assert digest_of(source) != digest_of(source.replace("= 1", "= 2"))
