"""A seat's model calls as the token sequences that a trainer takes its loss over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cooperbench.records.events import Event, ModelCall, TokenIds


@dataclass(frozen=True)
class TokenSequence:
    """Calls that each went on from the one before. The three lists have the same length."""

    ids: list[int] = field(repr=False)
    loss_mask: list[int] = field(repr=False)  # 1 for a token that the seat's model sampled, else 0
    logprobs: list[float] | None = field(repr=False)  # 0 under a mask of 0. None: a call gave none
    purpose: str = "step"  # or "compaction", for a summary that the model wrote


def sequences_of(events: Iterable[Event], seat: str) -> list[TokenSequence] | None:
    """The steps' sequences, and then the summaries'. None if any call has no token ids."""
    calls: dict[str, list[TokenIds]] = {"step": [], "compaction": []}
    for event in events:
        if isinstance(event, ModelCall) and event.seat == seat and event.purpose in calls:
            if event.token_ids is None:
                return None
            calls[event.purpose].append(event.token_ids)
    return [_joined(chain, purpose) for purpose, each in calls.items() for chain in _chains(each)]


def _chains(calls: Iterable[TokenIds]) -> list[list[TokenIds]]:
    """A chain ends where the next prompt does not begin with all of its tokens."""
    chains: list[list[TokenIds]] = []
    so_far: list[int] = []
    for call in calls:
        if chains and call.prompt[: len(so_far)] == so_far:
            chains[-1].append(call)
        else:
            chains.append([call])
        so_far = call.prompt + call.completion
    return chains


def _joined(chain: Sequence[TokenIds], purpose: str) -> TokenSequence:
    ids = chain[-1].prompt + chain[-1].completion
    mask, logprobs = [0] * len(ids), [0.0] * len(ids)
    has_logprobs = all(len(call.logprobs or ()) == len(call.completion) for call in chain)
    for call in chain:
        sampled = slice(len(call.prompt), len(call.prompt) + len(call.completion))
        mask[sampled] = [1] * len(call.completion)
        if has_logprobs:
            logprobs[sampled] = call.logprobs or ()
    return TokenSequence(ids, mask, logprobs if has_logprobs else None, purpose)
