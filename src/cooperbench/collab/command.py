"""A command that agents type. Its program in the sandbox forwards the call to the host."""

import shlex
from collections.abc import Awaitable, Callable, Sequence

from cooperbench.sandbox.protocol import Reply

Command = Callable[[str, Sequence[str], bytes], Awaitable[Reply]]  # seat, arguments, input
TEXT = "<<'END'\nYour text.\nEND"  # for usage lines: the one quoting that is safe for any text


def program(name: str, text_after: int = -1) -> bytes:
    """It reads its input after a last argument of `-`, or if it has just `text_after` arguments.

    It must not read otherwise: an agent program may give its commands an input that never ends.
    """
    return (
        "#!/usr/bin/env bash\n"
        f"[[ ${{!#}} == - || $# == {text_after} ]] || exec </dev/null\n"
        f'exec door {shlex.quote(name)} "$@"\n'
    ).encode()


def text_of(words: Sequence[str], stdin: bytes) -> str:
    """A command's free text: its last arguments, or else its input."""
    return stdin.decode(errors="replace") if list(words) in ([], ["-"]) else " ".join(words)


def printed(*lines: str) -> Reply:
    return Reply(0, "".join(f"{line}\n" for line in lines).encode(errors="replace"))


def failed(reason: str, exit_code: int = 1) -> Reply:
    return Reply(exit_code, stderr=f"{reason}\n")
