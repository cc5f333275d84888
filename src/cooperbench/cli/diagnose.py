"""`diagnose`."""

import asyncio
import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field

from cooperbench.analysis.diagnosis import explain
from cooperbench.analysis.diagnosis.findings import DETECTORS, Diagnosis, Finding
from cooperbench.analysis.diagnosis.judge import judge
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.gaps import Gaps
from cooperbench.cli import display, options, reading
from cooperbench.errors import FatalFault, Fault, InputError
from cooperbench.models.meter import Account
from cooperbench.models.protocol import Model
from cooperbench.records.base import FORMAT
from cooperbench.records.results import SOLO
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.summary import Tally, row_of
from cooperbench.report.gap_tables import gap_table
from cooperbench.report.tables import counted
from cooperbench.report.terminal import dollars


@dataclass
class _Work:
    model: Model | None
    account: Account
    found: dict[EpisodeDir, Diagnosis] = field(default_factory=dict)
    problems: dict[str, None] = field(default_factory=dict)
    unsaved: str | None = None

    async def run(self, episodes: Sequence[EpisodeDir], concurrency: int) -> None:
        queue = iter(episodes)

        async def worker() -> None:
            for episode in queue:
                try:
                    await self._one(episode)
                except InputError as error:  # one damaged episode does not hide the others
                    self.problems[str(error)] = None
                await asyncio.sleep(0)  # lets Ctrl-C in

        await asyncio.gather(*(worker() for _ in range(concurrency)))

    async def _one(self, episode: EpisodeDir) -> None:
        record, answer = EpisodeRecord(episode), None
        try:
            answer = await judge(record, self.model, self.account) if self.model else None
        except FatalFault as error:
            self.model = None
            self.problems[f"The judge stopped. {error}"] = None
        except Fault as error:
            self.problems[f"The judge gave no reading of {episode.label}. {error}"] = None
        if found := explain.diagnose(record, answer):
            self.found[episode] = found
            try:
                found.save(episode)
            except OSError as error:
                self.unsaved = error.strerror


def diagnose(args: Namespace) -> int:
    run = RunDir.existing(args.log_dir, args.run)
    rows = [row_of(episode) for episode in run.episodes() if episode.setting != SOLO]
    if not rows:
        raise InputError(f"The run {run.name!r} has no team episodes, and only teams have gaps.")
    if not (args.max_cost or 0) >= 0:
        raise InputError(f"--max-cost {args.max_cost:g} is not a number of zero or more.")
    model = options.model(args, args.judge, options.price(args)) if args.judge else None
    if model and args.max_cost and not model.priced:
        raise InputError(f"{model.name} has no known price, so --max-cost cannot be held.")
    failed = [row.episode for row in rows if row.standing == "fail"]
    work = _Work(model, Account(cap=args.max_cost or None))
    display.drive(work.run(failed, args.concurrency))

    found = {episode: work.found[episode] for episode in failed if episode in work.found}
    labels = [(found[e].gap, found[e].source) if e in found else (None, None) for e in failed]
    gaps, tally = Gaps.of(labels), Tally.of([row.standing for row in rows])
    cost = None if work.account.unpriced_calls else work.account.spent
    if args.json:
        episodes = [
            {"setting": e.setting, "pair": e.label, "repeat": e.repeat, **each.model_dump()}
            for e, each in found.items()
        ]
        sums = {"counts": vars(tally), "gaps": gaps.model_dump(), "judge_cost": cost}
        print(
            json.dumps({"format": FORMAT, "run": run.name, **sums, "episodes": episodes}, indent=2)
        )
    else:
        for episode, each in found.items() if not args.summary else ():
            _show(episode, each)
        display.show(f"Teams passed: {tally}. {counted(len(failed), 'failure')} to explain.")
        if found:
            reading.show_table(gap_table(gaps, "Why teams fail"))
        if readings := [each.reading for each in found.values() if each.reading]:
            rejected = sum(bool(each.rejected) for each in readings)
            agreed = sum(
                each.source == DETECTORS and each.reading.finding.gap == each.gap
                for each in found.values()
                if each.reading and each.reading.finding
            )
            display.show(
                f"A model read {len(readings)}: {rejected} rejected, {agreed} in agreement with "
                f"the detectors. Paid now: {dollars(cost)}."
            )
    if work.unsaved:
        display.say(f"The diagnoses are not saved, so `report` will lack them: {work.unsaved}.")
    for problem in work.problems:
        display.complain(problem)
    return 1 if work.problems else 0


def _show(episode: EpisodeDir, found: Diagnosis) -> None:
    repeat = f" (repeat {episode.repeat})" if episode.repeat > 1 else ""
    source = "" if found.source == DETECTORS else f" (labelled by {found.source})"
    display.show(f"{episode.setting} {episode.label}{repeat}: {found.gap}{source}", "bold")
    display.show(f"  {_line(found.why)}")
    for finding in found.findings:
        _show_finding(finding, finding.kind)
    if found.reading and found.reading.finding:
        _show_finding(found.reading.finding, f"by the model {found.reading.model}")
    elif found.reading:
        display.show(f"  Rejected, from {found.reading.model}: {_line(found.reading.rejected)}")
    display.show("")


def _show_finding(finding: Finding, source: str) -> None:
    display.show(f"  {finding.gap}, {source}: {_line(finding.summary)}")
    for quote in finding.quotes:
        place = quote.path if quote.message is None else f"message {quote.message + 1}"
        display.show(f'      {quote.seat}, {_line(place)}: "{_line(quote.text)}"', "dim")


def _line(text: object) -> str:
    """On one line, so that an agent's words cannot pass for a line of the report."""
    words = " ".join(str(text).split())
    return f"{words[:300]}…" if words[300:] else words
