"""A fork keeps what came before its step, pays for the rest, and is an ordinary run."""

import json
import shlex
import shutil
import threading
from pathlib import Path

import pytest
import yaml

from cooperbench import api
from cooperbench.cli.main import main
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support.modelserver import CALL_COST, SUBMIT, ModelServer, seat_of, step_of

SOURCE = "logs/r/coop/shop_task/1/f1_f3"
KEY = "--auth-token", "sk-dummy-key"


def obey(request):
    """Write down all that the seat has been told."""
    told = [each["content"] for each in request["messages"][2:] if each["role"] == "user"]
    lines = "\n".join(text for text in told if "exited" not in text)
    return f"cat >told <<'END'\n{lines}\nEND"


@pytest.fixture(scope="module")
def played(tmp_path_factory, shared):
    """agent1 writes to agent2 in its second step. agent2 reads that before its own second."""
    logs, sent = tmp_path_factory.mktemp("source"), threading.Event()
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("COOPERBENCH_CACHE", str(shared / "cache"))
        server.play(
            agent1=[
                "echo one >>log",
                "send_message agent2 Left.",
                lambda _: sent.set() or "echo three >>log",
            ],
            agent2=[lambda _: sent.wait(120) and "true", obey],
        )
        flags = ["-n", "r", *ON_SAMPLE, "-f", "1,3", "--log-dir", logs, *server.flags]
        assert main(["run", "--no-auto-eval", *map(str, flags)]) == 0
        yield server, logs


@pytest.fixture
def fork(cli, played):
    server, logs = played
    shutil.copytree(logs, "logs")

    def run(*flags, name="f", status=0, source=SOURCE, access=("--base-url", server.url)):
        server.requests.clear()
        run.last = cli("fork", source, "-n", name, *KEY, *access, "--no-auto-eval", *flags)
        assert run.last.status == status, run.last.err
        return RunDir(Path("logs", name)).episodes()

    run.requests, run.url = server.requests, server.url
    return run


def test_a_fork_pays_only_for_what_follows_and_leaves_its_source_alone(fork):
    before = {file: file.read_bytes() for file in Path("logs/r").rglob("*") if file.is_file()}
    change = "--seat", "agent2", "--step", 1, "--note", "agent2=Mind the tests."
    (episode,) = fork(*change, "--insert", "agent1:agent2=And a=b.", "--edit", "1=Right.")
    assert episode.patch("agent2").endswith(
        b"+[Message from agent1]: Right.\n+[Message from agent1]: And a=b.\n+Mind the tests.\n"
    )
    assert episode.patch("agent1").endswith(b"+one\n+three\n")
    assert [step_of(each) for each in fork.requests if seat_of(each) == "agent2"] == [1, 2]
    assert all(step_of(each) > 1 for each in fork.requests if seat_of(each) == "agent1")
    result = episode.result()
    assert result.total_cost == pytest.approx(len(fork.requests) * CALL_COST)
    assert (result.total_steps, result.resumed) == (7, 0)
    (arm,) = api.report("f").arms  # an earlier cut must not make a change look dearer
    assert arm.effort.mean_cost == pytest.approx(7 * CALL_COST)
    assert arm.effort.total_cost == api.load("f").cost == result.total_cost
    assert result.source == RunDir(Path("logs/f")).config().source
    assert (
        result.source.change["edit"] == {"1": "Right."} and result.source.seats["agent1"].run == "r"
    )
    assert [said.message for said in episode.conversation()] == ["Right.", "And a=b."]
    assert before == {file: file.read_bytes() for file in before}

    assert fork(*change, status=1) and "is not this fork" in fork.last.err


def test_a_message_can_be_dropped_at_the_step_that_sent_it_and_repeats_can_be_added(fork):
    fork("--step", 2, "--drop", 1)
    first, second = fork("--step", 2, "--drop", 1, "--repeats", 2)
    assert "1 of 2 episodes are finished already" in fork.last.err
    assert b"Left" not in first.patch("agent2") + second.patch("agent2")
    assert first.conversation() == [] and first.result().run_id != second.result().run_id


def test_a_model_and_the_protocol_can_change_and_a_fork_can_be_forked(fork):
    changes = {"model": {"agent2": "gpt-4o-mini"}, "protocol": "claims"}
    options = {"auth_token": KEY[1], "trust": fork.url, "no_auto_eval": True, "quiet": True}
    fork.requests.clear()
    run = api.fork(SOURCE, seat="agent2", step=1, name="f", **changes, **options)
    assert {each["model"] for each in fork.requests if seat_of(each) == "agent2"} == {"gpt-4o-mini"}
    assert {each["model"] for each in fork.requests if seat_of(each) == "agent1"} <= {"gpt-4o"}
    last = [each for each in fork.requests if seat_of(each) == "agent2"][-1]["messages"]
    assert "coop-claim" not in last[1]["content"] and "coop-claim" in json.dumps(last[2:])

    (again,) = fork("--seat", "agent2", "--step", 2, name="g", source=run.episodes[0].path)
    result = again.result()
    assert (result.protocol, result.agents["agent2"].model) == ("claims", "gpt-4o-mini")
    assert again.trajectory("agent2").messages[-2]["tool_calls"][0]["function"][
        "arguments"
    ] == json.dumps({"command": SUBMIT})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--step", 9], "agent1 has no step 9. Choose from 0 to 4."),
        (["--step", 1, "--seat", "agnt2"], "Did you mean agent2"),
        (
            ["--step", 1, "--drop", 1],
            "had not been sent by then. Fork from the step that sent it: --seat agent1 --step 2",
        ),
        (["--step", 2, "--seat", "agent2", "--drop", 1], "agent2 had read message 1 by then"),
        (["--step", 2, "--drop", 5], "1: agent1 to agent2 in step 2, 'Left.'"),
        (["--step", 4, "--note", "agent1=Hi"], "agent1 takes no step after that point"),
        (["--step", 1, "--insert", "agent1=Hi"], "names two seats"),
        (["--step", 1, "--price", "1,1"], "under other conditions: price"),
        (["--step", 1, "-n", "r"], "a run of its own"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused_before_anything_is_written(fork, flags, words):
    assert not fork(*flags, status=1) and not fork.requests
    assert words in " ".join(fork.last.err.split())


def test_an_episode_without_a_journal_is_refused(fork):
    Path(SOURCE, "journal.jsonl").unlink()
    assert not fork("--step", 1, status=1) and "has no journal" in fork.last.err


def test_the_sources_server_is_called_only_once_the_command_names_it(fork):
    assert not fork("--step", 1, access=(), status=1) and not fork.requests
    advised = shlex.split(fork.last.err.partition("add:")[2])
    assert advised == [f"--trust={fork.url}"]
    assert fork("--step", 1, access=advised) and fork.requests


THEIRS = "http://127.0.0.1:9/theirs"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"agent": "theirs.py:Theirs"}, "theirs.py:Theirs"),
        ({"protocol": "theirs:Theirs"}, "theirs:Theirs"),
        ({"backend": "theirs.py:Theirs"}, "theirs.py:Theirs"),
        ({"seat": [{}, {"agent": "theirs.py:Theirs"}]}, "theirs.py:Theirs"),
        ({"seat": ["builtin", "theirs.py:Theirs"]}, "theirs.py:Theirs"),
        ({"seat": "theirs.py:Theirs"}, "theirs.py:Theirs"),
        ({"model": f"huggingface/{THEIRS}"}, THEIRS),
        ({"agent_config": "theirs.yaml"}, "theirs.yaml"),
        ({"agent_config": {"model": {"model_kwargs": {"api_base": THEIRS}}}}, THEIRS),
        ({"agent_config": {"config": {"model": {"model_kwargs": {"x": [{"y": THEIRS}]}}}}}, THEIRS),
        ({"agent_config": {"agent": {"mounts": {"/opt/a": "private"}}}}, "private"),
    ],
)
def test_a_strangers_study_file_loads_nothing_by_itself(fork, monkeypatch, options, name):
    Path("theirs.py").write_text("open('loaded', 'w')")
    monkeypatch.syspath_prepend(".")
    file = Path("logs/r/study.yaml")
    study = yaml.safe_load(file.read_text())
    study["arms"]["coop"] = (study["arms"]["coop"] or {}) | options
    file.write_text(yaml.safe_dump(study))
    assert not fork("--step", 1, status=1) and not fork.requests
    assert name in fork.last.err.partition("add:")[2] and not Path("loaded").exists()
