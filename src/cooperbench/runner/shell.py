"""A sandbox on one of an episode's trees, for a person to look around in."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench.core.errors import InputError
from cooperbench.core.text import listed
from cooperbench.dataset.tasks import Feature, Task
from cooperbench.grading import patches, suites
from cooperbench.grading.submissions import Submission, read_submission
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.steps import EpisodeSteps
from cooperbench.records.verdicts import FeatureResult
from cooperbench.runner.trees import Checkout
from cooperbench.sandbox.protocol import SCRATCH, Attachable, Sandbox, script

_FAILURES_SHOWN = 3
_OUTPUT_LIMIT = 256 << 20
_TERMINAL = "xterm-256color"  # which images know, and which today's terminals all speak


def read_work(
    episode: EpisodeDir, result: EpisodeResult | None, seats: list[str], step: int | None, by: str
) -> dict[str, Submission]:
    """What each of `seats` had made at its end, or when the seat `by` had taken `step` steps."""
    # An episode that is running, or was killed, has no patches, or those of an earlier stop.
    is_saved = step is None and result and all(episode.patch_file(s).exists() for s in seats)
    journal = None if is_saved else EpisodeSteps.read(episode)
    if step is not None:
        if journal is None:
            raise InputError(
                f"{episode.path} has no step journal, so only its final patches can be opened. "
                "Leave out --step."
            )
        journal = journal.after(by, step)
    return {
        seat: Submission(journal.patch(seat)) if journal else read_submission(episode, result, seat)
        for seat in seats
    }


def _instructions(feature: Feature, graded: Sequence[FeatureResult]) -> Iterator[str]:
    """Lines that say how to run the suite, and each test that failed when it was graded."""
    yield f"Run feature {feature.id}'s tests as grading does:  run-tests"
    tests = next((each.tests for each in graded if each.feature_id == feature.id), {})
    failed = [name for name, outcome in tests.items() if outcome == "failed"]
    for name in failed[:_FAILURES_SHOWN]:
        yield f"Failed in grading:  {command_for(name)}"
    if failed[_FAILURES_SHOWN:]:
        yield f"{len(failed) - _FAILURES_SHOWN:,} more failed."


def command_for(test: str) -> str:
    """The command that runs one test, by the shape of the name that its runner gave it."""
    test = re.sub(r" #\d+$", "", test)  # the second test of one name
    place, _, name = test.partition("::")
    if place.endswith(".py"):
        words = ["python", "-m", "pytest", test]
    elif re.search(r"\.[cm]?[jt]sx?$", place):
        words = ["npx", "jest", place, *(["-t", f"^{_escaped(name)}$"] if name else [])]
    elif not name:
        words = ["python", "-m", "unittest", test]
    elif re.match(r"Test|Example|Fuzz", name) and not place.endswith(".rs"):
        pattern = "/".join(f"^{_escaped(part)}$" for part in name.split("/"))
        words = ["go", "test", place, "-run", pattern]
    else:
        words = ["cargo", "test", name]
    return shlex.join(words)


def _escaped(text: str) -> str:
    """For the regular expressions of Go and JavaScript, which refuse some of Python's escapes."""
    return re.sub(r"[][\\^$.*+?(){}|]", r"\\\g<0>", text)


@dataclass(frozen=True)
class ShellResult:
    """How a command or a shell ended. What went to a terminal is not kept."""

    exit_code: int
    stdout: bytes = b""
    stderr: bytes = b""


async def run_captured(sandbox: Sandbox, command: Sequence[str], stdin: bytes) -> ShellResult:
    """Run a command to its end, and keep its two outputs apart."""
    await sandbox.write({f"{SCRATCH}/stdin": stdin})
    redirected = f"{await _program(sandbox, command)} <{SCRATCH}/stdin 2>{SCRATCH}/stderr"
    result = await sandbox.run(redirected, output_limit=_OUTPUT_LIMIT)
    stderr = await sandbox.read(f"{SCRATCH}/stderr", _OUTPUT_LIMIT) or b""
    if result.truncated:
        stderr += f"cooperbench: the output was cut at {_OUTPUT_LIMIT >> 20} MB.\n".encode()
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


async def add_tests(
    checkout: Checkout,
    sandbox: Sandbox,
    task: Task,
    feature: Feature,
    graded: Sequence[FeatureResult],
) -> None:
    """Put a feature's hidden tests in place of any that a seat wrote, and add `run-tests`."""
    repository = checkout.repository
    changed = [change.path for change in await repository.changes(checkout.tree)]
    mode = "full" if suites.needs_rebuild(changed, task.runner) else "sealed"
    await sandbox.write(
        {
            "/usr/local/bin/run-tests": Path(__file__).with_name("run_tests.sh").read_bytes(),
            f"{SCRATCH}/mode": mode.encode(),
            f"{SCRATCH}/runner.sh": task.runner.encode(),
            f"{SCRATCH}/hooks.sh": script("runner_hooks.sh").encode(),
            f"{SCRATCH}/jest_report.cjs": b"",  # the hooks load it. A person needs no report
        }
    )
    tests = await patches.apply(repository, feature.tests_patch, None, as_reference=False)
    if tests.problem:
        raise InputError(f"Feature {feature.id}'s tests do not apply: {tests.problem}")
    added = await repository.changes(tests.tree)
    checkout.tree = await repository.edit(
        checkout.tree, [(c.new_mode, c.new, c.path) for c in added]
    )
    checkout.notes.append(f"Hidden tests added: {listed(change.path for change in added)}.")
    checkout.notes += _instructions(feature, graded)
