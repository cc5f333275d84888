import asyncio
import json
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import pytest

from cooperbench.agents.journal import deltas
from cooperbench.collab.protocols import TeamProtocol, state


def any_json(rng, depth=3):
    match rng.randrange(4 if depth else 2):
        case 0:
            return rng.choice([None, 0, 2, "", "value"])
        case 1:
            return rng.choice("abc")
        case 2:
            return [any_json(rng, depth - 1) for _ in range(rng.randrange(4))]
    keys = rng.sample(["a", "value", "keys", "gone"], rng.randrange(4))
    return {key: any_json(rng, depth - 1) for key in keys}


def test_a_delta_turns_any_value_into_any_other():
    rng = random.Random(0)
    for _ in range(3000):
        old, new = any_json(rng), any_json(rng)
        assert deltas.applied(old, json.loads(json.dumps(deltas.between(old, new)))) == new


def test_a_delta_holds_only_what_is_new():
    old = {"heard": ["a long message"] * 1000}
    assert len(json.dumps(deltas.between(old, {"heard": [*old["heard"], "more"]}))) < 100


@dataclass(frozen=True)
class Turn:
    seat: str
    files: tuple


class Stateful(TeamProtocol):
    def __init__(self):
        self.lock = asyncio.Lock()


def test_a_protocols_plain_data_comes_back():
    before, after = Stateful(), Stateful()
    values = {
        "turns": deque([Turn("agent1", ("a", b"\xff"))], maxlen=3),
        "counts": Counter(agent1=2),
        "held": defaultdict(list, {("agent1", "agent2"): [{1, 2}, None, 1.5]}),
    }
    vars(before).update(values, ready=asyncio.Event())
    before.ready.set()
    state.restore(after, json.loads(json.dumps(state.saved(before))))
    assert {name: getattr(after, name) for name in values} == values
    assert after.ready.is_set() and after.held["new"] == [] and after.turns.maxlen == 3


def test_other_data_is_named_and_a_journal_cannot_make_other_objects():
    protocol = Stateful()
    protocol.dice = random.Random()
    with pytest.raises(state.NotPlainData, match="`dice`"):
        state.restore(protocol, state.saved(protocol))
    with pytest.raises(state.NotPlainData):
        state.restore(
            protocol, {"attributes": {"x": {"record": "Counter", "fields": {"dict": []}}}}
        )
