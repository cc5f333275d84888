"""A model's label for a failed episode. It is paid for once, and must quote the record."""

import asyncio
import json
import re
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from cooperbench.agents.models.meter import Account, Meter
from cooperbench.agents.models.protocol import ChatMessage, ContextTooLong, Model, PromptRefused
from cooperbench.analysis.diagnosis.causes import describe_conflict
from cooperbench.analysis.diagnosis.detectors import has_channel
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.messages import LoggedMessage
from cooperbench.core.errors import first_problem
from cooperbench.core.files import digest, read_text
from cooperbench.records.base import Record
from cooperbench.records.diagnosis import Diagnosis, Finding, FoundGap, JudgeLabel, Quote
from cooperbench.records.events import EventLog

_MESSAGES, _PATCHES = 80_000, 60_000  # the characters of each that the model is shown
_CONFLICTS = 30  # that are listed
_SHORTEST_QUOTE = 12  # a shorter one could be found anywhere


class _Label(BaseModel):
    gap: FoundGap
    summary: str = Field(description="What went wrong, in one or two sentences.")
    quotes: list[str] = Field(description="Exact text from the messages or the patches.")
    seat: str | None = Field(None, description="The agent that went wrong, if it was one.")


class _Answer(Record):
    """The model's reply as it came, so that checking it again costs nothing."""

    model: str
    message: ChatMessage
    cost: float | None


_TOOL = {
    "type": "function",
    "function": {
        "name": "label",
        "description": "Give the reason for the team's failure.",
        "parameters": _Label.model_json_schema(),
    },
}


async def judge(
    record: EpisodeRecord, facts: Diagnosis, model: Model, account: Account
) -> JudgeLabel:
    """The model is given the cause and the conflicts in `facts`, and none of the findings."""
    prompt = await asyncio.to_thread(_prompt, record, facts)
    folder = record.episode.whole.path / "judge"
    file = folder / f"{digest(model.name, json.dumps([prompt, _TOOL]))}.json"
    if file.exists():
        answer = _Answer.read(file)
    else:
        folder.mkdir(exist_ok=True)  # a folder that cannot be written is found before paying
        meter = Meter.unlimited(model, EventLog(folder / "calls.jsonl"), account)
        try:
            reply = await meter.complete(prompt, [_TOOL], "judge")
        except (ContextTooLong, PromptRefused) as error:
            too_long = isinstance(error, ContextTooLong)
            reason = (
                "The record does not fit the model." if too_long else f"It was refused: {error}"
            )
            return JudgeLabel(model=model.name, rejected=reason, cost=0)
        answer = _Answer(model=model.name, message=reply.message, cost=reply.cost)
        await asyncio.to_thread(answer.write, file)
    checked = await asyncio.to_thread(_check, record, answer.message)
    if isinstance(checked, str):
        return JudgeLabel(model=model.name, rejected=checked, cost=answer.cost)
    return JudgeLabel(model=model.name, finding=checked, cost=answer.cost)


def _prompt(record: EpisodeRecord, facts: Diagnosis) -> list[ChatMessage]:
    parts = [f"# Facts\n{facts.why}"]
    if not has_channel(record):
        parts.append("The record shows no way for the agents to talk.")
    for conflict in facts.conflicts[:_CONFLICTS]:
        writers = (
            f"{side.seat} wrote it in step {side.step}" for side in conflict.sides if side.step
        )
        parts.append(f"- {'; '.join([describe_conflict(conflict), *writers])}.")
    parts.append("# Messages")
    for message in record.messages:
        text = _cut(message.text, _MESSAGES // len(record.messages))
        parts.append(f"## {message.sender} to {message.to}{_timing(message)}\n{text}")
    for seat, patch in record.patches.items():
        parts.append(f"# Patch of {seat}\n{_cut(patch.text, _PATCHES // len(record.patches))}")
    return [
        {"role": "system", "content": read_text(Path(__file__).with_suffix(".md"))},
        {"role": "user", "content": "\n\n".join(parts).encode(errors="replace").decode()},
    ]


def _timing(message: LoggedMessage) -> str:
    notes = [message.channel] if message.channel else []
    if message.earlier:
        notes.append(f"in the earlier stage {message.earlier[0]}")
    if message.sent_step:
        notes.append(f"sent in step {message.sent_step}")
    if message.read is False:
        notes.append("never read")
    elif message.read_step is not None:
        notes.append(f"read after step {message.read_step}")
    return f" ({', '.join(notes)})" if notes else ""


def _cut(text: str, size: int) -> str:
    return f"{text[:size]}\n[cut]" if text[size:] else text or "[empty]"


def _check(record: EpisodeRecord, reply: ChatMessage) -> Finding | str:
    """The finding, or the reason for rejecting it."""
    calls = reply.get("tool_calls")
    # A model without tools writes the same object as text.
    written = re.search(r"\{.*\}", reply.get("content") or "", re.DOTALL)
    try:
        label = _Label.model_validate_json(
            calls[0]["function"]["arguments"] if calls else written[0] if written else ""
        )
    except ValidationError as error:
        return f"The reply is not a label: {first_problem(error)}"
    if label.gap not in ("implementation", "none") and not label.quotes:
        return "It quotes nothing."
    quotes = []
    for words in label.quotes:
        if not (quote := _locate(record, words)):
            return f"This is not in the transcript, or too short to place: {words[:200]!r}"
        quotes.append(quote)
    seat = label.seat if label.seat in record.episode.seats else None
    for message in (record.messages[q.message] for q in quotes if q.message is not None):
        if message.to == seat and record.read_too_late(message):
            return f"It blames {seat} for a message that it read after its last edit."
    return Finding(gap=label.gap, kind="judge", summary=label.summary, quotes=quotes, seat=seat)


def _locate(record: EpisodeRecord, words: str) -> Quote | None:
    """Only white space may differ. The quote that is kept is the record's own text."""
    pattern = re.compile(r"\s+".join(map(re.escape, words.split())))
    long_enough = len(words.strip()) >= _SHORTEST_QUOTE
    for message in record.messages:
        whole = words.strip() and words.strip() == message.text.strip()
        if (long_enough or whole) and (found := pattern.search(message.text)):
            return Quote(
                seat=message.sender, message=message.number, text=found[0], step=message.sent_step
            )
    for seat, patch in record.patches.items():
        for path, section in patch.files.items():
            if long_enough and (found := pattern.search(section)):
                return Quote(seat=seat, path=path, text=found[0])
    return None
