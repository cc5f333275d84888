"""`eval --check`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from cooperbench.cli.signals import drive
from cooperbench.operations import check as operation
from cooperbench.operations.check import Check
from cooperbench.records.spec.grading import EvalSpec
from cooperbench.records.summary import Tally
from cooperbench.records.verdicts import Evaluation
from cooperbench.report import console
from cooperbench.report.tables import counted
from cooperbench.report.terminal import table
from cooperbench.runner.checking import CheckedEpisode

_STYLES = {"differs": "red", "unchecked": "yellow", "unclaimed": "yellow"}


def check(name: str, spec: EvalSpec) -> int:
    with console.watching() as progress:
        found = drive(operation.check(name, spec, progress))
    _show(found)
    return 0 if found.holds else 1


def _show(check: Check) -> None:
    groups = defaultdict(list)
    for each in check.episodes:
        groups[each.run, each.arm, each.rule].append(each)
    rows = [
        (*group, _tally([e.claimed for e in episodes]), _tally([e.recomputed for e in episodes]))
        for group, episodes in groups.items()
    ]
    console.out.print(table(("Run", "Arm", "Rule", "Claimed", "Recomputed"), rows))
    for each in check.episodes:
        if each.status != "agrees":
            console.show(_line(each), _STYLES[each.status])
    for warning in check.warnings:
        console.show(f"Note: {warning}", "yellow")
    console.show(_conclusion(check), "bold")


def _tally(verdicts: Sequence[Evaluation | None]) -> Tally:
    return Tally.of([verdict.outcome if verdict else "ungraded" for verdict in verdicts])


def _line(episode: CheckedEpisode) -> str:
    repeat = f" (repeat {episode.repeat})" if episode.repeat > 1 else ""
    reasons = episode.reasons or [f"no verdict is logged, recomputed {episode.recomputed.outcome}"]
    why = " ".join("; ".join(reasons).split())
    return f"{episode.status:<9} {episode.run} {episode.arm} {episode.pair}{repeat}  {why}"


def _conclusion(check: Check) -> str:
    counts = Counter(each.status for each in check.episodes)
    claimed = len(check.episodes) - counts["unclaimed"]
    parts = [f"Verdicts that hold: {counts['agrees']} of {claimed}."]
    others = {
        "Differ": counts["differs"],
        "Could not be checked": counts["unchecked"],
        "Episodes with no verdict": counts["unclaimed"],
        "Unfinished": check.unfinished,
        "Suspect": sum(bool(each.recomputed.suspect) for each in check.episodes),
    }
    parts += [f"{label}: {count}." for label, count in others.items() if count]
    if check.missing:
        parts.append(f"The bundle lacks {counted(check.missing, 'episode')} that it lists.")
    return " ".join(parts)
