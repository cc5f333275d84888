"""Run a program inside its seat's sandbox, with the gateway on a loopback port there."""

import http
from collections.abc import Mapping, Sequence
from pathlib import Path

from cooperbench.agents.gateway import Gateway
from cooperbench.agents.prompting import render_for
from cooperbench.agents.protocol import Seat
from cooperbench.core.errors import InputError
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


async def run(seat: Seat, gateway: Gateway, name: str, code: str, env: Mapping[str, str]) -> None:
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
    await seat.sandbox.write({PROMPT: f"{render_for(seat, 'program')}\n".encode()})
    # Kept in a file: a sandbox stops a command whose output has no end, and only the last is used.
    logged = (
        f"(\n{code}\n) >{HOME}/output 2>&1; status=$?; tail -c 2000 {HOME}/output; exit $status"
    )
    # The journal follows the program's steps at the gateway, and not this one long command.
    seat.journal.runs_own_tools = True
    variables = {**seat.journal.git_dates, **seat.variables, **env}
    result = await gateway.during(seat.journal.sandbox.run(logged, env=variables))
    gateway.conclude(name, result.exit_code, result.text)
