"""One episode as its page shows it, tab by tab, and as the run's search reads it."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cooperbench.analysis.audit import audit
from cooperbench.analysis.diagnosis.causes import REMEDIES, describe_conflict
from cooperbench.analysis.diagnosis.conflicts import conflicts_of
from cooperbench.analysis.diagnosis.diffs import LineChange
from cooperbench.analysis.diagnosis.explain import diagnose
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.messages import LoggedMessage
from cooperbench.records.base import total_cost
from cooperbench.records.config import Source
from cooperbench.records.diagnosis import Audit, Diagnosis
from cooperbench.records.episodes import player, why_suspect
from cooperbench.records.events import Event, MessageSent, ModelCall, SeatEnded, Turn, helpers_in
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.steps import SeatStep
from cooperbench.records.verdicts import Evaluation, FeatureResult
from cooperbench.report.viewer.timeline import (
    LONGEST_REASON,
    Json,
    cut,
    markdown_tree,
    seats_of,
    shown_diff,
    step_key,
    timeline,
)

_MOST_COLLISIONS = 200
_MOST_LINES = 500  # of one side of a collision; the patch has the rest
Trust = Sequence[tuple[str, str]]  # what a fork reaches outside its sandboxes: how, and its name


@dataclass(frozen=True)
class Commands:
    """Writes the commands that a page offers. Each must work as it is copied."""

    folder: Path  # how they name the episode
    flags: Sequence[str] = ()  # for all of them
    fork_name: str = ""  # a step's own name is added to it
    trust: Trust | None = None  # None: the episode cannot be forked
    why_none: str | None = None  # why no command would work

    def within(self, stage: EpisodeDir) -> "Commands":
        if not stage.stage:
            return self
        folder = self.folder / stage.path.relative_to(stage.whole.path)
        return replace(self, folder=folder, fork_name=f"{self.fork_name}-{stage.stage}")

    def shell(self, *flags: str) -> list[Json]:
        return self._offer("shell", flags)

    def of_step(self, step: SeatStep) -> list[Json]:
        place = "--seat", step.seat, "--step", str(step.number)
        if self.trust is None:
            return self.shell(*place)
        name = f"{self.fork_name}-{step.seat}-{step.number}"
        flags = [*place, f"--name={name}", *(f"--trust={each}" for _, each in self.trust)]
        reaches = " and ".join(f"{what} {each}" for what, each in self.trust)
        caution = reaches and (
            f"The fork would {reaches}. A plug-in runs as you, and a server gets your key: "
            "run it only if you trust these."
        )
        return self.shell(*place) + self._offer("fork", flags, caution)

    def _offer(self, command: str, flags: Sequence[str], caution: str = "") -> list[Json]:
        line = shlex.join(["cooperbench", command, str(self.folder), *flags, *self.flags])
        return [] if self.why_none else [{"line": line, "caution": caution}]


def detail_of(episode: EpisodeDir, commands: Commands) -> Json:
    record = EpisodeRecord(episode)
    graded, parts = record.graded, _parts(record)
    diagnosis, marks = diagnose(record), audit(record)
    conflict = _conflict_of(graded, diagnosis)
    stages = [_stage(each, commands) for each in parts]
    _mark_authors(stages[parts.index(graded)]["timeline"], conflict["collisions"], graded)
    times = (item["time"] for stage in stages for item in stage["timeline"])
    merges = graded.submitted and all(_opens(graded, seat) for seat in graded.episode.seats)
    return {
        "problems": list(_damaged_files(record)),
        "origin": _origin(record.result.source) if record.result and record.result.source else None,
        "started": min(filter(None, times), default=None),
        "stages": stages,
        "graded": parts.index(graded),
        "commands": commands.within(graded.episode).shell("--merged") if merges else [],
        "why_no_commands": commands.why_none,
        "marks": [{**m.model_dump(), "said": str(m)} for m in marks.marks] if marks else [],
        "suites": suites_of(record.verdict),
        "delegated": bool(record.verdict and record.verdict.delegated),
        "diagnosis": diagnosis.model_dump() if diagnosis else None,
        "row": _labels(record, diagnosis, marks),
        **conflict,
    }


def _parts(record: EpisodeRecord) -> list[EpisodeRecord]:
    """The stages in order, and then a design's own log of what it asked and chose."""
    return [*record.stages, record] if record.episode.shape.staged else [record]


def _stage(record: EpisodeRecord, commands: Commands) -> Json:
    episode, items = record.episode, timeline(record)
    commands = commands.within(episode)
    journalled = {
        step_key(episode.full_name(seat), step.number): step
        for seat in episode.seats
        for step in (record.journal.steps(seat) if record.journal else [])
    }
    for item in items:
        if item.get("role") == "agent":
            item["markdown"] = markdown_tree(item["text"])
        if step := journalled.get(item["key"]):
            item |= _from_journal(step, commands)
    return {
        "name": episode.stage,
        "submitted": record.submitted,
        "cost": total_cost(
            e.cost for e in record.events if isinstance(e, ModelCall) and not e.kept
        ),
        "seats": [_seat(record, seat, commands) for seat in seats_of(episode)],
        "helpers": _helpers(record.events),
        "messages": [_message(record, each) for each in record.messages],
        "timeline": items,
    }


def texts_and_labels(episode: EpisodeDir) -> tuple[dict[str, list[str]], Json]:
    """The texts that the episode's page shows, by scope, and its diagnosis for the list."""
    record = EpisodeRecord(episode)
    texts: dict[str, list[str]] = defaultdict(list)
    texts["messages"] = [cut(each.text) for stage in record.stages for each in stage.messages]
    for item in (item for part in _parts(record) for item in timeline(part)):
        if item["type"] == "event":
            texts["output"].append(item["text"])
        elif item["type"] == "step" and item["role"] != "agent":
            texts["prompts"].append(item["text"])
        elif item["type"] == "step":
            texts["replies"] += [item["text"], item["reasoning"]]
            for call in item["calls"]:
                given = call["diff"]["text"] if call["diff"] else call["input"]
                texts["commands"] += [call["name"], given]
                texts["output"].append(call["output"] or "")
    for patch in (_patch(stage, seat) for stage in record.stages for seat in stage.episode.seats):
        texts["patches"] += [patch["unparsed"], *(file["text"] for file in patch["files"])]
    for suite in suites_of(record.verdict):
        texts["tests"] += [suite["reason"] or "", suite["output"], *suite["tests"]]
    return texts, _labels(record, diagnose(record), audit(record))


def _labels(record: EpisodeRecord, diagnosis: Diagnosis | None, marks: Audit | None) -> Json:
    """What a diagnosis and the audit add to an episode's row."""
    labels: Json = {}
    if diagnosis and diagnosis.cause:
        labels |= {"cause": diagnosis.cause.kind, "gap": diagnosis.gap}
        labels["gap_source"] = diagnosis.source
        if not (record.verdict and record.verdict.failure):  # the reference's verdicts give none
            labels["why"] = diagnosis.why[:LONGEST_REASON]
    if marks:
        why = why_suspect(record.verdict.suspect if record.verdict else (), marks)
        labels |= {"suspect": bool(why), "why_suspect": why and why[:LONGEST_REASON]}
    return labels


def progress_of(episode: EpisodeDir) -> Json:
    """The figures of an episode that has no result yet, from its events."""
    logs = {stage: stage.events() for stage in episode.stages()}
    events = [event for log in logs.values() for event in log]
    times = [event.t for event in events]
    return {
        "standing": "unfinished",
        "why": None,
        "steps": sum(_steps_so_far(log, seat) for at, log in logs.items() for seat in at.seats),
        "messages": sum(isinstance(event, MessageSent) for event in events),
        "seconds": max(times, default=0) - min(times, default=0),
    }


def _model_calls(events: Sequence[Event], seat: str) -> list[ModelCall]:
    return [event for event in events if isinstance(event, ModelCall) and event.seat == seat]


def _steps_so_far(events: Sequence[Event], seat: str) -> int:
    """A plug-in agent may log its turns and no model calls, or its calls and no turns."""
    turns = [each.message for each in events if isinstance(each, Turn) and each.seat == seat]
    replies = sum(message.get("role") == "assistant" for message in turns)
    return max(replies, sum(call.purpose == "step" for call in _model_calls(events, seat)))


def _ending_so_far(events: Sequence[Event], seat: str) -> str | None:
    """None while the seat may still act, as it may after a stop or a fault."""
    endings = [each.ending for each in events if isinstance(each, SeatEnded) and each.seat == seat]
    return endings[-1] if endings and endings[-1] not in ("interrupted", "fault") else None


def _helpers(events: Sequence[Event]) -> list[Json]:
    """A heading for each helper, and for each conversation of a program."""
    by_name = defaultdict(list)
    for each in helpers_in(events):
        by_name[each.name].append(each)
    return [
        {
            "id": name,
            "role": f"a conversation of {own[0].seat}" if own[0].seat else "a helper",
            "player": ", ".join(each.model for each in own),
            "steps": sum(each.calls for each in own),
            "cost": total_cost(each.cost for each in own),
        }
        for name, own in by_name.items()
    ]


def _opens(record: EpisodeRecord, seat: str) -> bool:
    """Whether `shell` can rebuild the seat's last tree."""
    applied = (record.verdict and record.verdict.apply_status) or {}
    return record.episode.patch_file(seat).exists() and applied.get(seat) != "failed"


def _seat(record: EpisodeRecord, seat: str, commands: Commands) -> Json:
    facts: Json
    if own := record.result.seats.get(seat) if record.result else None:
        facts = {
            "player": player(own.agent, own.model) if own.agent or own.model else None,
            "role": own.team_role,
            # Claude Code's own count is of tool results, which the timeline does not number.
            "steps": max((each.number or 0 for each in record.steps(seat)), default=0) or own.steps,
            "cost": own.cost,
            "ending": own.ending or own.status,
            "error": own.error,
            "left_out": own.left_out,
        }
    else:
        calls = _model_calls(record.events, seat)
        facts = {
            "player": calls[-1].model if calls else None,
            "steps": _steps_so_far(record.events, seat),
            "cost": total_cost(c.cost for c in calls if not c.kept) if record.events else None,
            "ending": _ending_so_far(record.events, seat),
        }
    dropped = record.verdict.dropped.get(seat, []) if record.verdict else []
    return {
        "id": seat,
        "name": record.episode.full_name(seat),
        "features": record.episode.features_of(seat),
        "dropped": [each.model_dump() for each in dropped],
        "commands": commands.shell("--seat", seat) if _opens(record, seat) else [],
        **facts,
        **_patch(record, seat),
    }


def _patch(record: EpisodeRecord, seat: str) -> Json:
    patch = record.patches[seat]
    return {
        "files": [{"path": path, **shown_diff(text, [])} for path, text in patch.files.items()],
        "unparsed": "" if patch.files else cut(patch.text),
    }


def _message(record: EpisodeRecord, message: LoggedMessage) -> Json:
    fate = None
    if message.refusal:
        fate = f"not delivered: {message.refusal}"
    elif message.read is False:
        may_read = record.result is None and not _ending_so_far(record.events, message.to)
        fate = "not read yet" if may_read else "never read"
    text = cut(message.text)
    stage, number = message.earlier or (record.episode.stage, message.number)
    return {
        "key": f"{stage}/message-{number + 1}" if stage else f"message-{number + 1}",
        "name": f"message {number + 1}" + (f" of {stage}" if message.earlier else ""),
        "sender": message.sender,
        "to": message.to,
        "channel": message.channel,
        "text": text,
        "markdown": markdown_tree(text),
        "fate": fate,
    }


def _from_journal(step: SeatStep, commands: Commands) -> Json:
    return {
        "diff": shown_diff(step.diff.decode(errors="replace"), step.paths) if step.paths else None,
        "tokens": step.usage.model_dump(),
        "cost": step.cost,
        "commands": commands.of_step(step),
    }


def _origin(source: Source) -> str:
    """Where a fork or a swapped team came from."""
    episodes = (f"{each.run} ({each.arm}, repeat {each.repeat})" for each in source.seats.values())
    changes = ", ".join(f"{name} {value}" for name, value in source.change.items())
    origin = f"A {source.kind} of {' and '.join(dict.fromkeys(episodes))}"
    return cut(f"{origin}, with {changes}" if changes else origin) + ". It is no benchmark score."


def _damaged_files(record: EpisodeRecord) -> Iterator[str]:
    episode = record.episode
    if episode.result_file.exists() and not record.result:
        yield f"{episode.result_file.name} is damaged, so the episode counts as an error."
    if episode.eval_file.exists() and not (record.verdict or episode.evaluation()):
        yield f"{episode.eval_file.name} is damaged, so the episode has no verdict."
    for stage in record.stages:
        yield from stage.problems


def _conflict_of(record: EpisodeRecord, diagnosis: Diagnosis | None) -> Json:
    merge = record.verdict.merge if record.verdict else None
    named = set(merge.conflicts if merge else [])
    # A team that passed after a remedy has collisions, and no diagnosis to say their kind.
    conflicts = diagnosis.conflicts if diagnosis else conflicts_of(record, {})
    shown = zip(record.collisions[:_MOST_COLLISIONS], conflicts, strict=False)
    return {
        "collisions": [
            {
                "key": f"collision-{number}",
                "title": describe_conflict(conflict),
                "sides": [_side(record, seat, change) for seat, change in collision.sides.items()],
            }
            for number, (collision, conflict) in enumerate(shown, 1)
        ],
        "collisions_left_out": len(record.collisions[_MOST_COLLISIONS:]),
        "conflicting_files": sorted(named - {each.path for each in record.collisions}),
    }


def _side(record: EpisodeRecord, seat: str, change: LineChange) -> Json:
    """`written_in` has a step's key, or None, for each line of `text`."""
    blame = record.blame(seat, change)
    steps = [*[blame.step] * len(change.removed), *blame.lines] if blame else []
    lines, name = change.text.split("\n"), record.episode.full_name(seat)
    if left_out := len(lines[_MOST_LINES:]):
        lines[_MOST_LINES:] = [f"[… {left_out:,} lines left out …]"]
    return {
        "seat": seat,
        "text": "\n".join(lines),
        "written_in": [step_key(name, step) if step else None for step in steps[:_MOST_LINES]],
    }


def _mark_authors(items: list[Json], collisions: list[Json], record: EpisodeRecord) -> None:
    """Give each step that wrote a conflicting line its collision, and what its seat had read."""
    steps = {item["key"]: item for item in items}
    for collision in collisions:
        for key in {key for side in collision["sides"] for key in side["written_in"]}:
            if (step := steps.get(key)) and "collision" not in step:
                step |= {"collision": collision["key"], **_messages_by_then(record, step)}


def _messages_by_then(record: EpisodeRecord, step: Json) -> Json:
    """The numbers of the messages to a step's seat, by what the log shows of their reading."""
    read, unread, unknown = [], [], []
    for message in record.messages:
        timed = message.time is not None and step["time"] is not None
        if message.to != step["seat"] or message.refusal:
            continue
        if message.read_before(step["number"]):
            read.append(message.number)
        elif timed and step["time"] < message.time:
            continue
        elif message.read is not False and message.read_step is None:
            unknown.append(message.number)
        elif timed:  # without times, it may not have been sent yet
            unread.append(message.number)
    return {"read": read, "unread": unread, "unknown": unknown}


def suites_of(verdict: Evaluation | None) -> list[Json]:
    if verdict is None:
        return []
    suites = []
    for feature, result in zip(verdict.features, verdict.own, strict=False):
        suites.append(_suite(f"own-{feature}", f"Feature {feature} on its own patch alone", result))
    for feature, result in zip(verdict.features, verdict.merged, strict=False):
        if _ran(verdict, feature, result):
            suite = _suite(f"merged-{feature}", f"Feature {feature} on {_tree(verdict)}", result)
        else:
            suite = _suite(f"merged-{feature}", f"Feature {feature} together", result)
            suite |= {"outcome": "not run", "counts": ""}
        suites.append(suite)
    return suites


def _suite(key: str, title: str, result: FeatureResult) -> Json:
    counts = "no test was counted"
    if result.tests_passed or result.tests_failed:
        counts = f"{result.tests_passed} passed, {result.tests_failed} failed"
    if result.undecided:
        counts += f", {len(result.undecided)} undecided"
    return {
        "key": key,
        "title": title,
        "outcome": "pass" if result.passed else "fail",
        "counts": counts,
        "reason": result.reason,
        "tests": result.tests,
        "flaky": result.flaky,
        "undecided": result.undecided,
        "output": cut(result.test_output or ""),
    }


def _ran(verdict: Evaluation, feature: int, result: FeatureResult) -> bool:
    """A suite that broke or timed out counts no test, just as one that was never started."""
    counted = result.tests_passed + result.tests_failed > 0
    if result.passed or counted or result.exit_code is not None:
        return True
    if failure := verdict.failure:
        named = (failure.criterion, failure.feature_id) == ("merged_tests", feature)
        return named or bool(result.test_output)
    # The reference tool names no failure. It tests whatever merged.
    unmerged = verdict.merge and verdict.merge.status in ("conflicts", "missing_input")
    return verdict.outcome == "fail" and not unmerged


def _tree(verdict: Evaluation) -> str:
    if verdict.merge is None:
        return "the tree that was submitted" if verdict.delegated else "the patch"
    if verdict.merge.strategy == "solo-agent1":
        return "agent1's patch alone"
    remedy = REMEDIES.get(verdict.merge.strategy or "")
    return f"the patches after {remedy}" if remedy else "the merged patches"
