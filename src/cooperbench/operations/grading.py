"""`eval` and `grade`: verdicts on a run's episodes, and on patches from anywhere."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from cooperbench.agents.models.provider import ProviderModel
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Dataset
from cooperbench.grading.rules import rule_named
from cooperbench.operations.resolve import grading_of, model_of, price_of, runtime_of, selection_of
from cooperbench.records.config import RunConfig
from cooperbench.records.locate import with_own_dataset
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.grading import EvalSpec, GradeSpec
from cooperbench.records.summary import Summary
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner import batch, evaluation
from cooperbench.runner.evaluation import ArmGrading
from cooperbench.runner.progress import Progress


async def evaluate(run: RunDir, spec: EvalSpec, progress: Progress) -> Summary:
    """Grade the episodes that have no current verdict, each under its own arm's rule."""
    if spec.check:
        raise InputError("`evaluate` writes verdicts. To check them instead, call `api.check`.")
    spec = await asyncio.to_thread(with_own_dataset, spec, run)
    config = run.config() or RunConfig()
    dataset = Dataset(spec.dataset_dir)
    chosen = await asyncio.to_thread(evaluation.select, run, dataset, selection_of(spec))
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


async def grade(
    entries: Sequence[batch.Entry],
    spec: GradeSpec,
    progress: Progress,
    report: Callable[[batch.Entry, Evaluation], None],
    dataset_dir: Path,
) -> None:
    """Report each entry's evaluation, in their order."""
    grading = grading_of(spec, spec.rule or "standard")
    resolver = await asyncio.to_thread(_resolver, spec, grading.rule, spec.resolver)
    runtime = replace(runtime_of(spec), dataset_dir=dataset_dir)
    await batch.grade_all(entries, runtime, grading, progress, report, resolver)


def _arm_grading(spec: EvalSpec, config: RunConfig, arm: str, setting: str) -> ArmGrading:
    """What the options leave out comes from the arm."""
    grading = grading_of(spec, spec.rule or config.rule_of(arm, setting))
    asks_for_a_rule = bool(spec.rule or spec.exact or spec.resolver)
    resolver = spec.resolver
    if experiment := config.experiments.get(arm):
        if not spec.given("test_timeout"):
            grading = replace(grading, timeout=experiment.test_timeout)
        if config.study and not asks_for_a_rule:
            grading, resolver = replace(grading, exact=experiment.exact), experiment.resolver
    return ArmGrading(
        grading,
        _resolver(spec, grading.rule, resolver),
        any_rule=not asks_for_a_rule,
        any_timeout=not spec.given("test_timeout"),
    )


def _resolver(spec: GradeSpec, rule: str, name: str | None) -> ProviderModel | None:
    rule_named(rule).check_resolver(name)
    return model_of(spec, name, price_of(spec)) if name else None
