"""Step into one of an episode's trees."""

import os
from collections.abc import Mapping, Sequence

from cooperbench.api.blocking import blocking
from cooperbench.core.errors import InputError
from cooperbench.operations.process import prepare_process
from cooperbench.operations.shell import shell as open_shell
from cooperbench.records.episodes import Episode
from cooperbench.records.spec.shell import ShellSpec
from cooperbench.report.console import say
from cooperbench.runner.shell.session import ShellResult
from cooperbench.sandbox.terminal import has_terminal


async def ashell(
    episode: Episode | str | os.PathLike[str],
    command: str | Sequence[str] = (),
    *,
    seat: str | None = None,
    step: int | None = None,
    merged: bool = False,
    union: bool = False,
    tests: int | None = None,
    stdin: bytes = b"",
    quiet: bool = False,
    **options: str | os.PathLike[str] | int | Mapping[str, str] | None,
) -> ShellResult:
    """Run bash code, or a program with its arguments, on a tree as `cooperbench shell` does.

    Without a command it opens a shell on the terminal. `options` are `backend`, `env`,
    `dataset_dir` and the command's other flags.
    """
    prepare_process()
    tree = {"seat": seat, "step": step, "merged": merged, "union": union, "tests": tests}
    path = episode.path if isinstance(episode, Episode) else episode
    spec = ShellSpec.of({"episode": path, "command": command, **tree, **options})
    if not spec.command and not has_terminal():
        raise InputError("There is no terminal here. Give a command to run.")
    tell = (lambda _: None) if quiet else say
    return await open_shell(spec, tell, on_terminal=not spec.command, stdin=stdin)


shell = blocking(ashell)
