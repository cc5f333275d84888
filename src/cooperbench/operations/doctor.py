"""Check this machine. Each check gives a finding, or raises an error that says how to fix it."""

import functools
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cooperbench import git
from cooperbench.agents.builtin import BASH, command_of
from cooperbench.collab.inboxes import open_inboxes
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.errors import CooperBenchError, InputError
from cooperbench.files import cache_dir
from cooperbench.models.meter import Account, Budget, Meter
from cooperbench.models.protocol import Model
from cooperbench.operations.resolve import model_of, price_of
from cooperbench.records.config import Limits
from cooperbench.records.events import EventLog
from cooperbench.sandbox.backends import NAMES, open_backend
from cooperbench.spec.doctor import DoctorSpec

_LEAST_FREE_GB = 5
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")
_QUESTION = {"role": "user", "content": "Run `echo ok` with the bash tool."}
_CALL_OPTIONS = {"max_tokens": 2048, "timeout": 120}  # with room for a model that thinks first
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Checkup:
    name: str
    state: Literal["ok", "fix", "off"]  # "off": a backend does not work, but another does
    finding: str


async def check_machine(spec: DoctorSpec) -> list[Checkup]:
    names = [spec.backend] if spec.backend else NAMES
    backends = {f"backend {name}": functools.partial(_backend, name) for name in names}
    checks: dict[str, Callable[[], Awaitable[str]]] = {
        "git": _git,
        **backends,
        "disk": _disk,
        "dataset": functools.partial(_dataset, spec.dataset_dir),
        "messages": functools.partial(_messages, spec.redis),
        "model": functools.partial(_model, spec),
    }
    done: dict[str, Checkup] = {}
    for name, check in checks.items():
        try:
            done[name] = Checkup(name, "ok", await check())
        except (CooperBenchError, OSError) as error:
            done[name] = Checkup(name, "fix", str(error))
    if any(done[name].state == "ok" for name in backends):
        for name in backends:
            if done[name].state == "fix":
                done[name] = Checkup(name, "off", done[name].finding)
    return list(done.values())


async def _git() -> str:
    return git.executable()


async def _backend(name: str) -> str:
    await open_backend(name, cache_dir())
    return "Sandboxes can start." if name == "local" else "The engine answers."


async def _disk() -> str:
    cache = cache_dir()
    cache.mkdir(parents=True, exist_ok=True)
    free_gb = shutil.disk_usage(cache).free / 1e9
    finding = f"{free_gb:.0f} GB free for {cache}."
    if free_gb < _LEAST_FREE_GB:
        raise InputError(f"{finding} Run `cooperbench env prune`, or set COOPERBENCH_CACHE.")
    return finding


async def _dataset(folder: Path) -> str:
    dataset = Dataset(folder)
    count = len(dataset.tasks(Selection()))
    return f"{count} tasks in {dataset.path}, at revision {dataset.revision or 'unknown'}."


async def _messages(url: str | None) -> str:
    async with open_inboxes(url):
        if url:
            return "Redis answers."
        return "The embedded bus needs nothing. --redis URL checks Redis."


async def _model(spec: DoctorSpec) -> str:
    if not spec.model:
        keys = ", ".join(filter(os.environ.get, _KEYS))
        found = f"Set: {keys}." if keys else "No common key is set. Put one in ./.env."
        return f"{found} -m MODEL checks what one model needs."
    model = model_of(spec, spec.model, price_of(spec), _CALL_OPTIONS)
    tried = await _call(model) if spec.call else "No call was made: --call makes a tiny one."
    if not model.priced:
        raise InputError(
            f"{spec.model} has no known price. Give --price, or use --cost-limit 0. {tried}"
        )
    return f"{spec.model} is known and priced. {tried}"


async def _call(model: Model) -> str:
    """Ask for a command, as the built-in agent does. The command is not run."""
    with tempfile.TemporaryDirectory() as folder:
        log, unlimited = EventLog(Path(folder, "calls.jsonl")), Budget(Limits(steps=0, cost=0))
        meter = Meter(model, None, log, unlimited, Account(patience=_PATIENCE_SECONDS))
        reply = await meter.complete([_QUESTION], [BASH], "doctor")
    if not any(map(command_of, reply.message.get("tool_calls") or [])):
        raise InputError(
            f"{model.name} answered, but made no valid tool call. On a server of your own, turn "
            f"on tool calling. It said: {(reply.message.get('content') or '')[:200]!r}"
        )
    if not reply.usage.input_tokens:
        raise InputError(
            f"{model.name} called the tool, but reported no token counts. A run needs "
            "--cost-limit 0, and the built-in agent will compact only when the context overflows."
        )
    tokens = meter.usage.input_tokens + meter.usage.output_tokens
    cost = "" if meter.cost is None else f" and ${meter.cost:.4f}"
    return f"It answered with a tool call, for {tokens} tokens{cost}."
