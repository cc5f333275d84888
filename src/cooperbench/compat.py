"""The reference tool's Python functions, with its arguments and results, on top of our API.

Each one that grades also takes our own options as keywords, such as `rule="reference"`.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

from cooperbench import api
from cooperbench.api import keywords
from cooperbench.api.calling import StrPath, spec_of, wait_for
from cooperbench.api.grading import GradeSpec
from cooperbench.core.errors import CooperBenchError, InputError
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.tasks import Pair
from cooperbench.grading.patches import read_patch
from cooperbench.records.locate import selector
from cooperbench.records.rundir import RunDir
from cooperbench.records.verdicts import FeatureResult
from cooperbench.report import console
from cooperbench.runner.runtime import grading_of, runtime_of
from cooperbench.team_harness import TeamHarnessConfig

Patch = str | Path | None


def run(
    run_name: str,
    subset: str | None = None,
    repo: str | None = None,
    task_id: int | None = None,
    features: Sequence[int] | None = None,
    model_name: str | None = None,
    agent: str | None = None,
    concurrency: int = 20,
    force: bool = False,
    redis_url: str | None = None,
    setting: Literal["coop", "solo", "team"] = "coop",
    git_enabled: bool = False,
    messaging_enabled: bool = True,
    auto_eval: bool = True,
    eval_concurrency: int | None = None,
    backend: str | None = None,
    agent_config: StrPath | None = None,
    dataset_dir: StrPath | None = None,
    logs_dir: StrPath | None = None,
    team_features: TeamHarnessConfig | None = None,
    **options: Unpack[keywords.ReferenceRun],
) -> None:
    parts = vars(team_features) if team_features and setting == "team" else {}
    theirs: dict[str, Any] = {
        **{f"team_no_{name}": not on for name, on in parts.items()},
        "name": run_name,
        "subset": subset,
        "repo": repo,
        "task": task_id,
        "features": features,
        "model": model_name,
        "agent": agent,
        "concurrency": concurrency,
        "force": force,
        "redis": redis_url,
        "setting": setting,
        "git": git_enabled,
        "no_messaging": not messaging_enabled,
        "no_auto_eval": not auto_eval,
        "eval_concurrency": eval_concurrency,
        "backend": backend,
        "agent_config": agent_config,
        "dataset_dir": dataset_dir,
        "log_dir": logs_dir,
    }
    console.show_summary(api.run(**theirs, **options).summary)


def evaluate(
    run_name: str,
    subset: str | None = None,
    repo: str | None = None,
    task_id: int | None = None,
    features: Sequence[int] | None = None,
    concurrency: int | None = None,
    force: bool = False,
    backend: str | None = None,
    dataset_dir: StrPath | None = None,
    logs_dir: StrPath | None = None,
    **options: Unpack[keywords.ReferenceEval],
) -> None:
    theirs: dict[str, Any] = {"subset": subset, "repo": repo, "task": task_id, "features": features}
    theirs |= {"concurrency": concurrency, "force": force, "backend": backend}
    theirs |= {"dataset_dir": dataset_dir, "log_dir": logs_dir}
    console.show_summary(api.evaluate(run_name, **theirs, **options).summary)


def discover_tasks(
    subset: str | None = None,
    repo_filter: str | None = None,
    task_filter: int | None = None,
    features_filter: Sequence[int] | None = None,
    dataset_dir: StrPath | None = None,
) -> list[dict[str, Any]]:
    """Filters that match nothing give an empty list. An unknown subset is a ValueError."""
    dataset = _dataset(dataset_dir)
    if features_filter:
        tasks = dataset.tasks(Selection(subset))
        pairs = [t.pair(features_filter) for t in tasks if {*features_filter} <= {*t.features}]
    else:
        pairs = dataset.pairs(Selection(subset))
    return [
        {"repo": task.repo, "task_id": task.id, "features": list(features_filter or pair.ids)}
        for pair in pairs
        if repo_filter in (None, (task := pair.task).repo) and task_filter in (None, task.id)
    ]


def discover_runs(
    run_name: str,
    subset: str | None = None,
    repo_filter: str | None = None,
    task_filter: int | None = None,
    features_filter: Sequence[int] | None = None,
    logs_dir: StrPath | None = None,
    dataset_dir: StrPath | None = None,
) -> list[dict[str, Any]]:
    selection = Selection(subset, repo_filter, task_filter, features_filter)
    selects = selector(selection, Path(dataset_dir or "dataset"))
    return [
        {
            "repo": episode.repo,
            "task_id": episode.task_id,
            "features": list(episode.features),
            "log_dir": str(episode.path),
            "setting": episode.setting,
        }
        for episode in RunDir(Path(logs_dir or "logs", run_name)).episodes()
        if episode.result_file.exists() and selects(episode.pair)
    ]


def test_merged(
    repo_name: str,
    task_id: int,
    feature1_id: int,
    feature2_id: int,
    patch1: Patch = None,
    patch2: Patch = None,
    timeout: int = 600,
    backend: str | None = None,
    dataset_dir: StrPath | None = None,
    **options: Unpack[keywords.ReferenceGrade],
) -> dict[str, Any]:
    given = {**options, "test_timeout": timeout, "backend": backend}
    ids = [feature1_id, feature2_id]
    result = _graded(dataset_dir, repo_name, task_id, ids, [patch1, patch2], given)
    seats = ("agent1", "agent2")
    found = result.get("apply_status") or dict.fromkeys(seats, "unknown")
    statuses = [found[seats[sorted(ids).index(feature)]] for feature in ids]
    return result | {
        "apply_status": dict(zip(seats, statuses, strict=True)),
        "merge": result.get("merge") or {"status": "error", "strategy": None, "diff": ""},
    }


def test_solo(
    repo_name: str,
    task_id: int,
    feature1_id: int,
    feature2_id: int,
    patch: Patch = None,
    timeout: int = 600,
    backend: str | None = None,
    dataset_dir: StrPath | None = None,
    **options: Unpack[keywords.ReferenceGrade],
) -> dict[str, Any]:
    given = {**options, "test_timeout": timeout, "backend": backend}
    result = _graded(dataset_dir, repo_name, task_id, [feature1_id, feature2_id], [patch], given)
    lines = 0 if result["error"] else len(_read(patch).splitlines())
    return result | {"setting": "solo", "patch_lines": lines}


def evaluate_merge(
    repo_name: str,
    task_id: int,
    feature1_id: int,
    feature2_id: int,
    patch1: Patch,
    patch2: Patch,
    **options: Unpack[keywords.ReferenceMerge],
) -> dict[str, Any]:
    result = test_merged(repo_name, task_id, feature1_id, feature2_id, patch1, patch2, **options)
    counts = {"error": result["error"]}
    for name in ("feature1", "feature2"):
        counts |= {f"{name}_tests_passed": int(result[name]["passed"]), f"{name}_tests_total": 1}
    return counts


def run_patch_test(
    repo_name: str,
    task_id: int,
    feature_id: int,
    agent_patch: Patch = None,
    timeout: int = 600,
    backend: str | None = None,
    dataset_dir: StrPath | None = None,
    **options: Unpack[keywords.ReferenceGrade],
) -> dict[str, Any]:
    """Run one feature's tests on one patch. With None, that is the feature's gold patch."""
    given = {**options, "test_timeout": timeout, "backend": backend}
    try:
        pair = _dataset(dataset_dir).task(repo_name, task_id).pair([feature_id])
        patch = pair.features[0].gold_patch if agent_patch is None else _read(agent_patch)
        if not patch.strip():
            raise InputError("Agent patch is empty")
        result, error = wait_for(_test_alone(pair, patch, given)), None
    except CooperBenchError as reason:
        result, error = FeatureResult(), str(reason)
    return {
        "passed": result.passed,
        "tests_passed": result.tests_passed,
        "tests_failed": result.tests_failed,
        "tests_total": result.tests_passed + result.tests_failed,
        "output": result.test_output,
        "error": error,
    }


async def _test_alone(pair: Pair, patch: bytes, options: dict[str, Any]) -> FeatureResult:
    spec = spec_of(GradeSpec, options)
    runtime = replace(runtime_of(spec), dataset_dir=pair.task.dataset_dir)
    async with runtime.grader(grading_of(spec, spec.rule or "standard"), console.say) as grader:
        collector = await grader.collector(pair.task)
        applied = await collector.apply(patch)
        if applied.status == "failed":
            return FeatureResult(test_output=f"The patch does not apply: {applied.problem}")
        return await collector.test(applied.tree, pair.features[0])


def _graded(
    dataset_dir: StrPath | None,
    repo: str,
    task_id: int,
    ids: list[int],
    patches: list[Patch],
    options: dict[str, Any],
) -> dict[str, Any]:
    """An evaluation whose `feature1` is `ids[0]`. As in the reference, an error is not raised."""
    untested = FeatureResult().model_dump()
    try:
        pair = _dataset(dataset_dir).task(repo, task_id).pair(ids)
        ordered = patches if ids == sorted(ids) else patches[::-1]
        verdict = api.grade(pair, *map(_read, ordered), **options)
    except CooperBenchError as error:
        failure = {"both_passed": False, "error": str(error)}
        return failure | {"feature1": untested, "feature2": {**untested}}
    result = verdict.model_dump()
    for suffix, results in (("", verdict.merged), ("_independent", verdict.own)):
        by_id = {each.feature_id: each.model_dump() for each in results}
        for position, feature in enumerate(ids, 1):
            if by_id or not suffix:
                result[f"feature{position}{suffix}"] = by_id.get(feature, {**untested})
    return result | {"features": ids}


def _read(patch: Patch) -> bytes:
    """A patch is text, a Path, or a short string that names a file."""
    if isinstance(patch, Path) or (patch and len(patch) < 500 and os.path.isfile(patch)):
        return read_patch(Path(patch))
    return (patch or "").encode(errors="surrogateescape")


def _dataset(folder: StrPath | None) -> Dataset:
    return Dataset(Path(folder or "dataset"))


# pytest would take these for tests in any file that imports them.
vars(test_merged)["__test__"] = vars(test_solo)["__test__"] = False
