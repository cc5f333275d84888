"""A seat's model as an HTTP service for agent programs. The key and the meter stay here."""

import asyncio
import functools
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from cooperbench.agents.helpers import Conversations
from cooperbench.agents.models.apis import BY_PATH, Api, Json
from cooperbench.agents.models.meter import Ask, Meter
from cooperbench.agents.models.protocol import (
    ChatMessage,
    Completion,
    ContextTooLong,
    Model,
    Rejected,
)
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.agents.protocol import Seat
from cooperbench.collab import mcp
from cooperbench.core.errors import CooperBenchError, Fault, describe
from cooperbench.core.files import digest
from cooperbench.core.redaction import keys_in, redact, strings_in
from cooperbench.core.tasks import cancel_all
from cooperbench.records.base import total_cost
from cooperbench.records.events import HelperCall, ModelRefused
from cooperbench.records.results import Usage

_OPENINGS = ("system", "instructions")  # the fields of a request that hold a system prompt
_T = TypeVar("_T")
_FORWARDED = ("anthropic-beta", "x-openai-internal-codex-responses-lite")
_REJECTIONS = 30  # in a row. Claude Code makes a dozen as it sheds what a provider lacks.
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    kind: str = "application/json"


@dataclass
class _News:
    """What the seat has been told in one conversation."""

    texts: list[tuple[int, str]] = field(default_factory=list)  # each after how many replies
    replies: int = 0


class _Place(NamedTuple):
    """Where a request stands among a program's conversations."""

    opening: str = ""  # a digest of the text that began its conversation
    mark: str = ""  # of the last reply that it holds. It has none if it begins a conversation


class Gateway:
    def __init__(self, seat: Seat) -> None:
        if not (seat.meter and isinstance(seat.meter.model, ProviderModel)):
            raise Fault("An agent program needs a provider's model.")
        self._seat = seat
        self._meter = seat.meter
        self._model = seat.meter.model
        self._stopped: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._provider_refusal: CooperBenchError | None = None  # of the latest call
        self._rejections = 0
        self._asked = False
        self._uses_tools = False
        self._news: defaultdict[str, _News] = defaultdict(_News)  # by conversation
        self._recorded: Counter[str] = Counter()
        self._originals = Originals()
        self._agents = None if seat.stage.models is None else OwnAgents(seat, self._meter)
        if self._agents and seat.journal:
            seat.journal.expect_conversations()

    @property
    def model_name(self) -> str:
        """Without its provider: programs choose their prompts and tools by it."""
        return self._model.name.rpartition("/")[2]

    async def during(self, program: Awaitable[_T]) -> _T:
        """Wait for a program, and end it the moment that a limit or a fault is met."""
        running = asyncio.ensure_future(program)
        try:
            either: list[asyncio.Future[Any]] = [running, self._stopped]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if self._stopped.done():
                raise self._stopped.result()
            return running.result()
        finally:
            await cancel_all(running)

    def conclude(self, name: str, exit_code: int | None, output: str) -> None:
        """Raise what ended a program, unless it finished. Only its own failure is scored."""
        if self._provider_refusal and (exit_code or not self._meter.steps):
            raise self._provider_refusal
        said = output.strip()[-1000:]
        if exit_code and not self._asked:
            raise Fault(f"{name} ended with status {exit_code} before any model call: {said}")
        if exit_code:
            raise CooperBenchError(f"{name} ended with status {exit_code}: {said}")

    async def handle(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> Response:
        """`headers` have lower-case names."""
        path = target.partition("?")[0].removeprefix("/v1")
        try:
            if path.partition("/mcp/")[2] in self._seat.mcp_servers or path == "/mcp":
                return await self._mcp(path.partition("/mcp/")[2], method, headers, body)
            if method != "POST" or path not in BY_PATH:
                return _error(404, f"The gateway takes POST for /v1{', /v1'.join(BY_PATH)}.")
            return await self._call(BY_PATH[path], headers, body)
        except (Rejected, ContextTooLong) as error:
            self._seat.log.add(ModelRefused(seat=self._seat.id, reason=str(error)))
            self._rejections += 1
            if self._rejections >= _REJECTIONS:
                self._stop(self._provider_refusal or CooperBenchError(str(error)))
            if isinstance(error, ContextTooLong):  # in the words that programs look for
                reason = (
                    f"prompt is too long: it is past this model's maximum context length. {error}"
                )
                return _error(400, reason, "context_length_exceeded")
            return _error(400, str(error))
        except Exception as error:
            self._stop(error if isinstance(error, CooperBenchError) else Fault(describe(error)))
            return _error(400, "The episode is over.")

    def _stop(self, error: Exception) -> None:
        if not self._stopped.done():
            self._stopped.set_result(error)

    async def _call(self, api: Api, headers: Mapping[str, str], body: bytes) -> Response:
        try:
            given = json.loads(body)
            # A program's own tools may have printed a variable.
            request = redact(api.admit(given), keys_in(self._seat.variables))
            list(api.prompts(request))
            api.tools(request)
            model = self._agents.model(given.get("model")) if self._agents else self._model
        except _MALFORMED as error:
            raise Rejected(f"The request is malformed. {describe(error)}") from None
        self._asked = True
        self._uses_tools |= api.offers_tools(request)
        # A call without the program's tools is one on the side, such as a summary.
        is_main = api.offers_tools(request) or not self._uses_tools
        key = f"{api.function} {'main' if is_main else 'side'} {len(request[api.history])}"
        repeated, request = request, self._originals.put_back(api, request)
        place = self._agents.place_of(api, request) if self._agents else _Place()
        if self._agents:  # several may be at the same step
            is_main = api.offers_tools(request)
            key = f"{digest(model.name, place.opening, place.mark)} {len(request[api.history])}"
        if journal := self._seat.journal:
            request = await journal.program_request(key, request, place.opening, main=is_main)
            if journal.has_past:
                self._originals.learn(api, repeated, request)
        self._seat.check_limits()
        if is_main:
            self._record(api, request, outputs_only=True)  # for a protocol that watches steps
            told = await self._seat.inbox(key if self._agents else "")
            news = self._news[place.opening]
            request[api.history] = self._with_news(api, request[api.history], news, told)
        self._record(api, request)
        forwarded = {name: headers[name] for name in _FORWARDED if name in headers}
        relay = functools.partial(model.relay, api, request, forwarded)
        call = functools.partial(self._meter.call, relay)
        if self._agents:
            sent = list(api.prompts(request))
            call = functools.partial(self._agents.call, relay, model, place, sent)
        try:
            done = await (journal.completion(key, "step", call) if journal else call())
        except (Rejected, ContextTooLong) as error:
            self._provider_refusal = error
            raise
        self._provider_refusal, self._rejections = None, 0
        self._seat.record(done.message)
        if journal and is_main:
            await journal.tools_begin()
        if given.get("stream"):
            return Response(200, "".join(api.events(done.response)).encode(), "text/event-stream")
        return Response(200, json.dumps(done.response).encode())

    def _with_news(self, api: Api, items: list[Json], news: _News, told: list[str]) -> list[Json]:
        """Put in what the seat has been told. The program does not know of it, so each text goes
        back in the same place on every call, which also keeps the provider's cache valid.
        """
        wrote = [False, *map(api.is_reply, items)]
        starts = [n for n in range(len(items)) if wrote[n + 1] and not wrote[n]]
        if len(starts) < news.replies:  # compacted: teammates' words are kept whole, at the front
            news.texts = [(0, text) for text in self._seat.heard() if text not in told]
        news.replies = len(starts)
        news.texts += [(len(starts), text) for text in told]
        result = list(items)
        for replies, text in reversed(news.texts):
            place = [*starts, len(items)][replies]
            # A system message in mid-conversation has to stay just before the reply.
            while place > 1 and items[place - 1].get("role") == "system":
                place -= 1
            result.insert(place, api.user(text))
        return result

    def _record(self, api: Api, request: Json, *, outputs_only: bool = False) -> None:
        """Add to the trajectory what this request has that no earlier one had."""
        self._seat.record_tools(api.tools(request))
        seen: Counter[str] = Counter()
        prompts = list(api.prompts(request))
        while outputs_only and prompts and prompts[-1]["role"] != "tool":
            prompts.pop()
        for message in prompts:
            key = json.dumps(message)
            seen[key] += 1
            if seen[key] > self._recorded[key]:
                self._seat.record(message)
        self._recorded |= seen

    async def _mcp(
        self, name: str, method: str, headers: Mapping[str, str], body: bytes
    ) -> Response:
        """The arm's server of that name or, without one, the team's."""
        seat, channels = self._seat, self._seat.channels
        if method != "POST":
            return _error(405, "This server opens no stream.")
        if name and channels and channels.servers:
            server = channels.servers.proxy(seat.id, name, self._stop)
        elif channels and seat.offers_mcp:
            server = mcp.team_server(functools.partial(channels.wait_for_message, seat.id))
        else:
            return _error(404, "This episode has no such MCP server.")
        return Response(*await mcp.answer(server, headers, body))


def _error(status: int, message: str, code: str | None = None) -> Response:
    """In a shape that the clients of all three formats can read."""
    error = {"type": "invalid_request_error", "message": message, "code": code}
    return Response(status, json.dumps({"type": "error", "error": error}).encode())


class OwnAgents:
    """The conversations of a program that starts agents of its own. Each is costed apart."""

    def __init__(self, seat: Seat, meter: Meter) -> None:
        self._seat, self._meter = seat, meter
        self._log = Conversations(seat.log)
        calls = [call for own in self._log.calls.values() for call in own if call.seat == seat.id]
        self._count = max((int(call.helper.rpartition("-")[2]) for call in calls), default=0)
        self._names: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by reply and opening
        for call in calls:
            self._names[_mark_of(call.reply)][call.key] = call.helper
        further = seat.stage.models or ()
        models = [meter.model, *map(seat.model_named, further)] if seat.model_named else []
        self._models = {
            name: model
            for model in reversed(models)
            for name in (model.name, model.name.rpartition("/")[2])
            if isinstance(model, ProviderModel)
        }

    def model(self, name: object) -> ProviderModel:
        if name not in self._models:
            raise Rejected(f"There is no model {name} here. Use {', '.join(self._models)}.")
        return self._models[str(name)]

    def place_of(self, api: Api, request: Json) -> _Place:
        items = request[api.history]
        first = next((n for n, item in enumerate(items) if api.is_reply(item)), len(items))
        before = api.prompts({**request, api.history: items[:first]})
        asked = [each["content"] for each in before if each["role"] == "user"]
        texts = map(str.strip, strings_in([item for item in items if api.is_reply(item)]))
        marks = [text for text in texts if text in self._names]
        return _Place(digest(*asked[-1:]), *marks[-1:])

    async def call(
        self, relay: Ask, model: Model, place: _Place, sent: list[ChatMessage]
    ) -> Completion:
        """Make a call on the seat's budget, and add it to the seat's meter."""
        opening = place.opening
        if names := self._names.get(place.mark):
            name = names.get(opening) or list(names.values())[-1]
        else:
            self._count += 1
            name = f"{self._seat.id}-{self._count}"
        whole = self._meter
        meter = replace(whole, model=model, helper=name, steps=0, usage=Usage(), cost=0.0)
        try:
            done = await meter.call(relay)
        finally:
            whole.steps, whole.usage = whole.steps + meter.steps, whole.usage + meter.usage
            whole.cost = total_cost([whole.cost, meter.cost])
        self._names[_mark_of(done.message)][opening] = name
        call = HelperCall(
            seat=self._seat.id, helper=name, key=opening, messages=sent, reply=done.message
        )
        self._log.add(call)
        return done


def _mark_of(reply: ChatMessage) -> str:
    """What a later request holds of a reply in any format: a tool call's id, or else its text."""
    calls = reply.get("tool_calls")
    return str(calls[-1]["id"] if calls else reply.get("content") or "").strip() or "(empty)"


class Originals:
    """Keeps a resumed program's conversation as its model first saw it.

    The program runs its tools again, and they may print other times, ids and dates. The model
    wrote its replies for the first outputs, so those are what it must go on seeing.
    """

    def __init__(self) -> None:
        self._by_repeat: dict[str, Any] = {}

    def learn(self, api: Api, repeated: Json, original: Json) -> None:
        """Note the parts in which a replayed request differs from the journal's."""
        for name in _OPENINGS:
            if name in repeated and name in original and repeated[name] != original[name]:
                self._by_repeat[_name_of(repeated[name])] = original[name]
        for item, first in zip(repeated[api.history], original[api.history], strict=True):
            if _unmarked(item) != _unmarked(first):
                self._by_repeat[_name_of(item)] = _unmarked(first)

    def put_back(self, api: Api, request: Json) -> Json:
        if not self._by_repeat:
            return request

        def original(part: Any) -> Any:
            return self._by_repeat.get(_name_of(part), part)

        openings = {name: original(request[name]) for name in _OPENINGS if name in request}
        return {**request, **openings, api.history: list(map(original, request[api.history]))}


def _name_of(part: Any) -> str:
    return digest(json.dumps(_unmarked(part), sort_keys=True))


def _unmarked(part: Any) -> Any:
    """Without the marks for the provider's cache, which move on with every call."""
    if isinstance(part, list):
        return [_unmarked(each) for each in part]
    if not isinstance(part, dict):
        return part
    fields = {name: _unmarked(value) for name, value in part.items() if name != "cache_control"}
    match fields:  # a lone text is made a block only to carry a mark
        case {"role": _, "content": [{"type": "text", "text": str(text), **rest}]} if not rest:
            return {**fields, "content": text}
    return fields
