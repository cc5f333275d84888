"""Larger and mixed teams, from the command line."""

import functools
import os
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.dataset.catalog import Dataset
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.run import RunSpec
from cooperbench.runner.selection import pairs_of
from tests.conftest import ON_SAMPLE
from tests.support.adapters import after
from tests.support.designs import EDITS
from tests.support.modelserver import Refuse
from tests.support.programs import need_program
from tests.support.tasks import make_task, write_files

CHECK = 'for f in t/*; do test -f "${f#t/}"; done; echo "1 passed"'


def test_four_seats_exchange_broadcasts_and_are_graded_reported_and_viewed(cli, server):
    features = [({name: "x\n"}, {f"t/{name}": "x\n"}) for name in "abcd"]
    make_task("data", "four_task", {"f": "f\n"}, features, CHECK)
    hear_all = "until (($(coop-recv | tee -a /tmp/in >/dev/null; grep -c from /tmp/in) + 0 >= $1)); do sleep .1; done"
    scripts = {
        f"agent{n}": [
            f"echo x >{name}; coop-broadcast I have {name}; set 3; {hear_all}; cat /tmp/in"
        ]
        for n, name in enumerate("abcd", 1)
    }
    server.play(**scripts)
    where = "--dataset-dir", "data", "--backend", "local", "--env", "host"
    ran = cli("run", "-n", "r", *where, "--agents", 4, *server.flags)
    assert ran.status == 0, ran.err
    (episode,) = RunDir(Path("logs/r")).episodes()
    assert episode.evaluation().both_passed and len(episode.conversation()) == 12
    assert "[Message from agent4]: I have d" in server.seen_by("agent1")[3]["content"]
    assert "coop-broadcast" in server.seen_by("agent1")[1]["content"]
    assert "100.0%" in cli("report", "r", "--dataset-dir", "data").out
    assert cli("view", "r", "--export", "site").status == 0
    shown = "".join(file.read_text() for file in Path("site/data").iterdir())
    assert all(f"agent{n}" in shown and f"I have {x}" in shown for n, x in enumerate("abcd", 1))


def test_each_seat_has_its_own_agent_model_and_server(cli, server, provider):
    Path("other.yaml").write_text(
        f"model: {{model_kwargs: {{api_base: '{provider.url}', api_key: other-key}}}}"
    )
    seats = "--seat", "builtin", "--seat", "oracle", "--seat", "builtin,gpt-4o,other.yaml"
    flags = "--setting", "both", "--both-orders", "--no-auto-eval"
    ran = cli("run", *ON_SAMPLE, *seats, *flags, *server.flags, "-m", "gpt-4o-mini")
    assert ran.status == 0, ran.err
    (folder,) = Path("logs").iterdir()
    assert folder.name == "both-msa_v2-or-msa_v2-gpt-4o-mini-gpt-4o-x3-shop"
    models = [[seat.model for seat in e.result().seats.values()] for e in RunDir(folder).episodes()]
    team = ["gpt-4o-mini", None, "gpt-4o"]
    assert models == [team, team[::-1], ["gpt-4o-mini"], ["gpt-4o"]]
    assert {r["model"] for r in provider.requests} == {"gpt-4o"} and provider.keys == {
        "Bearer other-key"
    }
    assert "other-key" not in (folder / "config.json").read_text()


def test_a_sample_is_seeded_and_grows_without_changing():
    task = make_task("data", "many_task", {"f": "f\n"}, [({"a": "x\n"}, {"t": "x\n"})], "true")
    for number in range(2, 41):
        files = {file.name: file.read_bytes() for file in task.features[1].path.iterdir()}
        write_files(task.path / f"feature{number}", files)

    def sample(size, most, seed=0):
        spec = RunSpec(sample=most, seed=seed)
        return {pair.ids for pair in pairs_of(spec, Dataset(Path("data")), size)}

    assert len(sample(2, 0)) == 780
    for size in (3, 20):
        assert sample(size, 5) == sample(size, 5) != sample(size, 5, seed=1)
        assert sample(size, 5) < sample(size, 9) and {len(ids) for ids in sample(size, 9)} == {size}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--agents 1", "--setting solo"),
        ("--agents 9", "No selected task has 9 features"),
        ("--agents 3 -f 1,2", "-f names 2 features, for 3 agents"),
        ("--agents 3 --seat noop --seat noop", "--seat is given 2 times"),
        ("--both-orders", "--seat"),
        ("--protocol claim", "Did you mean claims"),
        ("--protocol early-warning --protocol-option line=3", "Did you mean lines"),
        ("--protocol early-warning --protocol-option lines=many", "Bad protocol option lines"),
        ("--protocol os:path", "not a subclass"),
        ("-a nowhere:Agent", "No module named 'nowhere'"),
        ("-a swe_agent", "-a mini_swe_agent"),
        ("-a command", "command: Field required"),
    ],
)
def test_bad_flags_are_refused_before_any_work(cli, flags, said):
    ran = cli("run", *ON_SAMPLE, "-a", "noop", *flags.split())
    assert ran.status == 1 and said in " ".join(ran.err.split()) and not Path("logs").exists()


def test_the_reference_tools_limit_variables(cli):
    os.environ["MSWEA_GLOBAL_COST_LIMIT"] = "0.5"
    assert "$0.50" in cli("run", *ON_SAMPLE, "--dry-run").out
    os.environ["MSWEA_GLOBAL_CALL_LIMIT"] = "9"
    assert "--step-limit" in cli("run", *ON_SAMPLE, "--dry-run").err


def test_a_report_breaks_a_mixed_team_down_by_pairing(cli, one_attempt):
    seats = "--seat", "oracle", "--seat", "noop", "--both-orders"
    assert cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", *seats).status == 0
    report = cli("report", "r", "--format", "markdown").out
    assert "oracle + noop" in report and "noop + oracle" in report


def test_claude_code_and_a_built_in_seat_share_one_tree_through_a_resume(cli, provider):
    need_program("claude_code")
    wait = functools.partial(after, provider)
    provider.scripts = {
        "agent1": [f"{EDITS[1]}; echo a >>log; echo one-$((1))", wait("two-2", Refuse(401))],
        "agent2": [wait("one-1", f"{EDITS[2]}; echo b >>log; echo two-$((2))")],
    }
    flags = ["run", "-n", "r", *ON_SAMPLE, "-f", "1,2", "--design", "shared-tree", *provider.flags]
    flags += ["--seat=claude_code,claude-sonnet-4-6", "--seat=builtin,gpt-4o"]
    assert cli(*flags).status == 1
    provider.scripts["agent1"][1] = "echo c >>log"
    assert cli(*flags).status == 0
    (episode,) = api.load("r").episodes
    assert episode.outcome == "pass" and episode.result().resumed == 1
    assert b"+a\n+b\n+c\ndiff" in b"".join(episode.patches().values())
    assert "separate copy" not in provider.last("agent1") and "same tree" in provider.last("agent1")
