"""The messages that the built-in agent sends to its model, and their compaction."""

import contextlib
from dataclasses import dataclass, field

from cooperbench.agents.models import thinking
from cooperbench.agents.models.protocol import ChatMessage, ContextTooLong
from cooperbench.agents.prompting import render
from cooperbench.agents.protocol import Seat
from cooperbench.records.results import Compaction

_MESSAGE_SIZES = (None, 4000, 1000, 250)  # characters, for each attempt at a summary


@dataclass
class _Turn:
    heard_before: int  # how many of the team's messages came before it
    messages: list[ChatMessage] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # of those messages in the trajectory


class History:
    """The opening prompts, a recap of what was compacted, and whole turns since then."""

    def __init__(self, seat: Seat, system: str, task: str) -> None:
        self._seat = seat
        self._opening = [
            seat.record({"role": "system", "content": system}),
            seat.record({"role": "user", "content": task}),
        ]
        self._recap: list[ChatMessage] = []
        self._turns: list[_Turn] = []

    @property
    def messages(self) -> list[ChatMessage]:
        turns = (message for turn in self._turns for message in turn.messages)
        return [*self._opening, *self._recap, *turns]

    def begin_turn(self) -> None:
        self._turns.append(_Turn(len(self._seat.heard())))

    def add(self, message: ChatMessage, *, original: ChatMessage | None = None) -> None:
        """The trajectory gets the `original` of a message that had to be mended."""
        self._turns[-1].places.append(len(self._seat.transcript))
        self._seat.record(original or message)
        self._turns[-1].messages.append(message)

    async def compact(self, keep: int, *, last_resort: bool = False) -> bool:
        """Summarise all but the current turn and `keep` before it.

        False, with the history as it was, if nothing is older or the model gives no summary.
        As a `last_resort`, the turns themselves, much shortened, stand in for a summary.
        """
        older, recent = self._turns[: -keep - 1], self._turns[-keep - 1 :]
        if not older:
            return False
        record = [*self._recap, *(message for turn in older for message in turn.messages)]
        summary = await self._summarize(record)
        if last_resort and not summary:
            summary = "\n\n".join(_shortened(_text_of(each), _MESSAGE_SIZES[-1]) for each in record)
        if not summary:
            return False
        # What teammates said is the subject of the benchmark, so it is never paraphrased.
        heard = self._seat.heard()[: recent[0].heard_before]
        recap = render("recap", summary=summary, heard=heard)
        self._recap = [self._seat.record({"role": "user", "content": recap})]
        self._turns = recent
        at = len(self._seat.transcript)
        kept = [*range(len(self._opening)), at - 1, *(n for turn in recent for n in turn.places)]
        self._seat.compactions.append(Compaction(at=at, kept=kept))
        if self._seat.meter and thinking.binds_thinking(self._seat.meter.model.name):
            for turn in recent:
                turn.messages = [thinking.without_thinking(each) for each in turn.messages]
        return True

    async def _summarize(self, record: list[ChatMessage]) -> str:
        """The model's notes. If the record does not fit, its long messages are shortened."""
        for most in _MESSAGE_SIZES:
            prompt = render(
                "summarize",
                task=self._seat.assignment,
                record=[(each["role"], _shortened(_text_of(each), most)) for each in record],
            )
            with contextlib.suppress(ContextTooLong):
                question = {"role": "user", "content": prompt}
                notes = await self._seat.complete([question], (), "compaction")
                return str(notes.message.get("content") or "").strip()
        return ""


def _text_of(message: ChatMessage) -> str:
    calls = [call["function"]["arguments"] for call in message.get("tool_calls") or []]
    return "\n".join([message.get("content") or "", *calls])


def _shortened(text: str, most: int | None) -> str:
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"
