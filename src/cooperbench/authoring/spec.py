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
from cooperbench.records.spec.options import Amount, Count, Name, Option, Positive, Several, Spec

_toolchain = functools.partial(Option, group="toolchain (default: by the base commit's files)")


def _moment(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a date, such as 2025-06-30") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, BeforeValidator(_moment)]


class ToolchainOptions(Spec):
    """What the user supplies in place of a template's choice."""

    language: Annotated[
        Literal["python", "go", "node", "rust"] | None, _toolchain("the template to use")
    ] = None
    image: Annotated[
        str | None, _toolchain("the Dockerfile's FROM image, which must have git and bash")
    ] = None
    install: Annotated[
        Several[str], _toolchain("may be repeated", metavar="COMMAND", repeatable=True)
    ] = ()
    test: Annotated[
        str | None, _toolchain('"$@" in it is the feature\'s test files', metavar="COMMAND")
    ] = None


class AuthoringOptions(SuiteOptions, ProviderOptions, DatasetOptions, LogOptions):
    max_cost: Annotated[
        Amount | None, Option("for all of the model's calls", metavar="USD", logistics=True)
    ] = None


class HistoryOptions(AuthoringOptions, ToolchainOptions):
    """For a command that makes tasks from a git history."""

    name: Annotated[
        str | None, Option("the dataset's folder for it (default: <repo>_mined_task)")
    ] = None
    model: Annotated[
        str | None, Option("a LiteLLM name: it writes descriptions and proposes splits", "-m")
    ] = None
    github_api: Annotated[str | None, Option("a GitHub Enterprise server's API", metavar="URL")] = (
        None
    )
    no_github: Annotated[bool, Option("use the commits' own text, and only git")] = False
    allow_shown_tests: Annotated[
        bool, Option("let a description show every test that fails on the base")
    ] = False

    @field_validator("name")
    @classmethod
    def _folder_name(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)*", name):  # it becomes part of an image's name
            raise ValueError(f"{name!r} is not a lower-case name, such as my_app")
        return f"{name.removesuffix('_task')}_task"


class NewTaskSpec(HistoryOptions):
    """Which changes to make one task of."""

    source: Annotated[Name, Option("a path or a git URL", metavar="REPO", positional=True)]
    pr: Annotated[
        Several[Positive], Option("pull requests, by number", metavar="N", many_values=True)
    ] = ()
    range: Annotated[str | None, Option("the commits after A, up to B", metavar="A..B")] = None
    commits: Annotated[
        Several[str], Option("commits or merges", metavar="REV", many_values=True)
    ] = ()
    base: Annotated[
        str | None, Option("(default: the commit before the oldest change)", metavar="REV")
    ] = None
    id: Annotated[Positive | None, Option("the task's id (default: the pull request's number)")] = (
        None
    )
    no_split: Annotated[bool, Option("make one feature of each change")] = False

    @model_validator(mode="after")
    def _one_way_to_name_changes(self) -> Self:
        if len([way for way in (self.pr, self.range, self.commits) if way]) > 1:
            raise ValueError("Give only one of --pr, --range and --commits.")
        return self


class MineSpec(HistoryOptions):
    """Where to search for tasks."""

    source: Annotated[
        Several[Name], Option("paths or git URLs", metavar="REPO", positional=True, repeatable=True)
    ]
    branch: Annotated[str, Option("the history to search", metavar="REV")] = "HEAD"
    since: Annotated[
        Moment | None, Option("only changes written on or after this day", metavar="DATE")
    ] = None
    until: Annotated[
        Moment | None, Option("only changes begun before this day", metavar="DATE")
    ] = None
    window: Annotated[Positive, Option("how far apart a task's changes may be", metavar="DAYS")] = (
        180
    )
    max_tasks: Annotated[
        Positive, Option("for each repository, earlier searches' included", metavar="N")
    ] = 10
    max_features: Annotated[Positive, Option("in one task", metavar="N")] = 6
    min_hard_conflicts: Annotated[
        Count, Option("in one task: pairs that git suggests will need coordination", metavar="N")
    ] = 0
    max_bases: Annotated[
        Positive | None, Option("to build and test, for each repository", metavar="N")
    ] = None
    dry_run: Annotated[
        bool, Option("rank the pools with git alone, and write nothing", logistics=True)
    ] = False

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.max_features < 2:
            raise ValueError("A pair needs two features, so --max-features must be 2 or more.")
        if self.name and len(self.source) > 1:
            raise ValueError("--name is one repository's folder. Leave it out, or give one REPO.")
        return self


class GrowSpec(AuthoringOptions):
    """Which task a model adds a feature to."""

    repo: Annotated[
        str | None, Option("the task's repository, if the dataset has several", "-r")
    ] = None
    task: Annotated[int | None, Option("the task's id, likewise", "-t")] = None
    model: Annotated[str, Option("a LiteLLM name", "-m")]
    attempts: Annotated[Positive, Option("until a feature is kept", metavar="N")] = 1
    step_limit: Annotated[Count, Option("model calls in one run of the agent", metavar="N")] = 100
