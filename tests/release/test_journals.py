"""Runs of 0.2.0, whose journals hold only trees and refs, open, resume, regrade and fork.

`finished` and `killed` are the drill's team under --git. `killed` met SIGKILL during both seats'
model calls. `stopped` met a 401 after `echo outside >>~/note`, a staged edit and a random value.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from cooperbench import api
from tests.conftest import ON_SAMPLE
from tests.support.drill import LOG, CarefulTeam
from tests.support.modelserver import step_of


@pytest.fixture
def run(cli, server, tmp_path):
    shutil.copytree(Path(__file__).with_name("0.2.0") / "runs", tmp_path / "logs")
    server.respond = CarefulTeam()

    def run(name, *flags):
        ran = cli("run", "-n", name, *ON_SAMPLE, "-f", "1,3", *server.flags, *flags)
        assert ran.status == 0, ran.err
        return api.load(name).episodes[0]

    return run


def test_a_finished_run_is_kept_and_regrades_alike(run, cli, server):
    assert run("finished", "--git").outcome == "pass" and not server.requests
    assert cli("eval", "-n", "finished", "--force", *ON_SAMPLE).status == 0
    (episode,) = api.load("finished").episodes
    lines = (episode.path / "events.jsonl").read_text().splitlines()
    assert episode.outcome == "pass" and len(episode.events()) == len(lines)
    assert cli("view", "finished", "killed", "--export", "site").status == 0


def test_a_killed_team_ends_as_the_unbroken_one_did(run, server):
    episode, (unbroken,) = run("killed", "--git"), api.load("finished").episodes
    result = episode.result()
    assert (episode.outcome, result.resumed, result.restarted) == ("pass", 1, None)
    assert episode.patches() == unbroken.patches()
    assert all(LOG in patch for patch in episode.patches().values())
    assert result.total_steps == 7 + len(server.requests)


def test_a_stopped_seat_gets_its_files_from_its_commands_and_is_told_so(run, server):
    server.play(solo=["", "", "cat ~/note >log; git diff --cached --name-only >>log"])
    episode = run("stopped", "--setting", "solo", "--no-auto-eval")
    seen, patch = json.dumps(server.seen_by("solo")), episode.patches()["solo"].decode()
    assert [step_of(each) for each in server.requests] == [2, 3]
    assert "+outside\n+shop/cart.py\n" in patch and re.search(r"\d{19}", seen)[0] in patch
    assert seen.count("a random name or value among them is new") == 1


def test_a_finished_run_forks(run, cli, server):
    place = "logs/finished", "--step", 5, "-n", "f", "--backend", "local", "--no-auto-eval"
    ran = cli("fork", *place, *server.flags[2:])
    assert ran.status == 0, ran.err
    assert api.load("f").episodes[0].patches() == api.load("finished").episodes[0].patches()
