"""`shell`: open a sandbox on one of an episode's trees. Nothing in the run is written."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self, Unpack

from pydantic import model_validator

from cooperbench.api import keywords
from cooperbench.api.calling import StrPath, blocking, spec_of
from cooperbench.core.errors import InputError, unknown
from cooperbench.core.text import listed
from cooperbench.dataset.catalog import Dataset
from cooperbench.records.config import Experiment
from cooperbench.records.episodes import Episode
from cooperbench.records.locate import find_episode, run_of, with_own_dataset
from cooperbench.records.results import EpisodeResult, Provenance
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.groups import DatasetOptions, LogOptions, SandboxOptions
from cooperbench.records.spec.options import Count, Several, option
from cooperbench.records.verdicts import Evaluation, FeatureResult
from cooperbench.report import console
from cooperbench.runner.runtime import runtime_like
from cooperbench.runner.shell import (
    ShellResult,
    add_tests,
    read_work,
    run_captured,
    run_on_terminal,
)
from cooperbench.runner.trees import Checkout
from cooperbench.sandbox.environments.environment import Environment
from cooperbench.sandbox.processes import scratch_folder
from cooperbench.sandbox.terminal import has_terminal

_REMEDIES = {
    "union": "The patches conflict, so this is the tree that was graded.",
    "solo-agent1": "The patches do not merge, so the first was graded alone. This is its tree.",
    "resolver": "A model resolved the conflicts for grading. Its tree was not kept, so they show.",
}


class ShellSpec(SandboxOptions, DatasetOptions, LogOptions):
    """Which of an episode's trees to open, and what to run in it."""

    episode: Path = option(
        ..., "its folder, here or under --log-dir", metavar="EPISODE", positional=True
    )
    command: Several[str] = option((), "a program and its arguments", positional=True, flag=False)
    seat: str | None = option(None, "whose tree, or whose steps (default: the first)")
    step: Count | None = option(
        None, "the tree after the seat's Nth step (default: its end)", metavar="N"
    )
    merged: bool = option(False, "all seats' work merged, with any conflict that is left")
    union: bool = option(False, "as --merged, but keep both sides of each conflict")
    tests: Count | None = option(None, "add this feature's hidden tests", metavar="FEATURE")

    @model_validator(mode="after")
    def _one_tree(self) -> Self:
        if (self.merged or self.union) and self.seat and self.step is None:
            raise ValueError("A merged tree is no one seat's. Leave out --seat, or add --step.")
        return self


async def ashell(
    episode: Episode | StrPath,
    command: str | Sequence[str] = (),
    *,
    stdin: bytes = b"",
    quiet: bool = False,
    **options: Unpack[keywords.Shell],
) -> ShellResult:
    """Run bash code, or a program with its arguments, on a tree as `cooperbench shell` does.

    Without a command it opens a shell on the terminal.
    """
    path = episode.path if isinstance(episode, Episode) else episode
    spec = spec_of(ShellSpec, options, episode=path, command=command)
    if not spec.command and not has_terminal():
        raise InputError("There is no terminal here. Give a command to run.")
    return await open_shell(spec, console.sayer(quiet), on_terminal=not spec.command, stdin=stdin)


shell = blocking(ashell)


async def open_shell(
    spec: ShellSpec, say: Callable[[str], None], *, on_terminal: bool, stdin: bytes = b""
) -> ShellResult:
    """Run the spec's command, or else bash. Off a terminal, it reads `stdin` and is captured."""
    episode = await asyncio.to_thread(find_episode, spec.log_dir, spec.episode)
    result = await asyncio.to_thread(episode.result)
    verdict = await asyncio.to_thread(episode.evaluation)
    places = episode.submitted(result)
    if episode.shape.staged:  # without a stage's folder, it is the one that was submitted
        if len({stage for stage, _ in places}) != 1:
            raise InputError(f"Name one of its stages, in {episode.path / 'stages'}.")
        episode = places[0][0]
        result = await asyncio.to_thread(episode.result)
    submitted = [seat for _, seat in places]
    seat = spec.seat or submitted[0]
    if seat not in episode.seats:
        raise unknown("seat", seat, episode.seats)
    merged = spec.merged or spec.union
    remedy = _remedy(spec, verdict)
    seats = submitted if merged and remedy != "solo-agent1" else [seat]
    spec = spec.model_copy(update={"union": True}) if remedy == "union" else spec
    work = await asyncio.to_thread(read_work, episode, result, seats, spec.step, seat)
    spec = await asyncio.to_thread(with_own_dataset, spec, run_of(episode))
    task = await asyncio.to_thread(Dataset(spec.dataset_dir).task, episode.repo, episode.task_id)
    feature = None if spec.tests is None else task.pair([spec.tests]).features[0]
    provenance = result.provenance if result else None
    experiment = (result and result.experiment) or Experiment()

    runtime = runtime_like(spec, provenance, experiment)
    async with contextlib.AsyncExitStack() as stack:
        environments = await stack.enter_async_context(runtime.environments(say))
        environment = await environments.get(task)
        scratch = scratch_folder(environments.cache, environment.backend.name)
        repository = environment.repository(await stack.enter_async_context(scratch))
        if merged:
            rule = verdict.rule if verdict else experiment.rule or "standard"
            checkout = await Checkout.merged(repository, environment, work, rule, union=spec.union)
        else:
            checkout = await Checkout.of_seat(repository, seat, work[seat])
        sandbox = await stack.enter_async_context(environment.sandbox(experiment.resources))
        if feature:
            await add_tests(checkout, sandbox, task, feature, _graded(spec, verdict, episode, seat))
        await checkout.put_into(sandbox)

        lines = [
            _heading(spec, episode, seat),
            *([_REMEDIES[remedy]] if remedy else []),
            *_differences(environment, provenance),
            *_omissions(result if spec.step is None else None, seats),
            *checkout.notes,
        ]
        if on_terminal and not spec.command:
            lines.append("`git diff` shows the work. There is no network, and nothing is kept.")
        for line in lines:
            say(line)
        if on_terminal:
            prompt = "merged" if merged else seat
            return await run_on_terminal(sandbox, spec.command, prompt)
        return await run_captured(sandbox, spec.command or ["bash"], stdin)


def _remedy(spec: ShellSpec, verdict: Evaluation | None) -> str | None:
    """How grading got past a conflict, if the user is after the tree that it tested."""
    if not spec.merged or spec.union or spec.step is not None or not (verdict and verdict.merge):
        return None
    wanted = verdict.both_passed or spec.tests is not None
    return verdict.merge.strategy if wanted and verdict.merge.strategy in _REMEDIES else None


def _heading(spec: ShellSpec, episode: EpisodeDir, seat: str) -> str:
    if spec.merged or spec.union:
        tree = "the union merge" if spec.union else "the merged tree"
        moment = "" if spec.step is None else f" after {seat}'s step {spec.step}"
    else:
        tree = f"{seat}'s tree"
        moment = " at its end" if spec.step is None else f" after step {spec.step}"
    return f"{episode.label}: {tree}{moment}."


def _differences(environment: Environment, played: Provenance | None) -> Iterator[str]:
    """How this environment differs from the episode's own."""
    if played is None:
        return
    here = environment.provenance
    if played.task_checksum != here.task_checksum:
        yield "The task's files have changed since this episode was played."
    if played.environment != here.environment:
        yield (
            f"The environment is another build than the episode's: {here.image}, "
            f"where that was {played.image}."
        )


def _omissions(result: EpisodeResult | None, seats: list[str]) -> Iterator[str]:
    for seat, recorded in result.seats.items() if result else ():
        if seat in seats and recorded.left_out:
            yield f"Left out of {seat}'s patch: {listed(recorded.left_out)}."


def _graded(
    spec: ShellSpec, verdict: Evaluation | None, episode: EpisodeDir, seat: str
) -> list[FeatureResult]:
    """The verdict's test results for the tree that is open, if it has any."""
    if verdict is None or spec.step is not None:
        return []
    if spec.merged or spec.union or len(episode.seats) == 1:
        return verdict.merged
    return [each for each in verdict.own if each.feature_id in episode.features_of(seat)]
