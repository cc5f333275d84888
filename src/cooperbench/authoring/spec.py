"""The specs of `task new`, `task mine` and `task grow`."""

import functools
import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, field_validator, model_validator

from cooperbench.records.spec.groups import (
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    SuiteOptions,
)
from cooperbench.records.spec.options import Amount, Count, Name, Positive, Several, Spec, option

_toolchain = functools.partial(option, group="toolchain (default: by the base commit's files)")


def _moment(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a date, such as 2025-06-30") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, BeforeValidator(_moment)]


class ToolchainOptions(Spec):
    """What the user supplies in place of a template's choice."""

    language: Literal["python", "go", "node", "rust"] | None = _toolchain(
        None, "the template to use"
    )
    image: str | None = _toolchain(
        None, "the Dockerfile's FROM image, which must have git and bash"
    )
    install: Several[str] = _toolchain((), "may be repeated", metavar="COMMAND", repeatable=True)
    test: str | None = _toolchain(
        None, '"$@" in it is the feature\'s test files', metavar="COMMAND"
    )


class AuthoringOptions(SuiteOptions, ProviderOptions, DatasetOptions, LogOptions):
    max_cost: Amount | None = option(None, "for all of the model's calls", metavar="USD")


class HistoryOptions(AuthoringOptions, ToolchainOptions):
    """For a command that makes tasks from a git history."""

    name: str | None = option(None, "the dataset's folder for it (default: <repo>_mined_task)")
    model: str | None = option(
        None, "a LiteLLM name: it writes descriptions and proposes splits", "-m"
    )
    github_api: str | None = option(None, "a GitHub Enterprise server's API", metavar="URL")
    no_github: bool = option(False, "use the commits' own text, and only git")
    allow_shown_tests: bool = option(
        False, "let a description show every test that fails on the base"
    )

    @field_validator("name")
    @classmethod
    def _folder_name(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)*", name):  # it becomes part of an image's name
            raise ValueError(f"{name!r} is not a lower-case name, such as my_app")
        return f"{name.removesuffix('_task')}_task"


class NewTaskSpec(HistoryOptions):
    """Which changes to make one task of."""

    source: Name = option(..., "a path or a git URL", metavar="REPO", positional=True)
    pr: Several[Positive] = option((), "pull requests, by number", metavar="N", many_values=True)
    range: str | None = option(None, "the commits after A, up to B", metavar="A..B")
    commits: Several[str] = option((), "commits or merges", metavar="REV", many_values=True)
    base: str | None = option(None, "(default: the commit before the oldest change)", metavar="REV")
    id: Positive | None = option(None, "the task's id (default: the pull request's number)")
    no_split: bool = option(False, "make one feature of each change")

    @model_validator(mode="after")
    def _one_way_to_name_changes(self) -> Self:
        if len([way for way in (self.pr, self.range, self.commits) if way]) > 1:
            raise ValueError("Give only one of --pr, --range and --commits.")
        return self


class MineSpec(HistoryOptions):
    """Where to search for tasks."""

    source: Several[Name] = option(
        ..., "paths or git URLs", metavar="REPO", positional=True, repeatable=True
    )
    branch: str = option("HEAD", "the history to search", metavar="REV")
    since: Moment | None = option(None, "only changes written on or after this day", metavar="DATE")
    until: Moment | None = option(None, "only changes begun before this day", metavar="DATE")
    window: Positive = option(180, "how far apart a task's changes may be", metavar="DAYS")
    max_tasks: Positive = option(10, "for each repository, earlier searches' included", metavar="N")
    max_features: Positive = option(6, "in one task", metavar="N")
    min_hard_conflicts: Count = option(
        0, "in one task: pairs that git suggests will need coordination", metavar="N"
    )
    max_bases: Positive | None = option(None, "to build and test, for each repository", metavar="N")
    dry_run: bool = option(False, "rank the pools with git alone, and write nothing")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.max_features < 2:
            raise ValueError("A pair needs two features, so --max-features must be 2 or more.")
        if self.name and len(self.source) > 1:
            raise ValueError("--name is one repository's folder. Leave it out, or give one REPO.")
        return self


class GrowSpec(AuthoringOptions):
    """Which task a model adds a feature to."""

    repo: str | None = option(None, "the task's repository, if the dataset has several", "-r")
    task: int | None = option(None, "the task's id, likewise", "-t")
    model: str = option(..., "a LiteLLM name", "-m")
    attempts: Positive = option(1, "until a feature is kept", metavar="N")
    step_limit: Count = option(100, "model calls in one run of the agent", metavar="N")
