"""Check this machine. Each check gives a finding, or raises an error that says how to fix it."""

import contextlib
import functools
import os
import platform
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, cast

from pydantic import model_validator

from cooperbench.agents.builtin import BASH, command_of
from cooperbench.agents.models.meter import Account, Meter
from cooperbench.agents.models.protocol import Model
from cooperbench.collab.inboxes import open_inboxes
from cooperbench.core import git
from cooperbench.core.errors import CooperBenchError, InputError
from cooperbench.core.files import cache_dir, digest
from cooperbench.core.text import counted
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Task
from cooperbench.records.base import read_json, write_json
from cooperbench.records.events import EventLog
from cooperbench.records.spec.groups import (
    DatasetOptions,
    ProviderOptions,
    SandboxOptions,
    SelectionOptions,
)
from cooperbench.records.spec.options import option
from cooperbench.runner.runtime import model_of, price_of, runtime_of
from cooperbench.sandbox.backends import NAMES, open_backend
from cooperbench.sandbox.docker import DockerBackend
from cooperbench.sandbox.environments.environment import Recipe, read_built, stored
from cooperbench.sandbox.imagename import ImageName, WrongProcessor, processor_name
from cooperbench.sandbox.protocol import Backend, NoSuchImage


class DoctorSpec(ProviderOptions, SandboxOptions, SelectionOptions, DatasetOptions):
    """What to check."""

    model: str | None = option(None, "check that this model is known and has its key", "-m")
    call: bool = option(False, "also pay for one tiny call to the model, with a tool")
    redis: str | None = option(None, "check that this Redis answers", metavar="URL")
    backend: str | None = option(None, "check only this backend")

    @model_validator(mode="after")
    def _call_needs_a_model(self) -> Self:
        if self.call and not self.model:
            raise ValueError("--call needs a model: give one with -m")
        return self


_WORKING_BYTES = 5e9  # for what live sandboxes write, and a download before it is unpacked
_LEAST_CACHE_BYTES = 1e9  # for clones and evidence, where an engine keeps the rest
_GUESSED_BYTES = 2e9  # for an environment whose size no registry can tell
_UNPACKED_RATIO = 3  # of a layer's files to its compressed size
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
    working: dict[str, Backend] = {}
    selected: list[Task] = []  # like `working`, filled by one check for a later one
    backends = {f"backend {name}": functools.partial(_backend, name, working) for name in names}
    checks: dict[str, Callable[[], Awaitable[str]]] = {
        "git": _git,
        **backends,
        "dataset": functools.partial(_dataset, spec, selected),
        "disk": functools.partial(_disk, spec, selected, working),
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


async def _backend(name: str, working: dict[str, Backend]) -> str:
    working[name] = await open_backend(name, cache_dir())
    return "Sandboxes can start." if name == "local" else "The engine answers."


async def _dataset(spec: DoctorSpec, selected: list[Task]) -> str:
    dataset = Dataset(spec.dataset_dir)
    selected += dataset.tasks(spec.selection)
    revision = dataset.revision or "unknown"
    return f"{counted(len(selected), 'task')} in {dataset.path}, at revision {revision}."


async def _disk(spec: DoctorSpec, selected: list[Task], working: dict[str, Backend]) -> str:
    """Whether the selection's environments fit, on the backend that a run would choose."""
    (cache := cache_dir()).mkdir(parents=True, exist_ok=True)
    chosen = spec.backend or ("docker" if "docker" in working and spec.env != "host" else "local")
    need, reckoning = 0.0, ""
    if selected and chosen in working and chosen in NAMES:  # a cloud keeps its own images
        need, reckoning = await _still_to_store(selected, runtime_of(spec).recipe, chosen)
    place, free = str(cache), cast(int | None, shutil.disk_usage(cache).free)
    remedy = "set COOPERBENCH_CACHE"
    if isinstance(engine := working.get(chosen), DockerBackend):
        if (free or 0) < _LEAST_CACHE_BYTES:
            raise InputError(f"The disk of {cache} is full. Free some space, or {remedy}.")
        (place, free), remedy = engine.image_store(), "give the engine more room"
    need += _WORKING_BYTES
    finding = f"{chosen} needs about {need / 1e9:,.0f} GB in {place}"
    if free is None:
        return f"{finding}, whose free space cannot be seen from here. {reckoning}"
    finding = f"{finding}, and {free / 1e9:,.0f} GB are free. {reckoning}".strip()
    if free < need:
        raise InputError(
            f"{finding} Select fewer tasks with -s or -r, run `cooperbench env prune`, or {remedy}."
        )
    return finding


async def _still_to_store(tasks: list[Task], recipe: Recipe, backend: str) -> tuple[float, str]:
    """The bytes that the environments which are not built yet will take, and how that is known."""
    built = {
        (record.task, "published" if record.fallback else record.source)
        for record in map(read_built, stored(cache_dir()))
        if record and record.backend == backend
    }
    missing = [
        task for task in tasks if (task.label, recipe.source_for(task, backend)) not in built
    ]
    sizes: dict[str, int] = {}
    measured, problem = 0, ""
    for task in missing:
        if recipe.source_for(task, backend) == "published" and not problem:
            try:
                layers = await _layer_sizes(ImageName.parse(recipe.locate(task.image)))
            except (NoSuchImage, WrongProcessor):
                continue
            except CooperBenchError as error:
                problem = f" {error}"
                continue
            owner = task.label if backend == "local" else ""  # only an engine shares layers
            sizes |= {owner + name: size for name, size in layers.items()}
            measured += 1
    guessed = len(missing) - measured
    parts = {
        "built already": len(tasks) - len(missing),
        "sized by the registry": measured,
        f"guessed at {_GUESSED_BYTES / 1e9:.0f} GB": guessed,
    }
    said = ", ".join(f"{count} {how}" for how, count in parts.items() if count)
    need = sum(sizes.values()) * _UNPACKED_RATIO + guessed * _GUESSED_BYTES
    return need, f"Environments: {said}.{problem}"


async def _layer_sizes(name: ImageName) -> dict[str, int]:
    """The answer is kept, because Docker Hub counts each look at an image against its limit."""
    from cooperbench.sandbox import registry  # its HTTP client is slow to import

    kept = cache_dir() / "sizes" / f"{digest(str(name))}.json"
    with contextlib.suppress(InputError):
        return dict(read_json(kept))
    _, sizes = await registry.describe(name, processor_name(platform.machine()))
    write_json(kept, sizes)
    return sizes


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
        account = Account(patience=_PATIENCE_SECONDS)
        meter = Meter.unlimited(model, EventLog(Path(folder, "calls.jsonl")), account)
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
