"""`eval` and `grade`: verdicts on a run's episodes, and on patches from anywhere."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from cooperbench.agents.models.provider import ProviderModel
from cooperbench.api import keywords
from cooperbench.api.calling import StrPath, blocking, dataset_of, run_names, spec_of
from cooperbench.api.runs import Run
from cooperbench.core.errors import InputError
from cooperbench.core.tasks import for_each
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Pair
from cooperbench.grading.rules import rule_named
from cooperbench.grading.submissions import Entry
from cooperbench.records.base import now
from cooperbench.records.bundle import BundledRun
from cooperbench.records.config import RunConfig
from cooperbench.records.events import EventLog
from cooperbench.records.locate import find_runs, with_own_dataset
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.groups import (
    ClusterOptions,
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    RuleConditions,
    SelectionOptions,
    SuiteOptions,
)
from cooperbench.records.spec.options import option
from cooperbench.records.summary import Summary
from cooperbench.records.verdicts import Evaluation
from cooperbench.report import console
from cooperbench.runner import evaluation
from cooperbench.runner.evaluation import ArmGrading
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import grading_of, helper_model, runtime_of

Patch = str | bytes | Path  # only a Path names a file


class GradeSpec(ClusterOptions, ProviderOptions, SuiteOptions, RuleConditions):
    """How to grade patches."""


class EvalSpec(GradeSpec, DatasetOptions, SelectionOptions, LogOptions):
    """Which of a run's episodes to grade, and how."""

    force: bool = option(False, "redo verdicts that are current")


async def aevaluate(run: StrPath, *, quiet: bool = False, **options: Unpack[keywords.Eval]) -> Run:
    """Grade a run's episodes where they lie, as `cooperbench eval` does."""
    spec = spec_of(EvalSpec, options)
    found, *_ = find_runs(spec.log_dir, *run_names(run))
    if isinstance(found, BundledRun):
        raise InputError("A bundle is never changed. Add --check, or unzip it and name a run.")
    with console.watching(quiet) as progress:
        return Run.of(await grade_run(found, spec, progress))


async def agrade(
    pair: Pair, *patches: Patch, quiet: bool = False, **options: Unpack[keywords.Grade]
) -> Evaluation:
    """Grade one patch for all of a pair's features, or one for each, by ascending feature id."""
    return (await agrade_many([(pair, patches)], quiet=quiet, **options))[0]


async def agrade_many(
    submissions: Iterable[tuple[Pair, Sequence[Patch]]],
    *,
    quiet: bool = False,
    **options: Unpack[keywords.Grade],
) -> list[Evaluation]:
    """Grade many pairs' patches at once. The evaluations come in the same order."""
    spec, verdicts = spec_of(GradeSpec, options), list[Evaluation]()
    entries = [_entry(pair, patches) for pair, patches in submissions]
    if dataset := dataset_of(entry.pair for entry in entries):
        progress = Progress(console.sayer(quiet))
        await grade_entries(entries, spec, progress, lambda _, each: verdicts.append(each), dataset)
    return verdicts


evaluate = blocking(aevaluate)
grade = blocking(agrade)
grade_many = blocking(agrade_many)


async def grade_run(run: RunDir, spec: EvalSpec, progress: Progress) -> Summary:
    """Grade the episodes that have no current verdict, each under its own arm's rule."""
    spec = await asyncio.to_thread(with_own_dataset, spec, run)
    config = run.config() or RunConfig()
    dataset = Dataset(spec.dataset_dir)
    chosen = await asyncio.to_thread(evaluation.select, run, dataset, spec.selection)
    settings = {episode.arm: episode.setting for episode, _ in chosen}
    arms = {
        arm: await asyncio.to_thread(_arm_grading, spec, config, arm, setting)
        for arm, setting in settings.items()
    }
    sources = {each.env for each in config.experiments.values()} - {"published"}
    if not spec.base_image:
        images = next((e.base_image for e in config.experiments.values() if e.base_image), {})
        spec = spec.model_copy(update={"base_image": images})
    days = (each.as_of for each in config.experiments.values())
    spec = spec.model_copy(update={"as_of": spec.as_of or next(days, None)})
    runtime = runtime_of(spec, next(iter(sources), None))
    force = spec.force or spec.no_cache
    return await evaluation.evaluate(run, chosen, arms, runtime, progress, force=force)


async def grade_entries(
    entries: Sequence[Entry],
    spec: GradeSpec,
    progress: Progress,
    report: Callable[[Entry, Evaluation], None],
    dataset_dir: Path,
) -> None:
    """Report each entry's evaluation, in their order, as soon as those before it are known."""
    grading = grading_of(spec, spec.rule or "standard")
    resolver = await asyncio.to_thread(_resolver, spec, grading.rule, spec.resolver)
    runtime = replace(runtime_of(spec), dataset_dir=dataset_dir)
    logs = runtime.log_dir / "resolver" / now().replace(":", "-")
    if resolver:
        logs.mkdir(parents=True)
        progress.say(f"The resolver's calls are logged in {logs}.")
    ready: dict[int, Evaluation] = {}
    reported = 0

    async def grade(position: int) -> None:
        nonlocal reported
        entry, log = entries[position], EventLog(logs / f"{position + 1}.jsonl")
        submissions = await asyncio.to_thread(entry.read)
        ready[position] = await evaluator.verdict(entry.pair, submissions, log)
        while reported in ready:
            report(entries[reported], ready.pop(reported))
            reported += 1

    async with evaluation.open_evaluator(runtime, grading, progress, resolver) as evaluator:
        await for_each(range(len(entries)), grade, evaluator.at_once)


def _arm_grading(spec: EvalSpec, config: RunConfig, arm: str, setting: str) -> ArmGrading:
    """What the options leave out comes from the arm."""
    grading = grading_of(spec, spec.rule or config.rule_of(arm, setting))
    asks_for_a_rule = bool(spec.rule or spec.exact or spec.resolver)
    resolver = spec.resolver
    if experiment := config.experiments.get(arm):
        if not spec.given("test_timeout"):
            grading = replace(grading, timeout=experiment.test_timeout)
        if not asks_for_a_rule:
            grading, resolver = replace(grading, exact=experiment.exact), experiment.resolver
    return ArmGrading(
        grading,
        _resolver(spec, grading.rule, resolver),
        any_rule=not asks_for_a_rule,
        any_timeout=not spec.given("test_timeout"),
    )


def _resolver(spec: GradeSpec, rule: str, name: str | None) -> ProviderModel | None:
    rule_named(rule).check_resolver(name)
    return helper_model(spec, name)


def _entry(pair: Pair, patches: Sequence[Patch]) -> Entry:
    if isinstance(patches, Patch) or not all(isinstance(each, Patch) for each in patches):
        raise InputError(f"{pair.label} needs a list of patches, each text, bytes or a Path.")
    raw = [p.encode(errors="surrogateescape") if isinstance(p, str) else p for p in patches]
    return Entry.of(pair.task, pair.ids, raw)
