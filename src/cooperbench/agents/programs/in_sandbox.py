"""Agent programs that run inside their sandbox, with the gateway on a loopback port there."""

import http
import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import tomlkit
from pydantic import BaseModel, Field

from cooperbench.agents import programs
from cooperbench.agents.gateway import Gateway
from cooperbench.agents.prompting import render_for
from cooperbench.agents.protocol import Seat, checked_options
from cooperbench.collab.kit import HOOKS, INSTRUCTIONS, KIT
from cooperbench.core.errors import Fault, InputError
from cooperbench.sandbox.protocol import SCRATCH, Reply

_PORT = 47615
URL = f"http://127.0.0.1:{_PORT}"
MCP_URL = f"{URL}/mcp"
HOME = f"{SCRATCH}/agent"  # the program's own files, apart from the repository
PROMPT = f"{HOME}/prompt.md"
PROGRAMS = "/opt/cooperbench-agents"
DUMMY_KEY = "the-gateway-holds-the-key"

_LISTENER = f"{SCRATCH}/bin/port"
# Login shells reset PATH, and would lose the task's toolchain and the team's commands.
_KEEP_PATH = r"""
touch ~/.profile
for file in ~/.profile ~/.bash_profile ~/.bash_login; do
    [[ ! -f $file ]] || printf '\nexport PATH=%q\n' "$PATH" >>"$file"
done"""


async def open_port(seat: Seat) -> None:
    await seat.sandbox.write({_LISTENER: Path(__file__).with_name("port.sh").read_bytes()})
    opened = await seat.sandbox.run(f"{_KEEP_PATH}; {_LISTENER} listen {_PORT}", timeout=60)
    if opened.exit_code != 0:
        raise InputError(
            f"An agent program cannot reach its model in the image of {seat.task.label}, which has "
            "neither Perl nor BusyBox's nc. Add one, or use the builtin agent."
        )


async def first_that_starts(seat: Seat, name: str, programs: Sequence[str]) -> str:
    for program in programs:
        if (tried := await seat.sandbox.run(f"{program} --version", timeout=120)).exit_code == 0:
            return program
    raise InputError(f"{name} cannot start in the image of {seat.task.label}: {tried.text.strip()}")


def mcp_urls(seat: Seat) -> dict[str, str]:
    urls = {name: f"{MCP_URL}/{name}" for name in seat.mcp_servers}
    return {"team": MCP_URL, **urls} if seat.offers_mcp else urls


def mcp_config(seat: Seat) -> str:
    servers = {name: {"type": "http", "url": url} for name, url in mcp_urls(seat).items()}
    return json.dumps({"mcpServers": servers})


async def copy_kit(seat: Seat, folder: str, instructions: str, hooks: str) -> None:
    """Put the arm's kit in the folder of a program's own settings, under its names."""
    if seat.kit:
        names = {INSTRUCTIONS: instructions, HOOKS: hooks, "skills": "skills"}
        copies = (f"[[ ! -e {old} ]] || cp -R {old} {folder}/{new}" for old, new in names.items())
        done = await seat.sandbox.run("\n".join([f"set -e; mkdir -p {folder}; cd {KIT}", *copies]))
        if done.exit_code != 0:
            raise Fault(f"Cannot give {seat.id} its instructions, skills and hooks: {done.text}")


async def run(
    seat: Seat,
    gateway: Gateway,
    name: str,
    code: str,
    env: Mapping[str, str],
    natively: Collection[str] = ("mcp", "instructions"),
) -> None:
    """Run bash `code` until it ends or a limit is met. The task is in the file PROMPT."""

    async def serve(_: str, args: Sequence[str], body: bytes) -> Reply:
        method, target, *lines = [*args, "", ""]
        fields = (line.partition(":") for line in lines if line)
        headers = {key.lower(): value.strip() for key, _, value in fields}
        response = await gateway.handle(method, target, headers, body)
        head = (
            f"HTTP/1.1 {response.status} {http.HTTPStatus(response.status).phrase}\r\n"
            f"Content-Type: {response.kind}\r\nContent-Length: {len(response.body)}\r\n"
            "Connection: close\r\n\r\n"
        )
        return Reply(0, head.encode() + response.body)

    assert seat.channels and seat.journal
    seat.channels.serve(seat.id, "http", serve)
    prompt = render_for(seat, "program", natively=natively)
    await seat.sandbox.write({PROMPT: f"{prompt}\n".encode()})
    # Kept in a file: a sandbox stops a command whose output has no end, and only the last is used.
    logged = (
        f"(\n{code}\n) >{HOME}/output 2>&1; status=$?; tail -c 2000 {HOME}/output; exit $status"
    )
    # The journal follows the program's steps at the gateway, and not this one long command.
    seat.journal.runs_own_tools = True
    result = await gateway.during(seat.journal.run(logged, env={**seat.variables, **env}))
    gateway.conclude(name, result.exit_code, result.text)


class _Inside:
    needs_model: ClassVar[bool] = True
    takes = ("skill", "hooks")

    class Options(BaseModel):
        effort: str | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options: Any = checked_options(self.Options, options)


_CLAUDE = f"{PROGRAMS}/claude_code"
# No sub-agents and no web: either would change what is being measured.
_TOOLS = "Bash,Edit,Glob,Grep,NotebookEdit,Read,TaskStop,Write"
_PATIENCE_MS = str(2**31 - 1)  # the gateway does the waiting and the retrying
# It gives the model paths in these: of a background task's output, and of a long result.
_TASKS, _RESULTS = f"{HOME}/tmp", f"{HOME}/config/projects"


class ClaudeCode(_Inside):
    """Anthropic's Claude Code."""

    version: str | None = "2.1.358"

    async def install(self, cache: Path) -> Mapping[str, Path]:
        package = f"@anthropic-ai/claude-code-linux-{programs.PROCESSOR}"
        builds = [f"{package}{libc}@{self.version}" for libc in ("", "-musl")]
        return {_CLAUDE: await programs.from_npm(cache, "claude_code", builds)}

    async def prepare(self, seat: Seat) -> None:
        builds = [f"{_CLAUDE}/{number}/package/claude" for number in (0, 1)]
        program = await first_that_starts(seat, "Claude Code", builds)
        await seat.sandbox.run(f"mkdir -p {_TASKS} && ln -s {program} {HOME}/claude")
        await copy_kit(seat, f"{HOME}/config", "CLAUDE.md", "settings.json")
        await open_port(seat)

    async def run(self, seat: Seat) -> None:
        gateway = Gateway(seat)
        if seat.journal:
            seat.journal.follow(_TASKS, _RESULTS)
        tools = _TOOLS + ",Agent" * (seat.stage.models is not None)
        tools += ",Skill" * bool(seat.kit and seat.kit.skills)
        argv = [f"{HOME}/claude", "--print", "--dangerously-skip-permissions"]
        argv += [f"--model={gateway.model_name}", f"--tools={tools}", "--no-session-persistence"]
        argv += ["--strict-mcp-config", f"--mcp-config={mcp_config(seat)}"]
        if "Skill" in tools:  # one of its own skills is not among those that are switched off below
            argv.append('--settings={"skillOverrides": {"plugin-authoring": "off"}}')
        if self._options.effort:
            argv.append(f"--effort={self._options.effort}")
        env = {
            "ANTHROPIC_BASE_URL": URL,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CONFIG_DIR": f"{HOME}/config",
            "CLAUDE_CODE_TMPDIR": _TASKS,
            "IS_SANDBOX": "1",  # lets it skip its permission prompts as root
            "SHELL": "/bin/bash",
            "ENABLE_TOOL_SEARCH": "false",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
            "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",  # only the arm's are offered
            "API_TIMEOUT_MS": _PATIENCE_MS,
            "API_FORCE_IDLE_TIMEOUT": "0",
            # On a busy machine it would start without the team's tool.
            "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "120000",
            "MCP_TIMEOUT": "120000",
            "MCP_TOOL_TIMEOUT": _PATIENCE_MS,
        }
        if (further := seat.stage.models) is not None:  # its sub-agents name a model by its size
            for size in ("haiku", "sonnet", "opus"):
                names = (name for name in (gateway.model_name, *further) if size in name)
                env[f"ANTHROPIC_DEFAULT_{size.upper()}_MODEL"] = next(names, gateway.model_name)
        if seconds := seat.experiment.limits.command_seconds:
            for name in ("BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS"):
                env[name] = str(int(seconds * 1000))
        await run(seat, gateway, "Claude Code", f"{shlex.join(argv)} <{PROMPT}", env)


_PATIENCE = 7 * 24 * 3600  # seconds. The harness does the waiting for a provider.
_CODEX = f"{PROGRAMS}/codex"
_CODEX_PROGRAM = f"{_CODEX}/0/package/vendor/*/bin/codex"
_OFF = ("goals", "apps", "plugins", "image_generation", "enable_request_compression")


class Codex(_Inside):
    """OpenAI's Codex."""

    version: str | None = "0.177.3"

    async def install(self, cache: Path) -> Mapping[str, Path]:
        package = f"@openai/codex@{self.version}-linux-{programs.PROCESSOR}"
        return {_CODEX: await programs.from_npm(cache, "codex", [package])}

    async def prepare(self, seat: Seat) -> None:
        await first_that_starts(seat, "Codex", [_CODEX_PROGRAM])
        await copy_kit(seat, HOME, "AGENTS.md", "hooks.json")
        await open_port(seat)

    async def run(self, seat: Seat) -> None:
        gateway = Gateway(seat)
        starts_agents = seat.stage.models is not None
        access = {"base_url": f"{URL}/v1", "stream_idle_timeout_ms": _PATIENCE * 1000}
        config: dict[str, Any] = {
            "model": gateway.model_name,
            "model_provider": "gateway",
            "model_providers": {"gateway": {"name": "gateway", **access}},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            # No web, nor sub-agents unless its design asks: they change what is being measured.
            "web_search": "disabled",
            "agents": {"enabled": starts_agents},
            "features": {**dict.fromkeys(_OFF, False), "multi_agent": starts_agents},
        }
        if self._options.effort:
            config["model_reasoning_effort"] = self._options.effort
        for name, url in mcp_urls(seat).items():
            server = {"url": url, "tool_timeout_sec": _PATIENCE, "required": True}
            config.setdefault("mcp_servers", {})[name] = server | {"startup_timeout_sec": 120}
        await seat.sandbox.write({f"{HOME}/config.toml": tomlkit.dumps(config).encode()})
        flags = "--skip-git-repo-check --dangerously-bypass-approvals-and-sandbox --ephemeral"
        if "hooks" in seat.experiment.kit:  # they are the user's own, and nobody is there to ask
            flags += " --dangerously-bypass-hook-trust"
        code = f"{_CODEX_PROGRAM} exec {flags} - <{PROMPT}"
        await run(seat, gateway, "Codex", code, {"CODEX_HOME": HOME})


class Command(_Inside):
    """`command`: any program, described in --agent-config."""

    class Options(BaseModel):
        command: str = Field(min_length=1)
        setup: str = ""
        mounts: dict[Annotated[str, Field(pattern=r"^(/\w[\w.-]*){2,}$")], Path] = {}
        version: str | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self.version = self._options.version

    async def install(self, cache: Path) -> Mapping[str, Path]:
        mounts = {at: path.expanduser().resolve() for at, path in self._options.mounts.items()}
        for path in mounts.values():
            if not path.exists():
                raise InputError(f"The agent's mount {path} does not exist.")
        return mounts

    async def prepare(self, seat: Seat) -> None:
        await open_port(seat)
        if self._options.setup and (done := await seat.run(self._options.setup)).exit_code != 0:
            raise InputError(f"The agent's setup failed: {done.text.strip()[-1000:]}")

    async def run(self, seat: Seat) -> None:
        gateway = Gateway(seat)
        env = {
            "COOPERBENCH_PROMPT_FILE": PROMPT,
            "COOPERBENCH_MODEL": gateway.model_name,
            "COOPERBENCH_MODELS": ",".join([gateway.model_name, *(seat.stage.models or ())]),
            "COOPERBENCH_SEAT": seat.id,
            "COOPERBENCH_MCP_URL": MCP_URL if seat.offers_mcp else "",
            "COOPERBENCH_MCP_CONFIG": mcp_config(seat),
            "COOPERBENCH_KIT": KIT if seat.kit else "",
            "OPENAI_BASE_URL": f"{URL}/v1",
            "OPENAI_API_BASE": f"{URL}/v1",
            "OPENAI_API_KEY": DUMMY_KEY,
            "ANTHROPIC_BASE_URL": URL,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
        }
        await run(seat, gateway, "The agent's command", self._options.command, env, natively=())
