"""When an episode may start: once the cost cap and the providers have room for it."""

import asyncio

from cooperbench.agents.models.meter import Account
from cooperbench.records.events import ModelCall, read_events
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import summarize
from cooperbench.runner.plan import Job
from cooperbench.runner.progress import Progress

_GLANCE_SECONDS = 0.25


class Admission:
    def __init__(self, progress: Progress, stop: asyncio.Event) -> None:
        self._progress = progress
        self._account = progress.account
        self._stop = stop
        self._reserved = 0.0  # the most that the episodes now playing may cost
        self._released = asyncio.Condition()
        self._line = asyncio.Lock()
        self._turn = asyncio.Lock()

    async def enter(self, job: Job) -> bool:
        """Wait for room. False if the run is stopped or its cap is reached; else call `leave`."""
        costs_money = job.most_cost != 0
        if costs_money:
            await self._wait_for_providers()
        # In their order, or a cheap arm would overtake a dear one, and leave a study unbalanced.
        async with self._turn, self._released:
            await self._released.wait_for(lambda: self._cap_has_room(job))
            if self._stop.is_set() or (costs_money and self._account.exhausted):
                return False
            self._reserved += job.most_cost or 0.0
            self._progress.running += 1
            return True

    async def leave(self, job: Job) -> None:
        async with self._released:
            self._reserved -= job.most_cost or 0.0
            self._progress.running -= 1
            self._released.notify_all()

    async def _wait_for_providers(self) -> None:
        """Episodes that have begun go first. Those that had to wait then start one by one."""
        had_to_wait = self._line.locked()
        async with self._line:
            while (had_to_wait or self._account.has_backlog) and not self._stop.is_set():
                had_to_wait = False
                await asyncio.sleep(_GLANCE_SECONDS)

    def _cap_has_room(self, job: Job) -> bool:
        """Whether all that an episode may cost fits, or it would play alone.

        So the cap cuts short one episode at most, and not every one that is under way.
        """
        cap = self._account.cap
        if cap is None or not self._progress.running:
            return True
        return self._account.charged + self._reserved + (job.most_cost or 0.0) <= cap


def restore_spend(account: Account, run: RunDir) -> None:
    """Count all that a run is known to have paid. One call of unknown cost hides no other."""
    summary = summarize(run)
    logs = [build.events_file for build in run.builds()]
    account.spent = summary.cost_set_aside or 0.0
    if summary.cost_set_aside is None:
        for name in ("events.jsonl", "resolver.jsonl"):
            logs += (run.path / "attempts").rglob(name)
    for row in summary.rows:
        if (cost := row.own_cost) is None:
            logs += [*row.folder.logs(), row.folder.resolver_file]
        else:
            account.spent += cost
    for log in logs:
        for event in read_events(log):
            if isinstance(event, ModelCall) and not event.kept:
                account.add(event.cost)
