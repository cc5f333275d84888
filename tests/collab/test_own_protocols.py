"""Several protocols in one arm, their start and end, and their model calls."""

import json
import shutil
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.collab.protocols import TeamProtocol, joined, split
from cooperbench.core.errors import InputError
from cooperbench.records.journal import JOURNAL_FILE, read_journal
from tests.conftest import ON_SAMPLE
from tests.journal.test_resume import cut_at
from tests.support.modelserver import CALL_COST

COACH = """
from pydantic import BaseModel
from cooperbench.collab.protocols import TeamProtocol

class Coach(TeamProtocol):
    class Options(BaseModel):
        model: str | None = None

    async def on_start(self):
        await self.team.complete("Make a plan.", model=self.options.model)
        await self.team.run("agent1", "echo started >>started")

    async def on_step(self, seat):
        if seat == "agent1" and (steps := self.team.steps(seat)):
            reply = await self.team.complete(str(steps[-1]), model=self.options.model)
            self.team.tell(seat, f"[Coach] {reply['content']}")

    async def on_end(self):
        self.team.note("ended")
"""


@pytest.fixture
def coach():
    Path("coach.py").write_text(COACH)
    return "--protocol", "coach.py:Coach", "--no-auto-eval"


def asked(server):
    return [each["messages"][0]["content"] for each in server.requests if not each.get("tools")]


def test_two_protocols_act_together_and_each_use_is_counted(play, server, coach):
    flags = *coach, "--protocol", "claims", "--protocol-option", "model=gpt-4o-mini"
    episode = play(*flags, agent1=["coop-claim shop; echo $((6 * 7))"], agent2=[])
    result = episode.result()
    assert result.protocol == "coach.py:Coach + claims"
    assert result.experiment.protocol_options == {"Coach.model": "gpt-4o-mini"}
    plan, step = asked(server)
    assert plan == "Make a plan." and "coop-claim shop" in step and "42" in step
    assert server.seen_by("agent1")[-1]["content"] == "[Coach] These are the notes."

    (helper,) = result.helpers
    assert (helper.name, helper.model, helper.calls) == ("Coach", "gpt-4o-mini", 2)
    assert helper.input_tokens == 2000 and helper.cost == pytest.approx(2 * 0.00021)
    assert result.total_cost == pytest.approx(3 * CALL_COST + helper.cost)
    assert [e.messages[0]["content"] for e in episode.events() if e.kind == "helper_call"] == [
        plan,
        step,
    ]
    used = {"protocol:Coach/model_calls": 2, "protocol:Coach/ended": 1, "command:coop-claim": 1}
    assert (used | {"command:coop-release": 0}).items() <= result.uses.items()
    again = api.run(study="logs/r/study.yaml", auth_token="sk-dummy-key", quiet=True)
    assert len(again.episodes) == 1 and len(asked(server)) == 2


def test_a_protocol_pays_for_no_call_twice_wherever_the_episode_is_cut(play, server, coach):
    episode = play(*coach, agent1=["true"], agent2=[])
    whole, patch = episode.result(), episode.patch("agent1")
    entries = read_journal(episode.path / JOURNAL_FILE)
    replies = [n for n, event in enumerate(episode.events(), 1) if event.kind == "helper_call"]
    shutil.copytree(episode.path, "whole")
    for paid, events in enumerate(replies, 1):  # the hook has its reply, and has not acted on it
        shutil.copytree("whole", episode.path, dirs_exist_ok=True)
        cut_at(episode, next(n for n, entry in enumerate(entries, 1) if entry.events >= events))
        server.requests.clear()
        result = play(*coach).result()
        assert len(asked(server)) == 2 - paid and result.resumed == 1
        assert (result.helpers, result.uses) == (whole.helpers, whole.uses)
        assert episode.patch("agent1") == patch and b"+started" in patch
        assert json.dumps(episode.trajectory("agent1").messages).count("[Coach]") == 1


def test_a_protocols_calls_count_towards_the_limits(play, server, coach):
    limit = (
        "--cost-limit",
        CALL_COST * 0.9,
        "-m",
        "gpt-4o-mini",
        "--protocol-option",
        "model=gpt-4o",
    )
    result = play(*coach, *limit, agent1=["true"], agent2=[]).result()
    assert len(asked(server)) == 1 and result.uses["protocol:Coach/out_of_budget"] == 1
    assert result.fault is None and result.total_steps == 3

    shutil.rmtree("logs")
    result = play(*coach, *limit, "--budget", "team").result()
    assert result.total_steps == 0 and result.total_cost == pytest.approx(CALL_COST)

    shutil.rmtree("logs")
    server.requests.clear()
    play(*coach, "--max-cost", CALL_COST * 0.9, status=1)
    assert len(server.requests) == 1


def test_the_bound_on_cost_includes_a_protocol_that_calls_a_model(cli, coach):
    assert "$9.00" in cli("run", *ON_SAMPLE, "-f", "1,3", "--dry-run", *coach).out


def test_an_option_goes_to_the_protocol_that_has_it():
    both = "early-warning + instructed"
    chosen = {"early-warning": {"lines": 3}, "instructed": {"prompt": "Hi."}}
    for given in ({"lines": 3, "prompt": "Hi."}, joined(chosen)[1], chosen):
        assert split(both, given) == chosen
    assert joined(split("early-warning", {"early-warning.lines": 3})) == (
        "early-warning",
        {"lines": 3},
    )
    with pytest.raises(InputError, match="Did you mean instructed"):
        split(both, {"instruct.prompt": ""})


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--protocol claims --protocol claims", "claims is given twice"),
        ("--protocol shared-tree", "--design shared-tree"),
        ("--protocol coach.py:Coach", "its first seat has none"),
    ],
)
def test_bad_protocols_are_refused_before_any_work(cli, coach, flags, said):
    ran = cli("run", *ON_SAMPLE, "-a", "noop", *flags.split())
    assert ran.status and said in " ".join(ran.err.split()) and not Path("logs").exists()


async def test_a_message_passes_through_each_protocol_in_turn(seat):
    class Loud(TeamProtocol):
        async def on_message(self, sender, to, text):
            return text.upper()

    class Signed(TeamProtocol):
        async def on_message(self, sender, to, text):
            return f"{text}, from {sender}"

    table = await seat(Loud, Signed)
    await table.say(1, "coop-send agent2 hi")
    assert await table.step(2) == ["[Message from agent1]: HI, from agent1"]
    assert table.channels.uses["protocol:Signed/message_changed"] == 1


async def test_a_shared_tree_takes_both_seats_changes(seat):
    table = await seat("shared-tree")

    async def act(number, command):
        await table.channels.before_command(f"agent{number}")
        said = await table.say(number, command)
        await table.channels.after_command(f"agent{number}")
        return said

    await act(1, "printf '%s\\n' a b c d e f g >f; printf '\\0' >bin; rm shop/__init__.py")
    await act(2, "sed -i 's/a/&2/' f; chmod +x f")
    assert await act(1, "sed -i 's/a/&1/' f; test -x f && head -1 f") == "a12\n"

    # A long command of one seat's overlaps another's. Where they clash, the later one wins.
    await table.channels.before_command("agent1")
    await table.step(1)
    await act(2, "sed -i -e 's/^b/early/' -e 's/^g/kept/' f; printf '\\0e' >bin; touch new")
    await table.say(1, "sed -i 's/^b/late/' f; printf '\\0l' >bin")
    await table.channels.after_command("agent1")
    await table.leave(1)
    await table.leave(2)
    seen = await table.say(2, "tr -d '\\0' <bin; cat f | xargs; ls new shop/*.py")
    assert seen == "la12 late c d e f kept\nnew\nshop/cart.py\n"
    assert table.notes() == ["shared tree"] * 2


KEEPS_KEYS = """
import os
from pydantic import BaseModel
from cooperbench.collab.protocols import TeamProtocol

class Keeper(TeamProtocol):
    class Options(BaseModel):
        api_key: str

    def __init__(self, team, options):
        super().__init__(team, options)
        self.session = {"header": f"Bearer {self.options.api_key}", "steps": 0}
        self.token = os.environ["SERVICE_TOKEN"].encode()

    async def on_step(self, seat):
        self.session["steps"] += 1

    async def on_end(self):
        with open("ended", "w") as file:
            print(self.session["header"], self.token.decode(), self.session["steps"], file=file)
"""


def test_a_key_in_a_protocols_attribute_is_not_saved_and_comes_back(play, monkeypatch):
    Path("keeper.py").write_text(KEEPS_KEYS)
    key, token = "the-key-of-the-option", "the-token-that-is-revoked"
    flags = "--protocol", "keeper.py:Keeper", "--protocol-option", f"api_key={key}"
    monkeypatch.setenv("SERVICE_TOKEN", token)
    episode = play(*flags, "--no-auto-eval", agent1=["true"], agent2=[])
    entries = read_journal(episode.path / JOURNAL_FILE)
    saved = "".join(each.model_dump_json() for each in entries)
    assert "Bearer" in saved and not any(e in saved for e in (key, token, token.encode().hex()))
    assert Path("ended").read_text() == f"Bearer {key} {token} 3\n"

    cut_at(episode, next(n for n, each in enumerate(entries, 1) if each.kind == "reply"))
    monkeypatch.setenv("SERVICE_TOKEN", "the-token-that-replaces-it")
    assert play(*flags, "--no-auto-eval").result().resumed == 1
    assert Path("ended").read_text() == f"Bearer {key} the-token-that-replaces-it 3\n"
