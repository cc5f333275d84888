"""Put a tree into a sandbox, and run a command or a shell on it."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from cooperbench.core.errors import Fault, InputError
from cooperbench.core.git import Repository
from cooperbench.runner.shell.trees import Checkout
from cooperbench.sandbox.capture import attributes
from cooperbench.sandbox.protocol import REPO, SCRATCH, Attachable, Sandbox

OUTPUT_LIMIT = 256 << 20
_TERMINAL = "xterm-256color"  # which images know, and which today's terminals all speak


@dataclass(frozen=True)
class ShellResult:
    """How a command or a shell ended. What went to a terminal is not kept."""

    exit_code: int
    stdout: bytes = b""
    stderr: bytes = b""


async def check_out(sandbox: Sandbox, repository: Repository, checkout: Checkout) -> None:
    """Leave HEAD at the base, so that `git diff` shows all the work."""
    pack = await repository.pack(
        [await repository.commit(checkout.tree), *checkout.branches.values()]
    )
    await sandbox.write(
        {
            f"{SCRATCH}/tree.pack": pack,
            f"{REPO}/.git/info/attributes": await attributes(repository),
        }
    )
    commands = [
        f"git unpack-objects -q <{SCRATCH}/tree.pack",
        f"git read-tree --reset -u {checkout.tree}",
        "git reset --quiet --intent-to-add",
        *(shlex.join(["git", "branch", *branch]) for branch in checkout.branches.items()),
    ]
    result = await sandbox.run(" && ".join(commands))
    if result.exit_code != 0:
        raise Fault(f"Cannot put the tree into its sandbox: {result.text.strip()[-500:]}")


async def run_captured(sandbox: Sandbox, command: Sequence[str], stdin: bytes) -> ShellResult:
    """Run a command to its end, and keep its two outputs apart."""
    await sandbox.write({f"{SCRATCH}/stdin": stdin})
    redirected = f"{await _program(sandbox, command)} <{SCRATCH}/stdin 2>{SCRATCH}/stderr"
    result = await sandbox.run(redirected, output_limit=OUTPUT_LIMIT)
    stderr = await sandbox.read(f"{SCRATCH}/stderr", OUTPUT_LIMIT) or b""
    if result.truncated:
        stderr += f"cooperbench: the output was cut at {OUTPUT_LIMIT >> 20} MB.\n".encode()
    assert result.exit_code is not None  # there is no time limit
    return ShellResult(result.exit_code, result.output, stderr)


async def run_on_terminal(sandbox: Sandbox, command: Sequence[str], prompt: str) -> ShellResult:
    """Run a command, or else an interactive bash, on this process's terminal."""
    if not isinstance(sandbox, Attachable):
        raise InputError("This backend has no terminal. Use --backend local or docker.")
    settings = f"PS1={shlex.quote(prompt)}' \\w \\$ '\n"
    await sandbox.write({f"{SCRATCH}/bashrc": settings.encode()})
    program = await _program(sandbox, command or ["bash", "--rcfile", f"{SCRATCH}/bashrc", "-i"])
    terminal = "dumb" if os.environ.get("TERM") == "dumb" else _TERMINAL
    return ShellResult(await sandbox.attach(f"TERM={terminal} exec {program}"))


async def _program(sandbox: Sandbox, command: Sequence[str]) -> str:
    """A command line that runs `command`. One word alone is bash code, as it is for ssh."""
    code = command[0] if len(command) == 1 else shlex.join(command)
    await sandbox.write({f"{SCRATCH}/command": os.fsencode(code)})
    return f'bash -c "$(<{SCRATCH}/command)"'
