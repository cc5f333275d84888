"""Nothing that happens to a run may lose a finished episode or corrupt a score."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support import eventually, sleeper
from tests.support.drill import drill
from tests.support.images import busybox_layer
from tests.support.modelserver import CALL_COST, SUBMIT, Refuse, bash, step_of
from tests.support.services import Engine
from tests.support.tasks import make_task

pytestmark = pytest.mark.usefixtures("one_attempt")

RUN = RunDir(Path("logs/r"))
ORACLE = ("run", "-n", "r", *ON_SAMPLE, "-a", "oracle")
EDIT = "echo '# mine' >>shop/cart.py"


@pytest.fixture
def solo(server):
    return ("run", "-n", "r", *ON_SAMPLE, "--setting", "solo", *server.flags)


def summary():
    return json.loads((RUN.path / "summary.json").read_text())


def test_resuming_reruns_only_what_is_unfinished(cli):
    cli(*ORACLE)
    whole, cut, ungraded = RUN.episodes()
    before = {episode: episode.result().run_id for episode in RUN.episodes()}
    cut.result_file.write_bytes(cut.result_file.read_bytes()[:100])
    ungraded.eval_file.write_text("")
    ran = cli(*ORACLE)
    assert "2 of 3 episodes are finished already" in ran.err and "66.7% (2 of 3)" in ran.out
    assert [episode.result().resumed for episode in RUN.episodes()] == [0, 1, 0]

    cli(*ORACLE, "--force", "-f", "2,1")
    assert whole.result().run_id != before[whole]
    assert before[whole] in (RUN.path / "attempts/coop/shop_task/1/f1_f2/1/result.json").read_text()


def test_an_errored_episode_is_shown_then_rerun_and_regraded(cli, server, solo):
    server.play(solo=[EDIT, Refuse(418)])
    ran = cli(*solo, "-f", "1,2", "--retries", 1)
    (episode,) = RUN.episodes()
    assert "0.0% (0 of 1, 1 error)" in ran.out and len(server.requests) == 3
    assert episode.evaluation() is None and b"mine" in episode.patch("solo")

    server.play(solo=[])
    assert "0.0% (0 of 1)" in cli(*solo, "-f", "1,2").out
    assert episode.evaluation().outcome == "fail" and b"mine" in episode.patch("solo")
    assert summary()["total_cost"] == pytest.approx(2 * CALL_COST)  # no step is paid for twice


def test_resuming_under_other_conditions_is_refused(cli, solo):
    for copy in ("changed", "revised"):
        shutil.copytree(SAMPLE / "shop_task", f"{copy}/shop_task")
    Path("changed/shop_task/task1/feature3/feature.md").write_text("Something else.")
    Path("revised/REVISION").write_text("abc\n")
    cli(*solo, "-f", "1,2", "--no-auto-eval")
    for flags, words in [
        (["-m", "gpt-4o-mini"], "model was 'gpt-4o' and is now 'gpt-4o-mini'"),
        (["-m", "gpt-4o-mini", "--setting", "coop"], "model was"),
        (["--step-limit", 5], "step_limit was 100 and is now 5"),
        (["--dataset-dir", "changed"], "the files of task shop_task/1 have changed"),
        (["--dataset-dir", "revised"], "revision was None and is now abc"),
    ]:
        ran = cli(*solo, *flags)
        assert ran.status == 1 and words in ran.err and len(RUN.episodes()) == 1, flags


def test_the_summary_covers_the_whole_run(cli):
    cli(*ORACLE, "--no-auto-eval")
    assert summary()["pass_rate"] is None
    assert "100.0% (1 of 1, 2 ungraded)" in cli("eval", "-n", "r", *ON_SAMPLE, "-f", "3,1").out
    assert "50.0% (1 of 2, 1 ungraded)" in cli("eval", "-n", "r", *ON_SAMPLE, "-f", "1,2").out
    written = json.loads((RUN.path / "eval_summary.json").read_text())
    assert [each["status"] for each in written["results"]] == ["fail", "pass", "skip"]


def test_a_verdict_is_never_stale(cli):
    cli(*ORACLE, "-f", "1,3")
    (episode,) = RUN.episodes()
    patch = episode.patch_file("agent2")
    patch.write_text(patch.read_text().replace("return", "raise"))
    assert "0.0% (0 of 1)" in cli("eval", "-n", "r", *ON_SAMPLE).out
    episode.patch_file("agent2").unlink()
    assert "agent3.patch is missing" in cli("eval", "-n", "r", *ON_SAMPLE, "--force").out


def test_the_first_interrupt_saves_patches(background, server, solo):
    server.play(solo=[EDIT, "sleep 600"])
    process = background(*solo, "-c", 2)
    eventually(lambda: len(server.requests) == 4)
    os.kill(process.pid, signal.SIGINT)
    process.join()
    said = Path("said.txt").read_text()
    assert process.exitcode == 130 and "3 episodes are left" in said, said
    assert [b"mine" in episode.patch("solo") for episode in RUN.episodes()] == [True, True]
    assert [e.result().agent.ending for e in RUN.episodes()] == ["interrupted"] * 2
    assert summary()["total_cost"] == pytest.approx(4 * CALL_COST)


def test_an_interrupt_that_also_ends_the_reader_of_the_output_saves_patches(spawn):
    process = spawn("run", "-n", "r", *ON_SAMPLE, "-f", "1,2", *sleeper.FLAGS)
    eventually(sleeper.ASLEEP.exists)
    process.stdout.close()  # as `tee` does
    process.send_signal(signal.SIGINT)
    process.wait()
    (episode,) = RUN.episodes()
    assert b"mine" in episode.patch("solo") and episode.result().agent.ending == "interrupted"


def test_the_second_interrupt_stops_at_once(background, server, solo):
    server.play(
        solo=[
            "ln -sf /bin/sleep /opt/venv/bin/sleepy; printf '#!/bin/sh\\n[ -z $COOPERBENCH_SNAPSHOT ] || sleepy 600' >/opt/venv/bin/git; chmod +x /opt/venv/bin/git",
            "sleep 600",
        ]
    )
    process = background(*solo, "-f", "1,2")  # saving its patch will never end
    eventually(lambda: len(server.requests) == 2)
    os.kill(process.pid, signal.SIGINT)
    eventually(lambda: "Stopping" in Path("said.txt").read_text())
    os.kill(process.pid, signal.SIGINT)
    process.join(60)
    assert process.exitcode == 130


def test_two_processes_cannot_write_one_run_and_neither_sweeps_the_other(
    cli, background, server, solo
):
    go = threading.Event()
    server.play(solo=[EDIT, lambda _: go.wait(120) and "true"])
    flags = [*solo, "-f", "1,2", "--no-auto-eval"]
    process = background(*flags)
    eventually(lambda: len(server.requests) == 2)
    ran = cli(*flags)
    go.set()
    assert ran.status == 1 and "Another process is writing" in ran.err
    process.join()
    assert process.exitcode == 0 and b"mine" in RUN.episodes()[0].patch("solo")


@pytest.mark.parametrize(
    "refusal",
    [
        Refuse(401, "Incorrect API key provided: sk-dummy-key"),
        Refuse(429, "You exceeded your current quota", code="insufficient_quota"),
    ],
    ids=["revoked key", "spent quota"],
)
def test_a_refusal_that_every_episode_would_meet_stops_the_run(cli, server, solo, refusal):
    server.respond = lambda _: bash(SUBMIT) if len(server.requests) == 1 else refusal
    ran = cli(*solo, "-c", 1, "--repeats", 20)
    assert (
        ran.status == 1 and "The provider refuses" in ran.err and "59 episodes are left" in ran.err
    )
    assert len(server.requests) == 2 and len(RUN.episodes()) == 2
    assert "sk-dummy-key" not in ran.err + RUN.episodes()[1].result_file.read_text()


def test_a_storm_of_429s_and_500s_changes_no_verdict(cli, server, solo):
    server.play(solo=[EDIT, "true"])
    calm = server.respond
    server.respond = lambda request: (
        Refuse(429 if n % 2 else 500) if (n := len(server.requests)) % 3 else calm(request)
    )
    assert "0.0% (0 of 1)" in cli(*solo, "-f", "1,2").out
    assert summary()["total_cost"] == pytest.approx(3 * CALL_COST) and len(server.requests) == 9


def test_one_rate_limit_pauses_every_episode(cli, server, solo):
    both, times = threading.Barrier(2), []

    def respond(request):
        times.append(time.monotonic())
        if len(times) > 2:
            return bash(SUBMIT)
        if both.wait(120):
            times.append(refused := time.monotonic())
            respond.refused = refused
            return Refuse(429, headers={"Retry-After": "3"})
        eventually(lambda: any("model_retry" in e.events_file.read_text() for e in RUN.episodes()))
        return bash("true")

    server.respond = respond
    cli(*solo, "-f", "1,2", "--repeats", 2, "--no-auto-eval")
    assert len(times) == 5 and min(times[3:]) >= respond.refused + 3


def test_max_cost_caps_a_run_across_resumes(cli, server, solo):
    server.respond = lambda request: bash("true", step_of(request))
    flags = [*solo, "-f", "1,2", "--repeats", 4, "--no-auto-eval"]
    flags += ["--cost-limit", CALL_COST * 2.9, "--max-cost"]
    ran = cli(*flags, CALL_COST * 7.5)
    assert ran.status == 1 and "--max-cost" in ran.err and len(server.requests) == 8
    assert [bool(episode.result().fault) for episode in RUN.episodes()].count(True) == 1
    assert cli(*flags, CALL_COST * 7.5).status == 1 and len(server.requests) == 8
    assert cli(*flags, 1).status == 0 and len(server.requests) == 4 * 3


def test_a_dry_run_needs_no_key_and_writes_nothing(cli):
    ran = cli("run", *ON_SAMPLE, "-m", "gpt-4o", "--dry-run", "--setting", "both")
    assert "6 episodes would run" in ran.out and "The most it can cost: $27.00" in ran.out
    assert "$5.00" in cli("run", *ON_SAMPLE, "--dry-run", "--max-cost", 5).out
    assert "Nothing bounds" in cli("run", *ON_SAMPLE, "--dry-run", "--cost-limit", 0).out
    assert not os.listdir()


def test_killing_redis_stops_the_run_and_it_resumes(cli, server, redis_server):
    flags = ["run", "-n", "r", *ON_SAMPLE, *server.flags, "--redis", redis_server.url, "-c", 1]
    server.play(
        agent1=[EDIT, lambda _: redis_server.kill() or "send_message agent2 hi"],
        agent2=["send_message --wait agent1 hi"],
    )
    ran = cli(*flags)
    (episode,) = RUN.episodes()
    assert ran.status == 1 and "Cannot reach Redis" in ran.err
    assert episode.result().fault and episode.evaluation() is None
    redis_server.start()
    server.play()
    assert "0.0% (0 of 1)" in cli(*flags, "-f", "1,2").out


def test_killing_the_engine_stops_the_run_and_it_resumes(cli, background, server, tmp_path):
    features = [({name: "x"}, {"tests/t": f"test -e {name} && echo 1 passed"}) for name in "ab"]
    make_task("dataset", "t_task", {"f": ""}, features, "bash tests/t", base="tiny:1")
    engine = Engine().start()
    try:
        engine.docker("import", "-", "tiny:1", input=busybox_layer())
        os.environ |= {"DOCKER_HOST": engine.host, "COOPERBENCH_CACHE": str(tmp_path / "cache")}
        flags = ["run", "-n", "r", "--setting", "solo", "--env", "dockerfile"]
        flags += ["--repeats", 3, "-c", 1, *server.flags]
        work = "touch a b"
        server.play(solo=[work, lambda _: (len(server.requests) > 3 and engine.kill()) or "true"])
        ran = cli(*flags, "--no-auto-eval")
        assert (
            ran.status == 1
            and "Using the docker backend" in ran.err
            and "No container engine" in ran.err
        )
        assert [bool(episode.result().fault) for episode in RUN.episodes()] == [False, True]

        engine.start()
        bystander = engine.docker("create", "tiny:1", "true").stdout[:12]
        asked = threading.Event()
        server.play(solo=[work, lambda _: asked.set() or server.closing.wait()])
        process = background(*flags)
        eventually(asked.is_set)
        process.kill()
        process.join()

        server.play(solo=[work])
        assert "100.0% (3 of 3)" in cli(*flags).out
        assert engine.containers() == [bystander]
    finally:
        engine.remove()


FULL_DISK = """\
set -e; mkdir small; mount -t tmpfs -o size=400k none small
"$@" -f 1,3; cp small/r/*/*/*/*/result.json first.json
cat /dev/zero >small/filler || true; truncate -s -16k small/filler
"$@" >full.txt 2>&1 && exit 9
rm small/filler; "$@"; cp -r small logs
"""


def test_a_full_disk_stops_the_run_and_loses_nothing():
    command = [sys.executable, "-m", "cooperbench", *map(str, ORACLE), "--log-dir", "small"]
    private = ["unshare", "--user", "--map-root-user", "--mount", "bash", "-c", FULL_DISK, "-"]
    done = subprocess.run([*private, *command], capture_output=True, text=True)
    assert done.returncode == 0 and "66.7% (2 of 3)" in done.stdout, done.stderr
    assert "No space left" in (said := Path("full.txt").read_text()) and "Traceback" not in said
    assert RUN.episodes()[1].result_file.read_bytes() == Path("first.json").read_bytes()


def test_a_short_drill_of_kill_9(tmp_path, fork_server):
    report = drill(tmp_path, kills=2, seed=0, flags=["-f", "1,3"])
    assert report.resumed >= 1 and report.problems == []
