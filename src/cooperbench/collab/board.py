"""The `team` setting's task board, and the requests that seats make of each other."""

import asyncio
import contextlib
import json
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from cooperbench.collab.command import Command, failed, printed, text_of
from cooperbench.collab.protocols import Channel, Team
from cooperbench.records.events import BoardChanged, Event, SeatStarted
from cooperbench.sandbox.protocol import Reply

_STATUSES = ("open", "in_progress", "blocked", "done")
_MOST_TASKS = 200  # each is in the digest that precedes every step
_IN_DIGEST = 200  # characters of a title or a note


@dataclass
class _Task:
    id: str
    title: str
    owner: str | None
    created_by: str
    status: str = "open"
    created_at: float = field(default_factory=time.time)
    last_note: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


class Board(Channel):
    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._log = team.log
        self._tasks: dict[str, _Task] = {}

    def commands(self) -> Mapping[str, Command]:
        return {
            "coop-task-create": self.create,
            "coop-task-claim": self.claim,
            "coop-task-update": self.update,
            "coop-task-list": self.show,
        }

    def state(self) -> list[dict[str, Any]]:
        return self.tasks

    @property
    def tasks(self) -> list[dict[str, Any]]:
        return [asdict(task) for task in self._tasks.values()]

    def restore(self, state: Sequence[dict[str, Any]]) -> None:
        self._tasks = {task["id"]: _Task(**task) for task in state}

    def add(self, title: str, owner: str | None, by: str | None = None, **metadata: Any) -> str:
        id = f"t{len(self._tasks) + 1}"
        self._tasks[id] = _Task(id, title, owner, by or "harness", metadata=metadata)
        details = {"task_id": id, "title": title, "owner": owner}
        self._log.add(BoardChanged(seat=by, action="create", details=details))
        return id

    def digest(self) -> str:
        lines = ["[Team task list]"]
        for task in self._tasks.values():
            note = f" (note: {task.last_note[:_IN_DIGEST]})" if task.last_note else ""
            state = f"{task.status}, {task.owner or 'unowned'}"
            lines.append(f"{task.id} [{state}] {task.title[:_IN_DIGEST]}{note}")
        return "\n".join(lines)

    async def create(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        owner, words = _option(args, "--assign")
        if not (title := text_of(words, stdin).strip()) or title.startswith("--"):
            return failed("Usage: coop-task-create [--assign AGENT] TITLE")
        if owner is not None and owner not in self.team.seats:
            return failed(f"There is no agent {owner!r}. The team: {', '.join(self.team.seats)}.")
        if len(self._tasks) >= _MOST_TASKS:
            return failed(f"The board holds {_MOST_TASKS} tasks at most.")
        return printed(self.add(title, owner, seat))

    async def claim(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        if len(args) != 1 or not (task := self._tasks.get(args[0])):
            return failed("There is no such task. Usage: coop-task-claim ID")
        if task.owner not in (None, seat):
            return failed(f"{task.id} is {task.owner}'s.", 2)
        task.owner, task.status = seat, "in_progress"
        self._log.add(BoardChanged(seat=seat, action="claim", details={"task_id": task.id}))
        return printed(f"Claimed {task.id}")

    async def update(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        note, words = _option(args, "--note", "-n")
        if len(words) != 2 or not (task := self._tasks.get(words[0])):
            return failed("There is no such task. Usage: coop-task-update ID STATUS [-n NOTE]")
        if words[1] not in _STATUSES:
            return failed(f"The status must be one of {', '.join(_STATUSES)}.", 4)
        if task.owner != seat:
            return failed(f"{task.id} is not yours.", 3)
        note = note and text_of([note], stdin).strip()
        task.status, task.last_note = words[1], note or task.last_note
        details = {"task_id": task.id, "status": task.status, "note": note}
        self._log.add(BoardChanged(seat=seat, action="update", details=details))
        return printed(f"{task.id} is {task.status}")

    async def show(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        if set(args) - {"--mine", "--open"}:
            return failed("Usage: coop-task-list [--mine] [--open]")
        tasks = [task for task in self.tasks if "--mine" not in args or task["owner"] == seat]
        tasks = [task for task in tasks if "--open" not in args or task["status"] == "open"]
        return printed(json.dumps(tasks, indent=2, ensure_ascii=False))


@dataclass
class _Request:
    to: str
    shown: dict[str, str]
    answer: str | None = None
    awaited: bool = False
    interrupted: bool = False  # its command was waiting when the episode stopped, and runs again
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Requests(Channel):
    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._log = team.log
        self._requests: dict[str, _Request] = {}

    def commands(self) -> Mapping[str, Command]:
        return {
            "coop-request": self.request,
            "coop-respond": self.respond,
            "coop-pending": self.pending,
        }

    def state(self) -> list[dict[str, Any]]:
        return [
            {"to": each.to, "shown": each.shown, "answer": each.answer, "awaited": each.awaited}
            for each in self._requests.values()
        ]

    def restore(self, state: Sequence[dict[str, Any]]) -> None:
        for fields in state:
            request = _Request(**fields, interrupted=fields["awaited"])
            self._requests[request.shown["id"]] = request
            if request.answer is not None or request.to not in self.team.present:
                request.settled.set()

    async def on_step(self, seat: str) -> None:
        """A command that has not been run again by now waits no more."""
        for request in self._interrupted(seat):
            request.interrupted = request.awaited = False

    def _interrupted(self, seat: str) -> list[_Request]:
        return [r for r in self._requests.values() if r.interrupted and r.shown["from"] == seat]

    async def on_leave(self, seat: str) -> None:
        for request in self._requests.values():
            if request.to != seat:
                continue
            request.settled.set()
            if request.answer is None and not request.awaited:
                said = f"[{seat} has left without answering {request.shown['id']}]"
                self.team.tell(request.shown["from"], said)

    async def request(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        wait, words = _option(args, "--wait")
        if len(words) < 2 or not re.fullmatch(r"\d+(\.\d+)?", "0" if wait is None else wait):
            return failed("Usage: coop-request AGENT KIND [BODY] [--wait SECONDS]")
        to, kind, body = words[0], words[1], text_of(words[2:], stdin)
        for request in self._interrupted(seat):
            if wait and (request.to, request.shown["body"]) == (to, body):
                request.interrupted = False
                return await self._await_answer(request, float(wait))
        if to not in self.team.others(seat):
            return failed(f"Not sent: {to} is not a teammate who is still at work.")
        id = f"r{len(self._requests) + 1}"
        request = _Request(to, {"id": id, "from": seat, "kind": kind, "body": body})
        self._requests[id] = request
        details = {"request_id": id, "to": to, "request_kind": kind, "body": body}
        self._log.add(BoardChanged(seat=seat, action="request", details=details))
        self.team.tell(to, f"[Request {id} from {seat}, {kind}]: {body}")
        if not wait:
            return printed(id)
        return await self._await_answer(request, float(wait))

    async def _await_answer(self, request: _Request, seconds: float) -> Reply:
        request.awaited = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(request.settled.wait(), seconds)
        request.awaited = False
        if request.answer is None:
            return failed(f"{request.to} has not answered {request.shown['id']}.", 5)
        return printed(request.answer)

    async def respond(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        if not args or not (request := self._requests.get(args[0])):
            return failed("There is no such request. Usage: coop-respond ID [BODY]", 6)
        if request.to != seat:
            return failed(f"{args[0]} is addressed to {request.to}.", 7)
        if request.shown["from"] not in self.team.present:
            return failed(f"Not sent: {request.shown['from']} is no longer at work.")
        request.answer = text_of(args[1:], stdin)
        details = {"request_id": args[0], "body": request.answer}
        self._log.add(BoardChanged(seat=seat, action="response", details=details))
        if not request.awaited:
            said = f"[Response to {args[0]} from {seat}]: {request.answer}"
            self.team.tell(request.shown["from"], said)
        request.settled.set()
        return printed(f"Answered {args[0]}")

    async def pending(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        mine = [r.shown for r in self._requests.values() if r.to == seat and r.answer is None]
        return printed(json.dumps(mine, indent=2, ensure_ascii=False))


def task_log(events: Sequence[Event]) -> list[dict[str, Any]]:
    """The entries of `task_log.json`."""
    return [
        {"kind": event.action, "ts": event.t, "by": event.seat or "harness", **event.details}
        for event in events
        if isinstance(event, BoardChanged)
    ]


def metrics(tasks: Sequence[dict[str, Any]], events: Sequence[Event]) -> dict[str, Any]:
    entries = task_log(events)
    claims = [entry for entry in entries if entry["kind"] == "claim"]
    began = next((event.t for event in events if isinstance(event, SeatStarted)), 0.0)
    return {
        "tasks_total": len(tasks),
        "tasks_done": sum(task["status"] == "done" for task in tasks),
        "unowned_at_end": sum(task["owner"] is None for task in tasks),
        "time_to_first_claim_seconds": claims[0]["ts"] - began if claims else None,
        "claims_per_agent": dict(Counter(entry["by"] for entry in claims)),
        "updates_per_agent": dict(Counter(e["by"] for e in entries if e["kind"] == "update")),
    }


def _option(args: Sequence[str], *names: str) -> tuple[str | None, list[str]]:
    """An option's value, and the other arguments."""
    for index, arg in enumerate(args):
        name, equals, value = arg.partition("=")
        if name in names and equals:
            return value, [*args[:index], *args[index + 1 :]]
        if arg in names:
            return "".join(args[index + 1 : index + 2]), [*args[:index], *args[index + 2 :]]
    return None, list(args)
