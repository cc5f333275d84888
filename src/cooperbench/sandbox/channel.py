"""A sandbox driven over one channel: the standard streams of the bash that is its process 1.

Every backend starts that bash in its own way, and gets all behaviour from here.
`scripts/supervisor.sh` is the other end.
"""

import asyncio
import contextlib
import itertools
import os
import re
import secrets
import shlex
import time
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cooperbench.core.errors import FatalFault, Fault, describe
from cooperbench.core.tasks import cancel_all
from cooperbench.records.config import Resources
from cooperbench.sandbox.processes import tar_of_programs
from cooperbench.sandbox.protocol import (
    OUTPUT_LIMIT,
    SCRATCH,
    Door,
    Reply,
    ResourceLimit,
    Result,
    script,
)

DOOR = f"{SCRATCH}/bin/door"
_DOOR_LIMIT = 128 << 20
_MOST_DOOR_CALLS = 32  # at once, from one sandbox
_ANSWER_SECONDS = 300
_WATCH_SECONDS = 1.0
_KILLED = 137  # bash's exit code for SIGKILL
_EXIT_CODE = re.compile("[0-9]{1,3}")
_T = TypeVar("_T")
DiskUsed = Callable[[], Awaitable[int]]  # the bytes that a sandbox has written


@dataclass
class _Job:
    exited: asyncio.Event = field(default_factory=asyncio.Event)
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    exit_code: int = _KILLED


class ChannelSandbox:
    attach: Callable[[str], Awaitable[int]]  # set by a backend whose sandboxes are Attachable

    def __init__(self, process: Process, resources: Resources, disk_used: DiskUsed) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._requests, self._answers, self._notices = process.stdin, process.stdout, process.stderr
        self._resources = resources
        self._disk_used = disk_used
        self._settled = False
        self._request_lock = asyncio.Lock()
        self._ids = itertools.count(1)
        self._jobs: dict[str, _Job] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._door_calls: set[asyncio.Task[Any]] = set()
        self._door: Door | None = None
        self._failure: Exception | None = None  # met in the background, raised by the next `run`
        self._stderr_tail = ""
        self._listening = self._spawn(self._listen())

    @classmethod
    @contextlib.asynccontextmanager
    async def over(
        cls, process: Process, resources: Resources, disk_used: DiskUsed
    ) -> AsyncIterator["ChannelSandbox"]:
        """Drive `process`, a bash that reads its standard input, and end it afterwards."""
        sandbox = cls(process, resources, disk_used)
        try:
            await sandbox._send(script("supervisor.sh"))
            sandbox._spawn(sandbox._enforce_limits())
            yield sandbox
        finally:
            sandbox._requests.close()
            await cancel_all(*sandbox._tasks)
            try:
                await asyncio.wait_for(process.communicate(), 5)
            except TimeoutError:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.wait()

    async def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        output_limit: int = OUTPUT_LIMIT,
    ) -> Result:
        if "\0" in command:
            return Result(2, b"bash: a command cannot hold a NUL character\n")
        if self._failure:
            raise self._failure
        name, marker = str(next(self._ids)), secrets.token_hex(16)
        job = self._jobs[name] = _Job()
        cap_kib = (output_limit + len(marker)) // 1024 + 1
        file_kib = 2 * self._resources.disk_mb * 1024 or "unlimited"
        variables = [f"{key}={value}" for key, value in (env or {}).items()]
        arguments = name, cap_kib, file_kib, marker, command, *variables
        try:
            status, _ = await self._call("start", *arguments)
            if status:
                raise FatalFault("A sandbox cannot write its files. Is the disk full?")
            try:
                finished = await self._wait(name, job, timeout)
            except asyncio.CancelledError:
                with contextlib.suppress(Fault):
                    await self._call("end", name)
                raise
            if not finished:
                await self._call("end", name)
            await self._check_limits()
            output = await self._collect(name, job, marker.encode(), cap_kib * 1024)
        finally:
            del self._jobs[name]
        if b"No space left on device" in output:
            await self._check_free_space()
        code = job.exit_code if finished else None
        return Result(code, output[:output_limit], len(output) > output_limit)

    async def read(self, path: str, limit: int) -> bytes | None:
        status, content = await self._call("read", path, limit, expect=limit)
        return None if status else content[:limit]

    async def write(self, files: Mapping[str, bytes]) -> None:
        archive = tar_of_programs(files)
        status, stderr = await self._send(f"_cb_write {len(archive)}", archive)
        if status:
            raise Fault(f"Cannot write to a sandbox: {stderr.decode(errors='replace').strip()}")

    async def open_door(self, door: Door, files: Mapping[str, bytes] | None = None) -> None:
        self._door = door
        await self.write({**(files or {}), DOOR: script("door.sh").encode()})
        await self._send(f"PATH={SCRATCH}/bin:$PATH")

    async def settle(self) -> None:
        self._settled = True
        await self._kill_all()
        if isinstance(self._failure, ResourceLimit):
            self._failure = None

    async def _kill_all(self) -> None:
        await self._send("kill -9 -1 2>/dev/null")
        for call in self._door_calls:
            call.cancel()

    async def _wait(self, name: str, job: _Job, timeout: float | None) -> bool:
        """Whether the job ended in time."""
        deadline = time.monotonic() + (timeout or float("inf"))
        while (left := deadline - time.monotonic()) > 0:
            if await _is_set_within(job.exited, min(left, _WATCH_SECONDS)):
                return True
            if self._failure:
                raise self._failure
            dead, _ = await self._call("alive", name)
            if dead:
                # The job's notice is on its way, or the command killed what would have sent it.
                await _is_set_within(job.exited, 2)
                return True
        return job.exited.is_set()

    async def _collect(self, name: str, job: _Job, marker: bytes, cap: int) -> bytes:
        """The job's output, once all that it wrote before its end has reached the file."""
        path, output = f"{SCRATCH}/{name}.out", b""
        for seconds in (0.01, 0.05, 0.2, 1, 4):
            closed = await _is_set_within(job.closed, seconds)
            output = await self.read(path, cap) or b""
            if closed or marker in output or len(output) >= cap:
                break
        if len(output) > 65536:
            await self._send(f": >{path}")
        return output.partition(marker)[0]

    async def _call(self, function: str, *args: object, expect: int = 0) -> tuple[int, bytes]:
        return await self._send(shlex.join([f"_cb_{function}", *map(str, args)]), expect=expect)

    async def _send(self, code: str, payload: bytes = b"", expect: int = 0) -> tuple[int, bytes]:
        """Have process 1 run `code`. A cancelled caller must not leave half an exchange behind."""
        return await asyncio.shield(self._spawn(self._exchange(code, payload, expect)))

    async def _exchange(self, code: str, payload: bytes, expect: int) -> tuple[int, bytes]:
        delimiter = secrets.token_hex(16)
        request = f"printf '<{delimiter}'; {{ {code}\n}}; printf '%03d{delimiter}>' $?\n"
        closing, answer, end = f"{delimiter}>".encode(), bytearray(), -1
        async with self._request_lock:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    self._requests.write(request.encode(errors="replace") + payload)
                    await self._requests.drain()
                    while end < 0 and len(answer) < expect + (1 << 20):
                        if not (chunk := await self._answers.read(1 << 20)):
                            break
                        answer += chunk
                        end = answer.find(closing, max(0, len(answer) - len(chunk) - len(closing)))
            except (ConnectionError, TimeoutError):
                pass
            if end < 0:
                self._requests.close()
                await asyncio.wait([self._listening], timeout=1)
                raise Fault(f"The sandbox stopped answering. {self._stderr_tail}".strip())
        start = answer.index(f"<{delimiter}".encode()) + len(delimiter) + 1
        return int(answer[end - 3 : end]), bytes(answer[start : end - 3])

    async def _listen(self) -> None:
        """Act on notices. Anything inside can write here, so none of it is trusted."""
        while not self._notices.at_eof():
            try:
                line = (await self._notices.readline()).decode(errors="replace").strip()
            except ValueError:
                continue
            match line.split():
                case ["exit", name, code] if name in self._jobs and _EXIT_CODE.fullmatch(code):
                    self._jobs[name].exit_code = int(code)
                    self._jobs[name].exited.set()
                case ["closed", name] if name in self._jobs:
                    self._jobs[name].closed.set()
                case ["knock", call] if re.fullmatch(r"call\w{1,20}", call):
                    busy = len(self._door_calls) >= _MOST_DOOR_CALLS
                    task = self._spawn(self._answer_door(call, busy))
                    self._door_calls.add(task)
                    task.add_done_callback(self._door_calls.discard)
                case [word, *_] if word not in ("exit", "closed"):
                    self._stderr_tail = f"{self._stderr_tail} {line}"[-600:].strip()

    async def _answer_door(self, call: str, busy: bool) -> None:
        folder = f"{SCRATCH}/{call}"
        request = await self.read(f"{folder}/request", 0 if busy else _DOOR_LIMIT + 1) or b""
        count, _, rest = request.partition(b"\0")
        if busy or not self._door or not re.fullmatch(rb"\d{1,6}", count):
            reply = Reply(1, stderr="The harness cannot take this call now.\n")
        elif len(request) > _DOOR_LIMIT:
            reply = Reply(1, stderr=f"That is more than the limit of {_DOOR_LIMIT >> 20} MB.\n")
        else:
            *args, stdin = rest.split(b"\0", int(count))
            try:
                reply = await self._door([arg.decode(errors="replace") for arg in args], stdin)
            except Exception as error:
                # The agent must not carry on, and be scored, with a broken channel.
                self._failure = error if isinstance(error, Fault) else Fault(describe(error))
                reply = Reply(os.EX_SOFTWARE, stderr="The harness failed.\n")
        stderr = reply.stderr.encode(errors="replace")
        await self.write({f"{folder}/stdout": reply.stdout, f"{folder}/stderr": stderr})
        await self._call("answer", call, reply.exit_code)

    async def _enforce_limits(self) -> None:
        """Hold the limits between commands too."""
        next_disk_check = time.monotonic() + 3  # most suites have ended by then
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self._check_usage()
            if (began := time.monotonic()) >= next_disk_check:
                await self._check_disk()
                next_disk_check = began + (time.monotonic() - began) * 200  # 0.5% of the time

    async def _check_limits(self) -> None:
        await self._check_usage()
        if self._failure:
            raise self._failure

    async def _check_usage(self) -> None:
        limits = self._resources
        memory = limits.memory_mb * 1024 or 1 << 50  # in KiB; 0 is no limit
        _, usage = await self._call("usage", memory, os.sysconf("SC_PAGE_SIZE") // 1024)
        threads, used = map(int, usage.split()[-2:])
        if limits.processes and threads > limits.processes:
            await self._stop_at_limit(f"{limits.processes} processes and threads")
        elif used > memory:
            await self._stop_at_limit(f"{limits.memory_mb} MB of memory")

    async def _check_disk(self) -> None:
        limit = self._resources.disk_mb
        if limit and await self._disk_used() > limit << 20 and not self._settled:
            await self._stop_at_limit(f"{limit} MB of disk")

    async def _stop_at_limit(self, limit: str) -> None:
        self._failure = self._failure or ResourceLimit(f"The sandbox used more than {limit}.")
        await self._kill_all()

    async def _check_free_space(self) -> None:
        """Stop the run if the machine's disk is full, which is no failure of the agent's."""
        await self._check_disk()
        await self._check_limits()
        _, table = await self._send("df -Pk / 2>/dev/null </dev/null")
        if (free := re.search(rb"(\d+) +\d+%", table)) and int(free[1]) < 32 * 1024:
            raise FatalFault("The disk that holds the sandboxes is full. Free some space.")

    def _spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._failure = self._failure or error


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
