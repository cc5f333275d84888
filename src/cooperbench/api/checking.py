"""`eval --check`: whether the verdicts of runs or of a bundle hold. Nothing in them is changed.

Only the patches, the seats' commits and the rule's name are taken from an episode. The tasks,
the environment, the time-out and any resolver are the checker's own, and no evidence is reused.
"""

import asyncio
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from cooperbench.analysis.table import names_of
from cooperbench.api import keywords, reading
from cooperbench.api.calling import StrPath, blocking, spec_of
from cooperbench.api.grading import EvalSpec
from cooperbench.api.reading import ReadingOptions
from cooperbench.core.errors import InputError
from cooperbench.core.tasks import for_each
from cooperbench.core.text import counted
from cooperbench.dataset.catalog import Dataset
from cooperbench.grading.claims import CheckedEpisode, Claim, compared
from cooperbench.records.bundle import BundledRun
from cooperbench.records.config import RunConfig
from cooperbench.records.episodes import read_episode
from cooperbench.records.events import EventLog
from cooperbench.records.locate import runs_named, with_own_dataset
from cooperbench.records.rundir import RunDir
from cooperbench.records.verdicts import Evaluation
from cooperbench.report import console
from cooperbench.runner.evaluation import Evaluator, open_evaluator
from cooperbench.runner.runtime import Runtime, grading_of, helper_model, runtime_of


@dataclass(frozen=True)
class Check:
    episodes: list[CheckedEpisode]
    unfinished: int  # episodes that left nothing to grade. Every report counts them as errors
    missing: int  # episodes that a bundle's manifest counts, and the bundle lacks
    warnings: list[str]  # how this check's conditions differ from the logged ones

    @property
    def holds(self) -> bool:
        """Whether each finished episode has a verdict that came out the same.

        One without a verdict counts against this, since removing a fail's verdict raises a rate.
        """
        return all(each.status == "agrees" for each in self.episodes) and not self.missing


async def acheck(run: StrPath, *, quiet: bool = False, **options: Unpack[keywords.Eval]) -> Check:
    """Recompute every verdict and change nothing, as `cooperbench eval --check` does."""
    spec, name = spec_of(EvalSpec, options), os.fspath(run)
    runs = await asyncio.to_thread(runs_named, [name], spec.log_dir)
    claims, unfinished = await asyncio.to_thread(_claims, runs, spec)
    if not any(claim.verdict for claim in claims):
        raise InputError(f"{name} has no verdict to check among the selected episodes.")
    runtime = runtime_of(with_own_dataset(spec, runs[0]))
    counts = Counter(each for claim in claims for each in _departures(claim, spec, runtime))
    warnings = [f"{counted(count, 'verdict')} given {text}" for text, count in counts.items()]
    for warning in warnings:  # now as well as at the end, since a check can take hours
        console.sayer(quiet)(warning)
    resolver = helper_model(spec, spec.resolver)
    grading = replace(grading_of(spec), reuse=False)
    checked: dict[int, CheckedEpisode] = {}

    async def check_one(number: int) -> None:
        claim = claims[number]
        verdict = await _recomputed(claim, evaluator)
        checked[number] = compared(claim, verdict)
        progress.add(read_episode(claim.episode, as_logged=True, verdict=verdict))

    with console.watching(quiet) as progress:
        progress.begin(len(claims))
        async with open_evaluator(runtime, grading, progress, resolver) as evaluator:
            await for_each(range(len(claims)), check_one, evaluator.at_once)
    episodes = [checked[number] for number in range(len(claims))]
    return Check(episodes, unfinished, await asyncio.to_thread(_missing, runs), warnings)


check = blocking(acheck)


async def _recomputed(claim: Claim, evaluator: Evaluator) -> Evaluation:
    async def graded(rule: str, with_resolver: bool = False) -> Evaluation:
        grading = replace(evaluator.grader.grading, rule=rule)
        under = evaluator.under(grading, evaluator.resolver_model if with_resolver else None)
        with tempfile.TemporaryDirectory(prefix="cooperbench-check-") as folder:
            log = EventLog(Path(folder, "resolver.jsonl"))
            verdict = await under.verdict_on(claim.episode, claim.pair, log)
        error = verdict.error and verdict.error.replace(f"{claim.episode.path}/", "")
        return verdict.model_copy(update={"error": error})

    claimed = claim.verdict
    verdict = await graded(claim.rule, bool(claimed and claimed.resolver))
    has_own_tests = verdict.error or verdict.own or verdict.criteria.own_tests is not None
    # Some of the reference tool's logs hold own-test results, which its rule does not run.
    if claimed and claimed.own and not has_own_tests:
        strict = await graded("strict")
        return verdict.model_copy(update={"own": strict.own, "error": strict.error})
    return verdict


def _claims(runs: Sequence[RunDir], spec: EvalSpec) -> tuple[list[Claim], int]:
    """The selected episodes that can be graded, and how many others there are."""
    selects = reading.scope_of(spec.only(ReadingOptions), runs).selects
    claims, unfinished = [], 0
    for run, name in zip(runs, names_of(runs), strict=True):
        dataset = Dataset(with_own_dataset(spec, run).dataset_dir)
        config = run.config() or RunConfig()
        for episode in run.episodes():
            if selects and not selects(episode.pair):
                continue
            if (result := episode.result()) is None or result.fault:
                unfinished += 1
                continue
            pair = dataset.task(episode.repo, episode.task_id).pair(episode.features)
            verdict = episode.evaluation()
            usual = config.rule_of(episode.arm, episode.setting) if result.format else "reference"
            rule = spec.rule or (verdict.rule if verdict else usual)
            claims.append(Claim(name, episode, pair, rule, verdict))
    return claims, unfinished


def _departures(claim: Claim, spec: EvalSpec, runtime: Runtime) -> Iterator[str]:
    """How a verdict says that it was given, where this check does otherwise."""
    if not (verdict := claim.verdict):
        return
    if verdict.rule != claim.rule:
        yield f"under --rule {verdict.rule}; this check uses {claim.rule}."
    if verdict.exact != spec.exact:
        yield "with --exact; this check is without." if verdict.exact else "without --exact."
    if verdict.test_timeout not in (None, spec.test_timeout):
        yield f"with --test-timeout {verdict.test_timeout}; this check has {spec.test_timeout}."
    if verdict.resolver not in (None, spec.resolver):
        yield f"with --resolver {verdict.resolver}; this check has {spec.resolver or 'none'}."
    if provenance := verdict.provenance:
        task = claim.pair.task
        if provenance.env != (source := runtime.recipe.source_for(task, spec.backend or "local")):
            yield f"with --env {provenance.env}; this check uses {source}."
        day = runtime.recipe.day_for(task)
        if provenance.packages_as_of not in (None, day):
            yield f"with --as-of {provenance.packages_as_of}; this check has {day or 'latest'}."
        if provenance.task_checksum != task.checksum:
            revision = provenance.dataset_revision or "unknown"
            yield f"on other files of {task.label}, from dataset revision {revision}."


def _missing(runs: Sequence[RunDir]) -> int:
    missing = 0
    for run in runs:
        if isinstance(run, BundledRun):
            listed = next(each.episodes for each in run.manifest.runs if each.name == run.name)
            missing += max(0, listed - len(run.episodes()))
    return missing
