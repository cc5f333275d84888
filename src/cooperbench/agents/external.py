"""Agents written for the reference tool. They make their own sandboxes, outside our isolation."""

import asyncio
import concurrent.futures
import contextlib
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic_core import to_jsonable_python

from cooperbench.agents.configfile import settings_in
from cooperbench.agents.models.meter import LimitReached
from cooperbench.agents.protocol import Seat, SelfReport
from cooperbench.agents.registry import AgentResult
from cooperbench.collab.inboxes import RedisInboxes
from cooperbench.core.errors import CooperBenchError, describe
from cooperbench.records.events import MessageSent
from cooperbench.records.results import Ending, Usage
from cooperbench.team_harness import TeamHarnessConfig

_LIMITS: dict[str, Ending] = {"LimitsExceeded": "step_limit", "CostLimitExceeded": "cost_limit"}


class External:
    needs_model: ClassVar[bool] = False  # it calls its model itself, with the user's own keys
    runner: ClassVar[type]

    def __init__(self, options: Mapping[str, Any]) -> None:
        """`options` names the agent's own --agent-config file, or has its values as `config`."""
        self._file = options.get("agent_config")
        self._config = settings_in(Path(self._file) if self._file else options.get("config", {}))

    async def run(self, seat: Seat) -> None:
        arguments = self._arguments(seat)
        done: concurrent.futures.Future[AgentResult] = concurrent.futures.Future()

        def work() -> None:
            if done.set_running_or_notify_cancel():
                try:
                    with self._config_file() as file:
                        result = self.runner().run(**arguments, agent_config=file)
                    done.set_result(result)
                except BaseException as error:
                    done.set_exception(CooperBenchError(describe(error)))

        # A daemon: nothing can stop such an agent, and it must not keep the run from ending.
        threading.Thread(target=work, daemon=True).start()
        result = await asyncio.wrap_future(done)
        usage = Usage(**{name: getattr(result, name) or 0 for name in Usage.model_fields})
        patch = (result.patch or "").encode(errors="surrogateescape")
        seat.report = SelfReport(patch, usage, result.cost, result.steps)
        for message in result.messages:
            seat.record(message)
        for number, sent in enumerate(result.sent_messages, 1):
            text = str(sent.get("message") or sent.get("content") or "")
            seat.log.add(MessageSent(seat=seat.id, id=-number, to=str(sent.get("to")), text=text))
        if result.status in _LIMITS:
            raise LimitReached(_LIMITS[result.status], f"The agent reports {result.status}.")
        if result.status != "Submitted":
            raise CooperBenchError(result.error or f"The agent reports {result.status}.")

    @contextlib.contextmanager
    def _config_file(self) -> Iterator[str | None]:
        """Values that came without a file get one while the agent works, since it may open it."""
        if self._file or not self._config:
            yield self._file
            return
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump(to_jsonable_python(self._config), file)
            file.flush()
            yield file.name

    def _arguments(self, seat: Seat) -> dict[str, Any]:
        assert seat.episode
        episode, bus = seat.episode, seat.episode.inboxes
        url = f"{bus.url}#run:{episode.run_id}" if isinstance(bus, RedisInboxes) else None
        config = {"backend": episode.backend, "run_id": episode.run_id}
        arguments: dict[str, Any] = {
            "task": seat.assignment,
            "image": seat.task.image,
            "agent_id": seat.id,
            "model_name": seat.player.model if seat.player else None,
            "agents": episode.folder.seats if seat.teammates else None,
            "comm_url": url if seat.messages else None,
            "git_server_url": None,
            "git_enabled": False,
            "messaging_enabled": seat.messages is not None,
            "config": config | self._config,
            "log_dir": str(episode.folder.path),
        }
        if seat.role:
            arguments |= {
                "team_role": seat.role,
                "team_id": episode.run_id,
                "task_list_url": url,
                "team_features": TeamHarnessConfig(**seat.experiment.team_features.model_dump()),
            }
        return arguments
