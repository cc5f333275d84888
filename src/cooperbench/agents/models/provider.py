"""Any provider's model, through LiteLLM."""

import asyncio
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cooperbench.agents.models import access, answers, thinking
from cooperbench.agents.models.answers import NO_REPLY, Action, Answer
from cooperbench.agents.models.apis import Api, Json
from cooperbench.agents.models.library import RawResponse, litellm, register_models
from cooperbench.agents.models.pricing import Pricing
from cooperbench.agents.models.protocol import (
    Bill,
    ChatMessage,
    Completion,
    NoReply,
    StaleThinking,
    Tool,
    Unreadable,
)
from cooperbench.core import redaction
from cooperbench.core.errors import InputError, describe, unknown
from cooperbench.core.text import encodable
from cooperbench.records.config import Price
from cooperbench.records.events import Finish, TokenIds

_CALL_SECONDS = 1800
_SHOWN = 600  # characters of an error
_KEY_VARIABLES = ("_API_KEY", "_AUTH_TOKEN")
_FINISHES: dict[Action | None, Finish] = {"tell_cut": "cut", "tell_malformed": "malformed"}
_SAID = ("content", "tool_calls", "reasoning_content")
_Read = Callable[[Any, Bill], Completion]  # from LiteLLM's response


class ProviderModel:
    """Making one checks, without any call, that the model is known and its key is set."""

    def __init__(
        self, name: str, options: Mapping[str, Any] | None = None, price: Price | None = None
    ) -> None:
        self.name = name = access.deployment(name)
        if registry := os.environ.get("LITELLM_MODEL_REGISTRY_PATH"):
            register_models(Path(registry))
        access.refuse_web_search(name, options or {})
        provider = access.login_provider(name) or self._provider()
        self._options = access.options_for(provider) | dict(options or {})
        self._pricing = Pricing.of(name, price, provider, self._options)
        if self._options.get("api_base"):
            self._use_own_server(provider)
        elif self._pricing.is_listed or self.priced:
            access.need_credentials(name, provider, self._options)
        else:
            raise self._unknown("If it is newer than LiteLLM's list, give its --price.")
        if "claude" in name:  # these models cache a prompt only when asked to
            marks = [{"location": "message", "index": -1}]
            self._options.setdefault("cache_control_injection_points", marks)
        self._stale_thinking: set[str] = set()

    @property
    def priced(self) -> bool:
        return self._pricing.known

    @property
    def endpoint(self) -> str:
        """The model and its server. Calls to the same endpoint share a queue."""
        host = urlsplit(self._options.get("api_base") or "").netloc.rpartition("@")[2]
        return f"{self.name} at {host}" if host else self.name

    async def complete(self, messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> Completion:
        request = {"messages": list(messages), "tools": list(tools) or None, **self._options}
        completion = await self._call("acompletion", request, "messages", self._read_chat)
        if _is_blank(completion) and not completion.usage.output_tokens:
            raise self._error(Answer(200, NO_REPLY), completion.bill)
        return completion

    async def relay(
        self, api: Api, request: Mapping[str, Any], headers: Mapping[str, str]
    ) -> Completion:
        """A program's call. LiteLLM translates it where the provider speaks another format."""
        options = {"drop_params": True, **request, **self._options}
        options["extra_headers"] = {**headers, **options.get("extra_headers", {})}
        if api.marks_its_own_cache:
            options.pop("cache_control_injection_points", None)

        def read(answer: Any, bill: Bill) -> Completion:
            response = self._cleaned(_as_json(answer))
            for choice in response.get("choices") or []:
                choice["message"] = _with_reasoning_details(choice["message"])
            ids = _token_ids(answer) if "choices" in response else None
            return Completion(api.reply(response), bill.usage, bill.cost, ids, response)

        completion = await self._call(api.function, options, api.history, read)
        if not completion.response:  # a program cannot be told of a tool call that never came
            reason = Answer(200, "finish reason: malformed_function_call")
            raise self._error(reason, completion.bill)
        if _is_blank(completion) and not completion.usage.input_tokens:
            raise self._error(Answer(200, NO_REPLY), completion.bill)
        return completion

    def _read_chat(self, response: Any, bill: Bill) -> Completion:
        said = response.choices[0].message.model_dump(exclude_none=True) if response.choices else {}
        message = _with_reasoning_details(self._cleaned({"role": "assistant", **said}))
        return Completion(message, bill.usage, bill.cost, _token_ids(response))

    async def _call(self, function: str, request: Json, history: str, read: _Read) -> Completion:
        """`history` names the request's conversation. Thinking that is refused is left out."""
        messages = request[history]
        while True:
            sent = thinking.drop_stale(messages, self._stale_thinking)
            try:
                return await self._send(function, {**request, history: sent}, read)
            except StaleThinking:
                if not (signatures := thinking.signatures_in(sent)):
                    raise
                self._stale_thinking |= signatures

    async def _send(self, function: str, options: Json, read: _Read) -> Completion:
        raw = RawResponse.of_next_call()
        request = {"timeout": _CALL_SECONDS, **redaction.map_strings(options, encodable)}
        request |= {"max_retries": 0, "stream": False}
        try:
            # LiteLLM's own limit is on each read, which a server can renew for ever.
            async with asyncio.timeout(float(request["timeout"])):
                response = await getattr(litellm(), function)(model=self.name, **request)
        except Exception as error:
            return self._after_error(error, raw.body(), request["timeout"])
        # From Rust, a Messages call gives its body as the response, and shows it to no listener.
        body = raw.body() or (response if isinstance(response, dict) else {})
        bill = self._pricing.bill(body, response)
        try:
            completion = read(response, bill)
        except Exception as error:  # it must not pass for a crash of the agent
            text = self._shown(f"The response cannot be read. {describe(error)}")
            raise _billed(Unreadable(text), bill) from None
        answer = Answer.of_body(body)
        if answer.is_ordinary:  # it may be in a format unknown here
            answer = Answer.of_body(_as_json(response))
        # A response that LiteLLM has read may still hold a refusal, an error or nothing.
        if answer.is_ordinary or answer.action in _FINISHES:
            return dataclasses.replace(completion, finish=_FINISHES.get(answer.action, "whole"))
        raise self._error(answer, bill)

    def _after_error(self, error: Exception, body: Json | None, seconds: float) -> Completion:
        """Raise what an error of LiteLLM's means, unless the model is to be told of it."""
        answer = answers.answer_in(error)
        if answer is None and body is not None:
            answer = Answer.of_body(body)
            if answer.is_ordinary:
                answer = Answer(200, f"{NO_REPLY} that can be read: {error}")
        if answer is None:
            said = answers.plain_text_of(error) or f"No answer in {seconds} seconds."
            raise answers.error_without_answer(error, self._shown(said)) from None
        bill = self._pricing.bill(body or {})
        if self.priced and not bill.usage.input_tokens:  # an error that counts nothing is free
            bill = Bill(bill.usage, bill.cost or 0.0)
        if finish := _FINISHES.get(answer.action):
            return Completion({"role": "assistant"}, bill.usage, bill.cost, finish=finish)
        raise self._error(answer, bill) from None

    def _error(self, answer: Answer, bill: Bill) -> Exception:
        status = "" if answer.status == 200 else f"HTTP {answer.status}: "
        return _billed(answers.error_for(answer, self._shown(status + answer.text)), bill)

    def _shown(self, text: str) -> str:
        """An error's text as it may be logged. The server may have echoed any header in it."""
        secrets = redaction.credentials_in(self._options, any_header=True)
        hidden = redaction.redact(text, secrets | redaction.credentials_in_environment())
        return f"{self.name}: {encodable(hidden[:_SHOWN])}"

    def _cleaned(self, reply: Json) -> Json:
        """A reply as it may be logged and sent back. Only a key that a server saw is hidden."""
        sent = {name: text for name, text in os.environ.items() if name.endswith(_KEY_VARIABLES)}
        keys = redaction.keys_in([self._options, sent])
        return redaction.map_strings(redaction.redact(reply, keys), encodable)

    def _provider(self) -> str:
        try:
            return str(litellm().get_llm_provider(self.name)[1])
        except litellm().BadRequestError:
            raise self._unknown("Name its provider, as in openai/NAME.") from None

    def _use_own_server(self, provider: str) -> None:
        if provider == "anthropic":
            # LiteLLM adds the version here, and not for others. One URL must serve a mixed team.
            self._options["api_base"] = self._options["api_base"].rstrip("/").removesuffix("/v1")
        # A server of the user's own may need no key, but the provider's client wants one.
        if not self._options.get("api_key") and access.missing_keys(self.name, self._options):
            self._options["api_key"] = "none"

    def _unknown(self, advice: str) -> InputError:
        return InputError(f"{unknown('model', self.name, litellm().model_cost, 0)} {advice}")


def _billed(error: NoReply, bill: Bill) -> NoReply:
    if bill.usage.input_tokens or bill.cost:
        error.bill = bill
    return error


def _is_blank(completion: Completion) -> bool:
    return completion.finish == "whole" and not any(map(completion.message.get, _SAID))


def _as_json(response: Any) -> Json:
    dumped: Json = (
        response if isinstance(response, dict) else response.model_dump(exclude_none=True)
    )
    return dumped


def _with_reasoning_details(message: ChatMessage) -> ChatMessage:
    """OpenRouter wants `reasoning_details` back in the message itself. LiteLLM nests them."""
    nested = dict(message.get("provider_specific_fields") or {})
    if not (details := nested.pop("reasoning_details", None)):
        return message
    return {**message, "provider_specific_fields": nested, "reasoning_details": details}


def _token_ids(response: Any) -> TokenIds | None:
    """What vLLM adds to its reply to a request that has `return_token_ids`."""
    prompt = getattr(response, "prompt_token_ids", None) or []
    choice = response.choices[0].model_dump() if prompt and response.choices else {}
    if (completion := (choice.get("provider_specific_fields") or {}).get("token_ids")) is None:
        return None
    logprobs = [each["logprob"] for each in (choice.get("logprobs") or {}).get("content") or []]
    return TokenIds(prompt=prompt, completion=completion, logprobs=logprobs or None)
