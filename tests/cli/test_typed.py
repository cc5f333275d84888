"""What users type, in flags and in YAML, is read as they wrote it or refused."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cooperbench.agents.configfile import AgentConfig, settings_in
from cooperbench.cli.main import main
from cooperbench.cli.parser import build_parser
from cooperbench.core.errors import InputError
from cooperbench.core.yamlfile import YamlFile, yaml_text
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.spec.studyfile import study_of
from cooperbench.runner.planning import plan_study
from tests.conftest import ON_SAMPLE

COMMAND = [sys.executable, "-m", "cooperbench"]


def flags_with_values(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags_with_values(command)
        elif action.option_strings and action.nargs != 0:
            yield parser, action


def test_no_flag_of_any_command_drops_a_value(capsys):
    flags = list(flags_with_values(build_parser()))
    assert len(flags) > 200
    for parser, action in flags:
        for each in parser._actions:
            each.required = False
        flag, (first, second, *_) = action.option_strings[-1], action.choices or ("1", "2")
        try:
            args = parser.parse_args([flag, first, flag, second])
        except SystemExit:
            assert f"{flag}: it takes one value" in capsys.readouterr().err, parser.prog
        else:
            assert list(map(str, getattr(args, action.dest))) == [first, second], (
                parser.prog,
                flag,
            )


def test_two_values_for_one_name_are_refused_and_one_value_twice_is_not(capsys):
    run = ["run", *map(str, ON_SAMPLE), "-a", "noop", "--dry-run", "--protocol", "instructed"]
    assert main([*run, "--agent", "noop"]) == 0
    assert main([*run, "--protocol-option", "prompt=a", "--protocol-option", "prompt=b"]) == 2
    assert "prompt is given twice" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["report", "r", "--format", "csv", "--json"])
    assert "--json: it takes one value" in capsys.readouterr().err


def planned(text):
    Path("s.yaml").write_text(f"dataset_dir: {SAMPLE}\nrepo: shop_task\n{text}")
    return plan_study(study_of({"study": "s.yaml"}))


AGENT = """
  agent: {step_limit: 050, compaction_enabled: no}
  model:
    model_kwargs: {temperature: 0.50, top_p: 1e-1, drop_params: yes, user: 007, stop: [1:30, '1e5']}
  environment:
    env: {PYTHON: 3.10, COLOR: on, ON: True, UMASK: 022, AT: 1:30, DAY: 2026-01-31, N: 1_000}
"""
VARIABLES = {"PYTHON": "3.10", "COLOR": "on", "ON": "True", "UMASK": "022", "AT": "1:30"}
VARIABLES |= {"DAY": "2026-01-31", "N": "1_000"}
MODEL_OPTIONS = {"temperature": 0.5, "top_p": 0.1, "drop_params": True, "user": "007"}
MODEL_OPTIONS |= {"stop": ["1:30", "1e5"]}


def test_each_value_of_a_study_is_read_by_its_field_and_saved_as_that():
    plan = planned(
        f"name: 1.10\nmodel: 4.10\nmax_cost: 1e3\nrepeats: 010\ntime_limit: 1_800\nagent_config:{AGENT}"
        "arms:\n  on: {git: yes, step_limit: 070}\n  off: {git: No}\n  2.50: {setting: solo}\n"
    )
    plan.save()
    for each in (plan, plan_study(study_of({"study": plan.run.study_file}))):
        assert (each.run.name, each.max_cost, each.arms[0].repeats) == ("1.10", 1000, 10)
        found = [(e.arm, e.git, e.limits.steps) for e in each.experiments]
        assert found == [("on", True, 70), ("off", False, 50), ("2.50", False, 50)]
        arm = each.experiments[0]
        assert (arm.model, arm.limits.seconds) == ("4.10", 1800)
        assert (arm.sandbox_env, arm.model_options) == (VARIABLES, MODEL_OPTIONS)
        assert arm.agent_options == {"compaction_enabled": False}


@pytest.mark.parametrize("heading", ["", "config:"])
def test_so_is_each_value_of_an_agent_config(heading):
    Path("c.yaml").write_text(heading + AGENT)
    config = AgentConfig.of(Path("c.yaml"))
    assert (config.limits({}).steps, config.sandbox_env) == (50, VARIABLES)
    assert config.model_options == MODEL_OPTIONS
    # An agent of the reference tool's gets these as they are, and may save them.
    assert "PYTHON: '3.10'" in yaml.safe_dump(settings_in(Path("c.yaml")))


def test_an_arm_may_be_blank_and_null_restores_a_default():
    plan = planned(
        "git: true\ngrid:\narms:\n  usual:\n  plain: {git: null}\n  short: {git: ~, step_limit: 1}"
    )
    assert [each.git for each in plan.experiments] == [True, False, False]


def test_a_grid_names_its_arms_for_the_values():
    plan = planned("grid: {git: [on, off], step_limit: [5]}")
    assert [(each.arm, each.git) for each in plan.experiments] == [
        ("coop-git-true-step_limit-5", True),
        ("coop-git-false-step_limit-5", False),
    ]


def test_what_is_saved_as_yaml_reads_back_the_same():
    texts = "1e5,-.5,1.5E3,050,1:30,on,yEs,~,,2026-01-31,1_0,=,+1"
    data = {
        "values": [*texts.split(","), 0, -7, 1e-5, 1e22, 1e300, 0.1, True, None],
        "by id": {50256: -100},
    }
    Path("saved.yaml").write_text(yaml_text(data))
    assert repr(YamlFile.read(Path("saved.yaml")).data) == repr(data)


@pytest.mark.parametrize("flag", ["--study", "--agent-config"])
@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# name: later\n", "---\n", "{}"])
def test_an_empty_file_is_refused(cli, flag, text):
    Path("given.yaml").write_text(text)
    ran = cli("run", *ON_SAMPLE, flag, "given.yaml", "--dry-run")
    assert ran.status == 1 and "given.yaml is empty" in ran.err


@pytest.mark.parametrize(
    ("keys", "refused"),
    [("", "agent3"), ("agents: 3", "agent4"), ("workload: 3\nagents: 2", "agent3")],
)
def test_only_a_seat_of_the_team_can_wait(keys, refused):
    text = f"{keys}\nprotocol: instructed\nprotocol_option:\n  wait: [agent%s]"
    assert planned(text % (int(refused[-1]) - 1)).jobs()
    with pytest.raises(InputError, match=f"line ., protocol_option: {refused} cannot wait"):
        planned(text % refused[-1])


def test_a_name_outside_ascii_works_in_an_ascii_locale(cli):
    os.environ |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    Path("s.yaml").write_text("name: café-研究\nagent: noop\nfeatures: [1, 3]\nno_auto_eval: true")
    for args in (["run", "--study", "s.yaml", *ON_SAMPLE], ["export", "café-研究", "-o", "é.zip"]):
        ran = subprocess.run([*COMMAND, *args], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
    assert "\ncafé-研究,coop" in cli("export", "é.zip").out

    python = "from cooperbench import api; api.run(study='s.yaml', dataset_dir=api.SAMPLE)"
    ran = subprocess.run([sys.executable, "-c", python], capture_output=True, text=True)
    assert "InputError: s.yaml, line 1, name" in ran.stderr and "PYTHONUTF8=1" in ran.stderr


def test_grade_ends_quietly_when_its_reader_has_gone(shop):
    reader, writer = os.pipe()
    os.close(reader)
    grade = ["grade", *ON_SAMPLE, "-t", "1", "-f", "1,3", shop.path / "combined.patch"]
    with open(writer, "wb") as pipe:
        ran = subprocess.run([*COMMAND, *grade], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert ran.returncode == 1
    assert [line for line in ran.stderr.splitlines() if not line.startswith("Building")] == []
