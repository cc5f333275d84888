"""Python agents run beside their sandbox, on the host, and act in it through the harness.

Inside, they would need a Python that an image may lack, and would show the agent their
dependencies: those include later releases of Jinja and Click, which are tasks.
"""

import asyncio
import base64
import functools
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from cooperbench.agents import programs
from cooperbench.agents.gateway import Gateway
from cooperbench.agents.prompting import render_for
from cooperbench.agents.protocol import Seat, checked_options
from cooperbench.collab.kit import KIT
from cooperbench.core.errors import Fault
from cooperbench.sandbox import processes
from cooperbench.sandbox.protocol import SCRATCH

_NO_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]
_FILE_LIMIT = 16 << 20


class _Beside:
    needs_model: ClassVar[bool] = True
    name: ClassVar[str]  # of its file in `drivers/` too
    pythons: ClassVar[tuple[str, ...]]
    requirements: ClassVar[list[str]]

    class Options(BaseModel):
        pass

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = checked_options(self.Options, options)

    async def install(self, cache: Path) -> Mapping[str, Path]:
        self._folder = await programs.from_pypi(cache, self.name, self.pythons, self.requirements)
        return {}

    async def prepare(self, seat: Seat) -> None:
        """It needs nothing in the sandbox."""

    async def run(self, seat: Seat) -> None:
        gateway = Gateway(seat)
        if seat.journal:
            seat.journal.follow(f"{SCRATCH}/terminal")  # a driver's shell keeps its state there
        offline = await asyncio.to_thread(_can_cut_the_network)
        driver = Path(__file__).with_name("drivers") / f"{self.name}_driver.py"
        argv = [*(_NO_NETWORK if offline else []), f"{self._folder}/bin/python", str(driver)]
        job = {
            "task": render_for(seat, "program"),
            "model": gateway.model_name,
            "options": self._options.model_dump(exclude_none=True),
            "own_network": offline,
            "skills": seat.kit.skills if seat.kit else {},
            "skills_folder": f"{KIT}/skills",
        }
        with tempfile.TemporaryDirectory(prefix="cooperbench-") as home:
            env = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home, "PYTHONUTF8": "1"}
            process = await processes.start(argv, env)
            assert process.stderr
            complaints = asyncio.create_task(process.stderr.read())
            try:
                await gateway.during(_serve(seat, gateway, process, job))
            finally:
                if process.returncode is None:
                    process.kill()
                await process.wait()
                said = (await complaints).decode(errors="replace")
        gateway.conclude(self.name, process.returncode, said)


class MiniSweAgent(_Beside):
    name = "mini_swe_agent"
    version = "2.4.6"
    pythons = ("3.12", "3.13", "3.11")
    requirements: ClassVar[list[str]] = [f"mini-swe-agent=={version}", "litellm==1.105.7"]

    class Options(_Beside.Options):
        system_template: str | None = None
        instance_template: str | None = None


class OpenHands(_Beside):
    name = "openhands_sdk"
    takes = ("skill",)  # it would run hooks here on the host, and not in the sandbox
    version = "1.58.2"
    pythons = ("3.12", "3.13")
    requirements: ClassVar[list[str]] = [
        *(f"openhands-sdk=={version}", f"openhands-tools=={version}", "litellm==1.105.7")
    ]


@functools.cache
def _can_cut_the_network() -> bool:
    try:
        return subprocess.run([*_NO_NETWORK, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


async def _serve(
    seat: Seat, gateway: Gateway, process: asyncio.subprocess.Process, job: object
) -> None:
    """Answer the driver until it ends. `drivers/harness.py` is the other end."""
    assert process.stdin and process.stdout
    answer = job
    while True:
        process.stdin.write(json.dumps(answer).encode() + b"\n")
        if not (size := await process.stdout.readline()):
            await process.wait()
            return
        answer = await _answer(
            seat, gateway, json.loads(await process.stdout.readexactly(int(size)))
        )


async def _answer(seat: Seat, gateway: Gateway, request: Any) -> object:
    match request:
        case ["http", path, body]:
            response = await gateway.handle("POST", path, {}, body.encode())
            return response.status, response.kind, response.body.decode()
        case ["run", command, before]:
            result = await seat.run(command, before=before)
            return result.exit_code, result.text
        case ["look", command]:
            return (await seat.sandbox.run(command, timeout=60)).text
        case ["read", path]:
            content = await seat.sandbox.read(path, _FILE_LIMIT)
            return None if content is None else base64.b64encode(content).decode()
        case ["write", path, content]:
            # Written in place, so that the file keeps its mode.
            draft = f"{SCRATCH}/draft"
            await seat.sandbox.write({draft: base64.b64decode(content)})
            code = f'mkdir -p "${{FILE%/*}}/" && cat {draft} >"$FILE"'
            return (await seat.sandbox.run(code, env={"FILE": path}, timeout=60)).text
    raise Fault(f"The agent's driver made an unknown request: {request[0]}")
