"""The changes that collide, each with the steps that wrote it."""

from cooperbench.analysis.diagnosis.causes import describe_conflict
from cooperbench.analysis.diagnosis.conflicts import conflicts_of
from cooperbench.analysis.diagnosis.diffs import LineChange
from cooperbench.analysis.diagnosis.findings import Diagnosis
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.report.viewer.text import Json
from cooperbench.report.viewer.timeline import step_key

_MOST_COLLISIONS = 200
_MOST_LINES = 500  # of one side of a collision; the patch has the rest


def conflict_of(record: EpisodeRecord, diagnosis: Diagnosis | None) -> Json:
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
    lines = change.text.split("\n")
    if left_out := len(lines[_MOST_LINES:]):
        lines[_MOST_LINES:] = [f"[… {left_out:,} lines left out …]"]
    return {
        "seat": seat,
        "text": "\n".join(lines),
        "written_in": [step_key(seat, step) if step else None for step in steps[:_MOST_LINES]],
    }


def mark_authors(items: list[Json], collisions: list[Json], record: EpisodeRecord) -> None:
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
