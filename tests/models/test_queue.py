"""Meters and their queue against simulated providers, on a clock that jumps to the next timer."""

import asyncio
import random
import selectors
from types import SimpleNamespace

import pytest

from cooperbench.agents.models.meter import Account, Budget, Meter
from cooperbench.agents.models.protocol import (
    Bill,
    Completion,
    RateLimited,
    RequestTooLarge,
    Unavailable,
    Unreachable,
)
from cooperbench.core.errors import FatalFault, Fault
from cooperbench.records.config import Limits
from cooperbench.records.results import Usage
from cooperbench.runner.admission import Admission
from cooperbench.runner.progress import Progress
from tests.support.limits import TokenBucket

REPLY = Completion({"role": "assistant", "content": "So"}, Usage(input_tokens=1), 0.01)


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout):
                loop.now += timeout + 1e-6
                return []

        super().__init__(Selector())

    def time(self):
        return self.now


def simulate(work):
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return runner.run(work())


def now():
    return asyncio.get_running_loop().time()


def meter(account, began=0):
    log = SimpleNamespace(add=lambda _: None)
    unlimited = Budget(Limits(steps=0, cost=0))
    return Meter(SimpleNamespace(name="m"), "a", log, unlimited, account, began=began)


async def answer():
    await asyncio.sleep(2)
    return REPLY


async def work(account, ask, steps, began=0):
    """One seat's calls. Returns when it ended."""
    seat = meter(account, began)
    for _ in range(steps):
        await seat.call(ask)
        await asyncio.sleep(0.5)
    return now()


def behind(bucket, seed, *, names_a_time=True):
    rng = random.Random(seed)

    async def ask():
        await asyncio.sleep(0.05)
        if wait := bucket.take(rng.randint(2000, 18_000)):
            await asyncio.sleep(0.05)
            raise RateLimited("429", wait if names_a_time else None)
        await asyncio.sleep(rng.uniform(2, 20))
        return REPLY

    return ask


@pytest.mark.parametrize("names_a_time", [True, False])
@pytest.mark.parametrize("size", [450_000, 75_000])
def test_thirty_teams_use_a_limit_nearly_in_full_and_the_oldest_end_first(size, names_a_time):
    async def run():
        account, bucket = Account(), TokenBucket(450_000 / 60, size, now)
        ask = behind(bucket, 1, names_a_time=names_a_time)
        ends = await asyncio.gather(*(work(account, ask, 20, seat // 2) for seat in range(60)))
        return bucket, ends

    bucket, ends = simulate(run)
    assert len(bucket.granted) == 1200 and bucket.share_used() >= 0.9
    assert len(bucket.refusals) < 0.75 * len(bucket.granted)
    assert max(ends[:10]) < min(ends[-10:]) / 2


def test_a_limit_that_resets_each_minute_is_used_in_full():
    async def run():
        account, counts = Account(), {}

        async def ask():
            await asyncio.sleep(0.05)
            minute = int(now() // 60)
            if counts.setdefault(minute, 0) >= 100:
                raise RateLimited("429")
            counts[minute] += 1
            return await answer()

        await asyncio.gather(*(work(account, ask, 20, seat // 2) for seat in range(60)))
        return list(counts.values())

    assert simulate(run)[:8] == [100] * 8


@pytest.mark.parametrize("failure", [Unavailable, Unreachable, RateLimited])
def test_ten_minutes_of_outage_are_waited_out_and_said(failure):
    async def run():
        account, attempts = Account(), []

        async def ask():
            if 20 < now() < 620:
                attempts.append(now())
                raise failure("down")
            return await answer()

        seats = asyncio.gather(*(work(account, ask, 20, seat // 2) for seat in range(60)))
        await asyncio.sleep(320)
        return account.waits(), await seats, attempts

    (wait,), ends, attempts = simulate(run)
    assert wait.text.startswith("60 calls wait for m, which has answered none for 0:0")
    assert "The run stops in 0:25" in wait.text and wait.text.endswith("down")
    assert max(ends) < 780 and len(attempts) < 60 * 32


@pytest.mark.parametrize(
    ("error", "answers_first", "words", "within"),
    [
        (Unavailable("down"), True, "answered no call for 0:30", 1840),
        (RateLimited("429", 5), True, "answered no call for 0:3", 1900),
        (RateLimited("429", 7200), True, "asks to wait 2:00:00", 3),
        (Unreachable("refused"), False, "cannot be reached", 3),
    ],
)
def test_a_provider_that_stays_away_stops_the_run(error, answers_first, words, within):
    async def fail():
        raise error

    async def run():
        seat = meter(Account())
        if answers_first:
            await seat.call(answer)
        with pytest.raises(FatalFault, match=words):
            await seat.call(fail)
        return now(), seat.budget.steps

    took, steps = simulate(run)
    assert took < within and steps == answers_first


@pytest.mark.parametrize(
    ("error", "outcome"), [(Unavailable("500"), Fault), (RateLimited("429", 20), RequestTooLarge)]
)
def test_one_call_that_always_fails_does_not_stop_the_others(error, outcome):
    async def fail():
        raise error

    async def run():
        account = Account()
        others = asyncio.gather(*(work(account, answer, 200, seat + 1) for seat in range(4)))
        with pytest.raises(outcome) as raised:
            await meter(account).call(fail)
        return raised.type, now(), max(await others)

    kind, gave_up, ended = simulate(run)
    assert kind is outcome and gave_up < 400 and ended < 900


def test_failures_that_are_billed_are_not_tried_for_long_nor_taken_from_the_agents_budget():
    async def fail():
        error = Unavailable("no reply")
        error.bill = Bill(Usage(input_tokens=5), 0.5)
        raise error

    async def run():
        seat = meter(Account())
        with pytest.raises(Fault, match="No answer in 10 attempts"):
            await seat.call(fail)
        return seat

    seat = simulate(run)
    assert (seat.cost, seat.account.spent, seat.budget.cost, seat.steps) == (5, 5, 0, 0)


def test_the_answer_to_a_call_whose_seat_was_stopped_is_billed():
    async def run():
        seat = meter(Account())
        calling = asyncio.create_task(seat.call(answer))
        await asyncio.sleep(1)
        calling.cancel()
        await asyncio.wait([calling])
        return calling.cancelled(), seat.account.spent, seat.steps

    assert simulate(run) == (True, 0.01, 0)


def test_a_new_episode_waits_behind_those_that_have_begun_and_the_display_says_why():
    async def run():
        progress, trouble = Progress(), [RateLimited("429", 50)]
        admission = Admission(progress, asyncio.Event())

        async def ask():
            if trouble:
                raise trouble.pop()
            return await answer()

        tasks = [asyncio.create_task(progress.watch_providers())]
        tasks.append(asyncio.create_task(work(progress.account, ask, 1)))
        await asyncio.sleep(1)
        waits = progress.waits
        assert await admission.enter(SimpleNamespace(most_cost=0)) and now() < 2
        assert await admission.enter(SimpleNamespace(most_cost=3))
        return waits, now()

    waits, admitted = simulate(run)
    assert waits == ["1 call waits for the rate limit of m."] and 50 <= admitted < 51


def test_workers_that_hear_of_each_other_share_a_limit():
    async def run():
        driver, workers = Account(), [Account() for _ in range(4)]
        bucket, backlogs = TokenBucket(450_000 / 60, 75_000, now), []

        async def exchange():
            while True:
                await asyncio.sleep(1)
                for number, worker in enumerate(workers):
                    driver.hear(number, worker.states(without="driver"))
                    worker.hear("driver", driver.states(without=number))
                backlogs.append(driver.has_backlog)

        exchanging, ask = asyncio.create_task(exchange()), behind(bucket, 2)
        await asyncio.gather(*(work(workers[n // 2 % 4], ask, 10, n // 2) for n in range(60)))
        await asyncio.sleep(3)
        exchanging.cancel()
        return bucket, backlogs, [each.queues["m"].answers for each in (driver, *workers)]

    bucket, backlogs, answers = simulate(run)
    assert bucket.share_used() >= 0.9 and answers == [600] * 5
    assert all(backlogs[20:300]) and not backlogs[-1]
