"""The real agent programs are brought back by answering them from the journal."""

import json
import os
import re
from pathlib import Path

import pytest

from cooperbench.records.rundir import RunDir
from cooperbench.records.steps import EpisodeSteps
from tests.conftest import ON_SAMPLE
from tests.support.modelserver import Refuse
from tests.support.programs import MODELS, history, need_program

# The others take long to start, and each starts twice.
PROGRAMS = list(MODELS) if os.environ.get("COOPERBENCH_RESUME_ALL_PROGRAMS") else ["claude_code"]


def without_marks(items):
    return re.sub(r', "cache_control": \{[^}]*\}', "", json.dumps(items))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_goes_on_with_the_conversation_and_the_tree_that_it_had(cli, provider, name):
    need_program(name)
    flags = ["run", "-n", "r", *ON_SAMPLE, "-f", "1,3", "--setting", "solo", "--no-auto-eval"]
    flags += ["-a", name, "-m", MODELS[name], *provider.flags]
    first = "date +%s%N >random; echo VALUE=$(<random); echo outside >>$(mktemp /tmp/noteXXXXXX)"
    first += "; echo /tmp/note*"
    provider.scripts["solo"] = [first, "echo once >>log", Refuse(401)]
    assert cli(*flags).status == 1
    refused, calls = provider.requests[-1], len(provider.requests)

    note = re.search(r"/tmp/note(?!XXXXXX)\w{6}", provider.last("solo"))[0]
    provider.scripts["solo"][2] = f"cat {note} >>log; ls /tmp/note* | wc -l >>log"
    ran = cli(*flags)
    (episode,) = RunDir(Path("logs/r")).episodes()
    result = episode.result()
    assert (ran.status, result.resumed, result.restarted) == (0, 1, None), ran.err
    assert len(provider.requests) == calls + 2 and result.agent.steps == 4
    assert result.total_cost == pytest.approx(provider.billed)

    # The model sees its first two steps as it did before, though they have run again since.
    end = max(n for n, item in enumerate(history(refused)) if "call_step1" in json.dumps(item))
    for request in provider.requests[calls:]:
        assert without_marks(history(request)[:end]) == without_marks(history(refused)[:end])
        for opening in ("system", "instructions"):
            assert request.get(opening) == refused.get(opening)
    value = re.search(r"VALUE=(\d+)", provider.last("solo"))[1]
    assert f"+{value}\n".encode() in episode.patch("solo")
    assert b"+once\n+outside\n+1\ndiff" in episode.patch("solo")
    assert "sandbox was restarted" not in provider.last("solo")
    steps = EpisodeSteps.read(episode).steps("solo")
    assert [step.paths for step in steps] == [["random"], ["log"], ["log"], []]
    turns = [event.message for event in episode.events() if event.kind == "turn"]
    assert turns == episode.trajectory("solo").messages


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_programs_background_job_acts_once_and_is_said_to_be_gone(cli, provider, name):
    need_program(name)
    flags = ["run", "-n", "r", *ON_SAMPLE, "-f", "1,3", "--setting", "solo", "--no-auto-eval"]
    flags += ["-a", name, "-m", MODELS[name], *provider.flags]
    job = "setsid bash -c 'echo job >>/tmp/lines; exec sleep 654' &>/dev/null &"
    wait = "until [[ -s /tmp/lines ]]; do sleep 0.1; done"
    refusals = iter([Refuse(400)])
    provider.scripts["solo"] = [f"{job} {wait}", lambda _: next(refusals, "true"), Refuse(401)]
    assert cli(*flags).status == 1

    provider.scripts["solo"][2] = "cp /tmp/lines log; grep -l '65[4]' /proc/[0-9]*/cmdline >>log"
    assert cli(*flags).status == 0
    (episode,) = RunDir(Path("logs/r")).episodes()
    assert episode.patch("solo").endswith(b"@@\n+job\n") and episode.result().resumed == 1
    assert len(re.findall(r"processes have ended: \d+ sleep 654\.", provider.last("solo"))) == 1
