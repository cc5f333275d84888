"""The built-in agent: one `bash` tool, a loop, and the compaction of its history."""

import contextlib
import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, Field

from cooperbench.agents.models import thinking
from cooperbench.agents.models.protocol import ChatMessage, Completion, ContextTooLong, Tool
from cooperbench.agents.prompting import check_template, render, render_for
from cooperbench.agents.protocol import Seat, checked_options
from cooperbench.collab.mcp import TOOL_COMMAND
from cooperbench.core.errors import CooperBenchError
from cooperbench.core.files import digest
from cooperbench.core.text import encodable, shortened
from cooperbench.records.results import Compaction
from cooperbench.sandbox.protocol import Result

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_SHOWN = 10_000  # characters of a command's output
_MESSAGE_SIZES = (None, 4000, 1000, 250)  # characters, for each attempt at a summary
_LONGEST_NAME = 64  # of a tool, as providers have it
_Offered = Mapping[str, tuple[Tool, str]]  # each MCP tool by its name, with the command for it
BASH = {
    "type": "function",
    "function": {
        "name": "bash",
        "description": "Run a bash command in the repository, and get its output and exit code.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string", "description": "The command."}},
            "required": ["command"],
        },
    },
}


class Options(BaseModel):
    system_template: Annotated[str | None, AfterValidator(check_template)] = None
    instance_template: Annotated[str | None, AfterValidator(check_template)] = None
    compaction_enabled: bool = True
    compaction_token_trigger: int = Field(default=28_000, gt=0)
    compaction_keep_recent_turns: int = Field(default=2, ge=0)
    max_format_errors: int = Field(default=5, gt=0)  # in a row
    reply_format: Literal["tools", "text"] = "tools"  # text: the whole reply is the command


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
            summary = "\n\n".join(shortened(_text_of(each), _MESSAGE_SIZES[-1]) for each in record)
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
                record=[(each["role"], shortened(_text_of(each), most)) for each in record],
            )
            with contextlib.suppress(ContextTooLong):
                question = {"role": "user", "content": prompt}
                notes = await self._seat.complete([question], (), "compaction")
                return str(notes.message.get("content") or "").strip()
        return ""


class Builtin:
    needs_model: ClassVar[bool] = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = checked_options(Options, options)

    async def run(self, seat: Seat) -> None:
        options = self._options
        offered = _mcp_tools(seat) if options.reply_format == "tools" else {}
        natively = ["mcp"] if offered else []
        history = History(
            seat,
            render_for(seat, "system", options.system_template, options.reply_format),
            render_for(
                seat, "task", options.instance_template, options.reply_format, natively=natively
            ),
        )
        trigger, size, format_errors = options.compaction_token_trigger, 0, 0
        while format_errors < options.max_format_errors:
            history.begin_turn()
            compaction_due = options.compaction_enabled and size >= trigger
            if compaction_due:
                await history.compact(options.compaction_keep_recent_turns)
            seat.check_limits()
            for text in await seat.inbox():
                history.add({"role": "user", "content": text})
            completion = await self._ask(seat, history, offered)
            size = completion.usage.input_tokens
            if compaction_due:  # what cannot be compacted must not set off a summary at every step
                trigger = max(options.compaction_token_trigger, size * 3 // 2)

            reply = completion.message
            history.add(_sendable(reply, offered), original=reply)
            commands = _commands(reply, options.reply_format, offered)
            if not commands:
                history.add({"role": "user", "content": _reminder(completion, "no_call")})
            format_errors += 1
            for command, answer in commands:
                # A command in a cut reply may be only the start of what was meant.
                if command is None or completion.finish == "cut":
                    history.add({**answer, "content": _reminder(completion, "bad_call")})
                    continue
                format_errors = 0
                result = await seat.run(command)
                history.add({**answer, "content": _observation(result)})
                if _submits(command, result) and not seat.is_replaying:  # else it had gone on
                    return
        cut = " The last was cut at its limit on tokens." if completion.finish == "cut" else ""
        raise CooperBenchError(
            f"The model made no valid tool call in {format_errors} replies.{cut}"
        )

    async def _ask(self, seat: Seat, history: History, offered: _Offered) -> Completion:
        """Call the model. If the history does not fit, compact it: at last, all of it."""
        keeps = [self._options.compaction_keep_recent_turns, 0]
        tools = (
            [BASH, *(tool for tool, _ in offered.values())]
            if self._options.reply_format == "tools"
            else []
        )
        while True:
            try:
                return await seat.complete(history.messages, tools)
            except ContextTooLong:
                compacted = False
                while self._options.compaction_enabled and keeps and not compacted:
                    keep = keeps.pop(0)
                    compacted = await history.compact(keep, last_resort=not keeps)
                if not compacted:
                    raise


def _mcp_tools(seat: Seat) -> _Offered:
    offered: dict[str, tuple[Tool, str]] = {}
    for server, tools in seat.mcp_servers.items():
        for tool in tools:
            name = re.sub(r"[^\w-]", "_", f"mcp__{server}__{tool['name']}", flags=re.ASCII)
            if len(name) > _LONGEST_NAME or name in offered:
                name = f"{name[: _LONGEST_NAME - 9]}_{digest(server, tool['name'])[:8]}"
            schema = {"description": tool.get("description", ""), "parameters": tool["inputSchema"]}
            command = shlex.join([TOOL_COMMAND, server, tool["name"], "-"])
            offered[name] = {"type": "function", "function": {"name": name, **schema}}, command
    return offered


def _commands(
    reply: ChatMessage, reply_format: str, offered: _Offered
) -> list[tuple[str | None, ChatMessage]]:
    """Each command of a reply, with the message that is to hold its output. None: a bad call."""
    if reply_format == "text":
        return [(encodable(reply.get("content") or ""), {"role": "user"})]
    return [
        (command_of(call, offered), {"role": "tool", "tool_call_id": call["id"]})
        for call in reply.get("tool_calls") or []
    ]


def command_of(call: Mapping[str, Any], offered: _Offered | None = None) -> str | None:
    """A call of an MCP tool is a command too, which goes through the door."""
    try:
        arguments = json.loads(call["function"]["arguments"] or "{}")
        if offered and (tool := offered.get(call["function"]["name"])):
            return f"{tool[1]} <<'END'\n{json.dumps({**arguments})}\nEND"
        command = arguments["command"]
    except (ValueError, KeyError, TypeError):
        return None
    if call["function"].get("name") != "bash" or not isinstance(command, str):
        return None
    return encodable(command)


def _sendable(reply: ChatMessage, offered: _Offered) -> ChatMessage:
    """Providers refuse a history that holds an empty reply, or arguments that are not JSON."""
    if not reply.get("tool_calls"):
        content = reply.get("content") or ""
        return {**reply, "content": content if content.strip() else "(empty)"}
    blank = {"function": {"name": "bash", "arguments": "{}"}}
    calls = [
        call | blank if command_of(call, offered) is None else call for call in reply["tool_calls"]
    ]
    return {**reply, "tool_calls": calls}


def _reminder(completion: Completion, problem: Literal["no_call", "bad_call"]) -> str:
    """Why nothing was run. How the reply ended, if it ended badly, is the real cause."""
    return render(
        "reminder", problem=problem if completion.finish == "whole" else completion.finish
    )


def _submits(command: str, result: Result) -> bool:
    """Whether the agent printed the word. Its shell may have printed a warning before it."""
    if command.startswith(f"{TOOL_COMMAND} ") and command.endswith("\nEND"):
        return False  # a tool may give back what a teammate wrote
    if result.exit_code != 0 or SUBMIT.encode() not in result.output:
        return False  # splitting millions of lines would hold up every episode
    lines = [line.strip() for line in result.text.strip().splitlines()]
    return SUBMIT in (lines if SUBMIT in command else lines[:1])


def _observation(result: Result) -> str:
    text, warnings = result.text, []
    if (extra := len(text) - _SHOWN) > 0:
        text = f"{text[: _SHOWN // 2]}\n[{extra} characters are left out]\n{text[-_SHOWN // 2 :]}"
        warnings.append("The output is too long to show whole. Ask for less of it.")
    if result.timed_out:
        warnings.append("The command ran out of time, and was killed with all that it started.")
    status = -1 if result.timed_out else result.exit_code
    shown = f"<returncode>{status}</returncode>\n<output>\n{text}</output>"
    return f"{shown}\n<warning>{' '.join(warnings)}</warning>" if warnings else shown


def _text_of(message: ChatMessage) -> str:
    calls = [call["function"]["arguments"] for call in message.get("tool_calls") or []]
    return "\n".join([message.get("content") or "", *calls])
