import random

import pytest

from cooperbench import training
from cooperbench.records.events import ModelCall, TokenIds
from cooperbench.records.results import Usage
from cooperbench.training.replies import sequences_of


def call(prompt, completion, seat="agent1", purpose="step"):
    ids = TokenIds(prompt=prompt, completion=completion, logprobs=[-each for each in completion])
    spent = {"model": "m", "usage": Usage(), "cost": 0, "seconds": 0}
    return ModelCall(seat=seat, purpose=purpose, token_ids=ids, **spent)


@pytest.mark.parametrize("seed", range(20))
def test_each_sampled_token_is_under_the_mask_once_after_its_own_prompt(seed):
    rng, events, context, breaks = random.Random(seed), [], [], 0

    def tokens():
        return [rng.randrange(1, 10**9) for _ in range(rng.randint(1, 5))]

    for _ in range(rng.randint(1, 12)):
        if context and rng.random() < 0.3:  # a compaction keeps the opening
            context, breaks = context[:1], breaks + 1
        prompt, completion = context + tokens(), tokens()
        events += [call(prompt, completion), call(tokens(), tokens(), seat="agent2")]
        context = prompt + completion

    sequences = sequences_of(events, "agent1")
    learnt = [
        (each.ids[: place + 1], each.logprobs[place])
        for each in sequences
        for place, is_sampled in enumerate(each.loss_mask)
        if is_sampled
    ]
    assert len(sequences) == breaks + 1
    assert learnt == [
        (ids.prompt + ids.completion[: place + 1], -token)
        for ids in (event.token_ids for event in events[::2])
        for place, token in enumerate(ids.completion)
    ]


def test_a_summary_is_a_sequence_of_its_own():
    events = [call([1], [2]), call([7], [8], purpose="compaction"), call([1, 8], [3])]
    assert sequences_of(events, "agent1") == [
        training.TokenSequence([1, 2], [0, 1], [0, -2]),
        training.TokenSequence([1, 8, 3], [0, 0, 1], [0, 0, -3]),
        training.TokenSequence([7, 8], [0, 1], [0, -8], "compaction"),
    ]


def test_one_call_without_ids_leaves_no_sequence():
    without = call([], []).model_copy(update={"token_ids": None})
    assert sequences_of([call([1], [2]), without], "agent1") is None
