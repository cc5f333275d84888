"""A seat's model calls, sent through the endpoint at which `verifiers` records its trace."""

import asyncio
from collections.abc import Sequence
from typing import Any

import verifiers.v1 as vf

from cooperbench.agents.models.meter import LimitReached
from cooperbench.agents.models.protocol import ChatMessage, Completion, NoReply, Tool
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.core.errors import InputError
from cooperbench.records.config import Price
from cooperbench.records.results import Ending
from cooperbench.training.run import POLICY


class TracedModel:
    """One seat's model. It has a server for as long as its rollout in `verifiers` is running."""

    name = POLICY

    def __init__(self, options: dict[str, Any]) -> None:
        self.connected = asyncio.Event()
        self.seat_ended = asyncio.Event()
        self._options = options
        self._connection: tuple[ProviderModel, vf.Trace] | None = None

    async def serve(self, trace: vf.Trace, endpoint: str, secret: str) -> None:
        """Answer through this endpoint until the seat has ended."""
        if self.connected.is_set():
            raise InputError("One seat cannot be played again alone. Use --env.retries instead.")
        options = self._options | {"api_base": endpoint, "api_key": secret}
        # The endpoint puts the real model's name in.
        model = ProviderModel(f"openai/{POLICY}", options, Price(input=0, output=0))
        self._connection = model, trace
        self.connected.set()
        try:
            await self.seat_ended.wait()
        finally:
            self._connection = None

    async def complete(self, messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> Completion:
        if not self._connection:
            raise LimitReached("time_limit", "Its rollout in verifiers has timed out.")
        model, trace = self._connection
        try:
            return await model.complete(messages, tools)
        except NoReply:
            if not (stop := trace.stop_condition):
                raise
            ending: Ending = "time_limit" if trace.is_timeout else "step_limit"
            raise LimitReached(ending, f"verifiers has stopped its rollout: {stop}.") from None


class SeatHarness(vf.Harness[vf.HarnessConfig]):
    """The built-in agent's loop runs in this process, and its commands in our own sandboxes."""

    EXECUTES_CODE = False  # in the runtime of `verifiers`, which stays empty
    NEEDS_CONTAINER = False

    async def launch(
        self,
        ctx: vf.ModelContext,
        trace: vf.Trace,
        runtime: vf.Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: vf.TaskData,
    ) -> vf.ProgramResult:
        if not isinstance(model := getattr(trace.state, "model", None), TracedModel):
            raise InputError("This harness works only in its own environment. Leave out --env.id.")
        await model.serve(trace, endpoint, secret)
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")
