"""Providers' limits, and a run of teams that meets them."""

import math
import threading
import time
from dataclasses import dataclass

from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.records.events import ModelCall, ModelRetry
from cooperbench.records.summary import summarize
from tests.support.modelserver import SUBMIT, Refuse, Say, bash, observed, seat_of, step_of
from tests.support.programs import apply


class TokenBucket:
    """A limit of `rate` tokens a second, of which `size` can be saved up."""

    def __init__(self, rate, size, clock=time.monotonic):
        self.rate, self.size, self._clock = rate, size, clock
        self._level, self._filled_at = size, clock()
        self._lock = threading.Lock()
        self.granted = []  # when, and how many
        self.refusals = []  # when

    def take(self, tokens):
        """0 if the tokens are granted, or else the whole seconds until they would be."""
        with self._lock:
            now = self._clock()
            self._level = min(self.size, self._level + (now - self._filled_at) * self.rate)
            self._filled_at = now
            if tokens > self._level:
                self.refusals.append(now)
                return math.ceil((tokens - self._level) / self.rate)
            self._level -= tokens
            self.granted.append((now, tokens))
            return 0

    def share_used(self):
        """Of the tokens that the limit allowed from its first refusal to the last call."""
        first, last = self.refusals[0], self.granted[-1][0]
        return sum(n for at, n in self.granted if at > first) / (self.rate * (last - first))


def correct_teams(steps):
    """A model whose agents apply their gold patches, and then work `steps` more steps.

    It reads its place from the history alone, so it carries on after any compaction or reminder.
    """
    task = Dataset(SAMPLE).task("shop_task", 1)
    golds = {"agent1": task.features[1].gold_patch, "agent2": task.features[3].gold_patch}

    def respond(request):
        if not request.get("tools"):
            return Say({"role": "assistant", "content": "These are the notes."})
        outputs = [each["content"] for each in request["messages"] if each["role"] == "tool"]
        done = [observed(each)["output"] for each in outputs if "<output>\nstep " in each]
        if not done:
            command = f"git checkout -q . && {apply(golds[seat_of(request)])} && echo step 0"
        elif (last := int(done[-1].split()[1])) < steps:
            command = f"echo step {last + 1}"
        else:
            command = SUBMIT
        return bash(command, step_of(request))

    return respond


def limited(respond, bucket, tokens):
    """`respond` behind a bucket, from which each call takes `tokens`."""

    def limited_respond(request):
        if wait := bucket.take(tokens):
            return Refuse(429, "Rate limit reached.", {"Retry-After": str(wait)})
        return respond(request)

    return limited_respond


@dataclass
class RunFigures:
    passed: int
    episodes: int
    discarded: int  # attempts
    endings: set
    calls: int
    retries: int
    cost: float


def figures_of(run):
    summary, episodes = summarize(run), run.episodes()
    events = [event for episode in episodes for event in episode.events()]
    return RunFigures(
        passed=summary.tally.passed,
        episodes=len(episodes),
        discarded=len(list(run.path.glob("attempts/**/events.jsonl"))),
        endings={seat.ending for each in episodes for seat in each.result().seats.values()},
        calls=sum(isinstance(event, ModelCall) for event in events),
        retries=sum(isinstance(event, ModelRetry) for event in events),
        cost=summary.cost,
    )
