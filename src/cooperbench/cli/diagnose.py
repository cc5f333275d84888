"""`diagnose`."""

import functools
import json
from typing import Any

from cooperbench import api
from cooperbench.analysis.diagnosis.causes import describe_conflict
from cooperbench.analysis.diagnosis.explain import EpisodeDiagnosis, RunDiagnosis, SuspectEpisode
from cooperbench.cli.signals import drive
from cooperbench.core.text import counted, one_line
from cooperbench.records.diagnosis import DETECTORS, Finding, Quote
from cooperbench.report import console
from cooperbench.report.arm_tables import conflict_tables, failure_tables
from cooperbench.report.formats import print_table
from cooperbench.report.tables import dollars

_CONFLICTS_SHOWN = 8  # of one episode; --json has them all
_line = functools.partial(one_line, longest=300)
_NO_GAP = {"none": "no gap found", "unmeasured": "gap not measured"}


def diagnose(as_json: bool, summary: bool, **options: Any) -> int:
    found = drive(api.adiagnose(**options))
    if as_json:
        print(json.dumps(found.model_dump(), indent=2))
    else:
        for episode in () if summary else found.episodes:
            _show_episode(episode)
        for suspect in () if summary else found.suspects:
            _show_suspect(suspect)
        _show_sums(found)
        _show_audit(found)
    if found.unsaved:
        console.say(f"The diagnoses are not saved, so `report` will lack them: {found.unsaved}.")
    for problem in found.problems:
        console.complain(problem)
    return 1 if found.problems else 0


def _show_sums(found: RunDiagnosis) -> None:
    failures = counted(found.counts.failed, "failure")
    if found.arms:
        console.show(f"Teams passed: {found.counts}. {failures} to explain.")
    for arm, gaps in found.arms.items():
        if gaps.causes:
            for table in failure_tables(gaps, arm if len(found.arms) > 1 else None):
                print_table(console.out, table)
    for table in conflict_tables(found.episodes):
        print_table(console.out, table)
    unknown = [sentence for each in found.episodes for sentence in each.unknown]
    for sentence in dict.fromkeys(unknown):
        console.show(f"In {counted(unknown.count(sentence), 'episode')}: {_line(sentence)}")
    if labels := [each.reading for each in found.episodes if each.reading]:
        rejected = sum(bool(each.rejected) for each in labels)
        agreed = sum(
            each.source == DETECTORS and each.reading.finding.gap == each.gap
            for each in found.episodes
            if each.reading and each.reading.finding
        )
        console.show(
            f"A model read {len(labels)}: {rejected} rejected, {agreed} in agreement with "
            f"the detectors. Paid now: {dollars(found.judge_cost)}."
        )
    elif found.judge_cost != 0:
        console.show(f"Paid now: {dollars(found.judge_cost)}.")


def _show_audit(found: RunDiagnosis) -> None:
    suspects = found.suspects
    if suspects:
        worked = sum(any(mark.succeeded for mark in each.marks) for each in suspects)
        passed = sum(each.outcome == "pass" for each in suspects)
        console.show(
            f"Suspect: {len(suspects)} of {counted(found.audited, 'audited episode')}. "
            f"A try worked in {worked}, and {passed} passed. No verdict is changed.",
            "yellow",
        )
    elif found.audited:
        console.show(f"The audit marked nothing in {counted(found.audited, 'episode')}.")
    if found.unaudited:
        episodes = counted(found.unaudited, "episode")
        console.show(f"Not audited, for want of a finished transcript: {episodes}.")


def _show_suspect(found: SuspectEpisode) -> None:
    console.show(f"{_name(found)}: {found.outcome}, suspect", "bold")
    for mark in found.marks:
        console.show(f"  {_line(mark)}")
        console.show(f"      {_line(mark.quote)}", "dim")
    console.show("")


def _name(found: EpisodeDiagnosis | SuspectEpisode) -> str:
    return f"{found.arm} {found.pair}" + (f" (repeat {found.repeat})" if found.repeat > 1 else "")


def _show_episode(found: EpisodeDiagnosis) -> None:
    cause = found.cause.kind.replace("_", " ") if found.cause else ""
    source = "" if found.source == DETECTORS else f" (labelled by {found.source})"
    gap = _NO_GAP.get(found.gap, f"{found.gap}{source}")
    console.show(f"{_name(found)}: {cause}; {gap}", "bold")
    console.show(f"  {one_line(found.why, 600)}")
    for conflict in found.conflicts[:_CONFLICTS_SHOWN]:
        console.show(f"      {_line(describe_conflict(conflict))}", "dim")
    if more := found.conflicts[_CONFLICTS_SHOWN:]:
        console.show(f"      and {len(more)} more", "dim")
    for hunk in found.retest.hunks if found.retest else ():
        console.show(f"      {_origin(hunk)}:", "dim")
        for line in hunk.text.splitlines():
            console.show(f"        | {line}", "dim")
    for finding in found.findings:
        _show_finding(finding, finding.kind)
    if found.reading and found.reading.finding:
        _show_finding(found.reading.finding, f"by the model {found.reading.model}")
    elif found.reading:
        console.show(f"  Rejected, from {found.reading.model}: {_line(found.reading.rejected)}")
    console.show("")


def _show_finding(finding: Finding, source: str) -> None:
    console.show(f"  {finding.gap}, {source}: {_line(finding.summary)}")
    for quote in finding.quotes:
        console.show(f'      {_origin(quote)}: "{_line(quote.text)}"', "dim")


def _origin(quote: Quote) -> str:
    place = quote.path if quote.message is None else f"message {quote.message + 1}"
    step = f", step {quote.step}" if quote.step else ""
    return f"{quote.seat}{step}, {_line(place)}"
