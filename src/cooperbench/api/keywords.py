"""The keywords of each public call, for type checkers and editors.

`scripts/keywords` writes this file from the specs, where each option is declared. Do not edit it.
"""

import os
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, Required, TypedDict

_Path = str | os.PathLike[str]
_Name = _Path | type
_Assignments = Mapping[Any, object] | str | Sequence[str]


class ClusterOptions(TypedDict, total=False):
    executor: Literal["local", "ray"] | None
    ray_address: str | None
    episodes_per_cpu: int | None
    forward_env: str | Sequence[str] | None


class SandboxOptions(TypedDict, total=False):
    backend: _Name | None
    env: Literal["published", "dockerfile", "host"] | None
    registry_mirror: str | None
    base_image: _Assignments | None
    as_of: date | str | None
    retries: int | None
    no_cache: bool
    cold: bool


class ProviderOptions(TypedDict, total=False):
    base_url: str | None
    auth_token: str | None
    price: Sequence[float] | str | None


class SuiteConditions(TypedDict, total=False):
    test_timeout: int | None
    exact: bool


class RuleConditions(SuiteConditions, total=False):
    rule: str | None
    resolver: str | None


class Conditions(RuleConditions, total=False):
    design_option: _Assignments | None
    git: bool
    protocol: _Name | Sequence[_Name] | None
    message_budget: int | None
    message_delay: float | None
    hide_partners: bool
    workload: int | None
    roles: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    both_orders: bool
    budget: Literal["agent", "team"] | None


class DatasetOptions(TypedDict, total=False):
    dataset_dir: _Path | None


class TaskOptions(TypedDict, total=False):
    repo: str | Sequence[str] | None
    task: int | Sequence[int] | None
    features: Sequence[int] | str | None


class SelectionOptions(TaskOptions, total=False):
    subset: _Name | None


class LogOptions(TypedDict, total=False):
    log_dir: _Path | None


class Episode(
    SandboxOptions,
    ProviderOptions,
    Conditions,
    DatasetOptions,
    SelectionOptions,
    LogOptions,
    total=False,
):
    name: str | None
    concurrency: int | None
    force: bool
    sample: int | None
    seed: int | None
    setting: Literal["coop", "solo", "team", "independent", "both"] | None
    design: _Name | None
    agents: int | None
    no_messaging: bool
    redis: str | None
    protocol_option: _Assignments | None
    mcp: Mapping[str, Any] | _Path | Sequence[_Path] | None
    instructions: _Path | Sequence[_Path] | None
    skill: _Path | Sequence[_Path] | None
    hooks: _Path | None
    team_no_task_list: bool
    team_no_scratchpad: bool
    team_no_mcp: bool
    team_no_auto_refresh: bool
    team_no_protocol: bool
    agent_config: Mapping[str, Any] | _Path | None
    step_limit: int | None
    time_limit: float | None
    command_timeout: float | None
    memory: int | None
    processes: int | None
    disk: int | None


class Run(ClusterOptions, Episode, total=False):
    agent: _Name | None
    model: str | None
    seat: Mapping[str, Any] | _Name | Sequence[Mapping[str, Any] | _Name] | None
    cost_limit: float | None
    max_cost: float | None
    repeats: int | None
    provider_wait: float | None
    no_auto_eval: bool
    eval_concurrency: int | None


class Tasks(DatasetOptions, SelectionOptions, total=False):
    pass


class SuiteOptions(SuiteConditions, SandboxOptions, total=False):
    concurrency: int | None


class Build(SuiteOptions, Tasks, total=False):
    pass


class Validate(Build, total=False):
    repeats: int | None
    fairness: bool
    write_subset: _Path | None


class Grade(ClusterOptions, ProviderOptions, SuiteOptions, RuleConditions, total=False):
    pass


class Eval(Grade, DatasetOptions, SelectionOptions, LogOptions, total=False):
    force: bool


class ReadingOptions(LogOptions, SelectionOptions, total=False):
    dataset_dir: _Path | None
    as_logged: bool


class AnalysisOptions(ReadingOptions, total=False):
    complete: bool
    endpoint: _Name | Sequence[_Name] | None
    format: Literal["terminal", "json", "csv", "markdown", "html", "latex"] | None
    output: _Path | None
    figures: _Path | None
    figure_width: float | None


class ArmOptions(ReadingOptions, total=False):
    arm: Mapping[str, _Path | Sequence[_Path]] | str | Sequence[str] | None


class Report(AnalysisOptions, ArmOptions, total=False):
    against: str | None


class Compare(AnalysisOptions, total=False):
    pass


class Diagnose(SandboxOptions, DatasetOptions, ProviderOptions, LogOptions, total=False):
    solo: _Name | Sequence[_Name] | None
    scanner: _Name | Sequence[_Name] | None
    concurrency: int | None
    retest: bool
    test_timeout: int | None
    judge: str | None
    resolver: str | None
    max_cost: float | None


class Export(ArmOptions, total=False):
    format: Literal["csv", "jsonl", "atif", "sft", "bundle"] | None
    output: _Path | None
    keep: Literal["passed", "own-tests", "all"] | None
    transcripts: bool


class Fork(
    ClusterOptions, SandboxOptions, ProviderOptions, DatasetOptions, LogOptions, total=False
):
    name: Required[str]
    step: Required[int]
    seat: str | None
    repeats: int | None
    concurrency: int | None
    max_cost: float | None
    no_auto_eval: bool
    agent_config: Mapping[str, Any] | _Path | None
    mcp: Mapping[str, Any] | _Path | Sequence[_Path] | None
    trust: str | Sequence[str] | None
    drop: int | Sequence[int] | None
    edit: _Assignments | None
    insert: _Assignments | None
    note: _Assignments | None
    model: _Assignments | None
    protocol: _Name | Sequence[_Name] | None
    protocol_option: _Assignments | None


class Shell(SandboxOptions, DatasetOptions, LogOptions, total=False):
    seat: str | None
    step: int | None
    merged: bool
    union: bool
    tests: int | None


class Subset(SuiteOptions, SelectionOptions, DatasetOptions, LogOptions, total=False):
    pairs: int | None
    seed: int | None
    validated: bool
    needs_coordination: bool
    narrowest: bool
    max_cost: float | None
    pilot: _Name | Sequence[_Name] | None


class Swap(ClusterOptions, SuiteOptions, ArmOptions, total=False):
    name: Required[str]
    rule: str | None


class ReferenceRun(ClusterOptions, ProviderOptions, RuleConditions, total=False):
    design_option: _Assignments | None
    protocol: _Name | Sequence[_Name] | None
    message_budget: int | None
    message_delay: float | None
    hide_partners: bool
    workload: int | None
    roles: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    both_orders: bool
    budget: Literal["agent", "team"] | None
    env: Literal["published", "dockerfile", "host"] | None
    registry_mirror: str | None
    base_image: _Assignments | None
    as_of: date | str | None
    retries: int | None
    no_cache: bool
    cold: bool
    sample: int | None
    seed: int | None
    design: _Name | None
    agents: int | None
    protocol_option: _Assignments | None
    mcp: Mapping[str, Any] | _Path | Sequence[_Path] | None
    instructions: _Path | Sequence[_Path] | None
    skill: _Path | Sequence[_Path] | None
    hooks: _Path | None
    team_no_task_list: bool
    team_no_scratchpad: bool
    team_no_mcp: bool
    team_no_auto_refresh: bool
    team_no_protocol: bool
    step_limit: int | None
    time_limit: float | None
    command_timeout: float | None
    memory: int | None
    processes: int | None
    disk: int | None
    seat: Mapping[str, Any] | _Name | Sequence[Mapping[str, Any] | _Name] | None
    cost_limit: float | None
    max_cost: float | None
    repeats: int | None
    provider_wait: float | None


class ReferenceEval(ClusterOptions, ProviderOptions, SuiteConditions, RuleConditions, total=False):
    env: Literal["published", "dockerfile", "host"] | None
    registry_mirror: str | None
    base_image: _Assignments | None
    as_of: date | str | None
    retries: int | None
    no_cache: bool
    cold: bool


class ReferenceGrade(ClusterOptions, ProviderOptions, total=False):
    env: Literal["published", "dockerfile", "host"] | None
    registry_mirror: str | None
    base_image: _Assignments | None
    as_of: date | str | None
    retries: int | None
    no_cache: bool
    cold: bool
    exact: bool
    rule: str | None
    resolver: str | None
    concurrency: int | None


class Arm(Run, total=False):
    pairs: Sequence[str]


class Study(Run, total=False):
    study: _Path | None
    arms: Mapping[str, Arm] | None
    grid: Mapping[str, Sequence[object] | Mapping[str, Arm]] | None


class Training(Episode, total=False):
    cost_limit: float | None


class Environment(Training, total=False):
    form: Literal["text", "chat"]
    partners: Mapping[str, Any] | None
    reward: Literal["team", "own"]
    stop_early: bool
    patience: float | None
    prefetch: bool


class ReferenceMerge(ReferenceGrade, total=False):
    timeout: int
    backend: str | None
    dataset_dir: _Path | None
