"""`eval --check`: whether the verdicts of runs or of a bundle hold. Nothing in them is changed."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Unpack

from cooperbench.analysis.table import names_of
from cooperbench.api import keywords, reading
from cooperbench.api.calling import StrPath, blocking, spec_of
from cooperbench.api.grading import EvalSpec
from cooperbench.api.reading import ReadingOptions
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Dataset
from cooperbench.records.bundle import BundledRun
from cooperbench.records.config import RunConfig
from cooperbench.records.locate import with_own_dataset
from cooperbench.records.rundir import RunDir
from cooperbench.report import console
from cooperbench.report.tables import counted
from cooperbench.runner import checking
from cooperbench.runner.checking import CheckedEpisode, Claim
from cooperbench.runner.runtime import Runtime, grading_of, model_of, price_of, runtime_of
from cooperbench.sandbox.environments import packages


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
    runs = await asyncio.to_thread(reading.runs_named, [name], spec.log_dir)
    claims, unfinished = await asyncio.to_thread(_claims, runs, spec)
    if not any(claim.verdict for claim in claims):
        raise InputError(f"{name} has no verdict to check among the selected episodes.")
    runtime = runtime_of(with_own_dataset(spec, runs[0]))
    counts = Counter(each for claim in claims for each in _departures(claim, spec, runtime))
    warnings = [f"{counted(count, 'verdict')} given {text}" for text, count in counts.items()]
    for warning in warnings:  # now as well as at the end, since a check can take hours
        console.sayer(quiet)(warning)
    resolver = model_of(spec, spec.resolver, price_of(spec)) if spec.resolver else None
    with console.watching(quiet) as progress:
        episodes = await checking.check(claims, runtime, grading_of(spec), progress, resolver)
    return Check(episodes, unfinished, await asyncio.to_thread(_missing, runs), warnings)


check = blocking(acheck)


def _claims(runs: Sequence[RunDir], spec: EvalSpec) -> tuple[list[Claim], int]:
    """The selected episodes that can be graded, and how many others there are."""
    shared = {name: value for name, value in spec if name in ReadingOptions.model_fields}
    selects = reading.scope_of(ReadingOptions.of(shared)).selects
    claims, unfinished = [], 0
    for run, name in zip(runs, names_of(runs), strict=True):
        dataset = Dataset(with_own_dataset(spec, run).dataset_dir)
        config = run.config() or RunConfig()
        for episode in run.episodes():
            if selects and not selects((episode.repo, episode.task_id, episode.features)):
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
        day = packages.day_for(task, spec.as_of)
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
