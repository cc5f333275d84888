"""Join the user's terminal to a program inside a sandbox."""

import asyncio
import contextlib
import fcntl
import os
import select
import shlex
import struct
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Sequence

from cooperbench.sandbox.protocol import Sandbox

_STDIN, _STDOUT = 0, 1
_TIOCGPTN, _TIOCSPTLCK = 0x80045430, 0x40045431  # Linux: a pseudo-terminal's number, and its lock
_POLL_SECONDS = 0.05


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


async def attach_by_pty(sandbox: Sandbox, root: str, command: str) -> int:
    """Run `command` on one of the sandbox's own pseudo-terminals, and return its exit code.

    `root` is the sandbox's root as the host sees it. The user's terminal never goes inside, where
    a program could keep it open or type into it.
    """
    master = os.open(f"{root}/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, master)
        fcntl.ioctl(master, _TIOCSPTLCK, struct.pack("i", 0))
        (number,) = struct.unpack("I", fcntl.ioctl(master, _TIOCGPTN, bytes(4)))
        # Held open, or the master would report an end before the program has begun.
        stack.callback(os.close, os.open(f"{root}/dev/pts/{number}", os.O_RDWR | os.O_NOCTTY))
        termios.tcsetattr(master, termios.TCSANOW, termios.tcgetattr(_STDIN))
        termios.tcsetwinsize(master, termios.tcgetwinsize(_STDOUT))
        stack.enter_context(_settings_restored())
        tty.setraw(_STDIN, termios.TCSANOW)

        # The first terminal that a new session opens becomes its controlling one.
        session = f"exec <>/dev/pts/{number} >&0 2>&0; {command}"
        ended = threading.Event()
        relay = asyncio.create_task(asyncio.to_thread(_relay, master, ended))
        try:
            result = await sandbox.run(f"setsid bash -c {shlex.quote(session)}; exit")
        finally:
            ended.set()
            await relay
    return 1 if result.exit_code is None else result.exit_code


async def attach_by_client(argv: Sequence[str]) -> int:
    """Run a client that relays the terminal itself, such as `docker exec -it`."""
    with _settings_restored():
        process = await asyncio.create_subprocess_exec(*argv)
        try:
            return await process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


@contextlib.contextmanager
def _settings_restored() -> Iterator[None]:
    settings = termios.tcgetattr(_STDIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have been closed
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, settings)


def _relay(master: int, ended: threading.Event) -> None:
    """Copy keys and the window's size in, and output out, until the program has ended.

    The size is polled, because only the main thread could be told of a change.
    """
    keys, size = b"", termios.tcgetwinsize(master)
    with contextlib.suppress(OSError, termios.error):  # the terminal was closed
        while True:
            last_round = ended.is_set()
            readers, writers = ([master], [master]) if keys else ([master, _STDIN], [])
            readable, writable, _ = select.select(readers, writers, [], _POLL_SECONDS)
            if (new_size := termios.tcgetwinsize(_STDOUT)) != size:
                termios.tcsetwinsize(master, size := new_size)
            if master in readable:
                _write_all(os.read(master, 1 << 16))
            if last_round:
                if master not in readable:
                    return
            elif _STDIN in readable:
                keys = os.read(_STDIN, 1 << 12)
            elif writable:
                keys = keys[os.write(master, keys) :]


def _write_all(output: bytes) -> None:
    while output:
        output = output[os.write(_STDOUT, output) :]
