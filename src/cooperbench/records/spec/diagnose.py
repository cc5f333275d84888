"""The spec of `diagnose`."""

import functools
from typing import Annotated, Self

from pydantic import model_validator

from cooperbench.records.spec.groups import (
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    SandboxOptions,
)
from cooperbench.records.spec.options import Option, Spec
from cooperbench.records.spec.values import Amount, Name, Positive, Several

_tests = functools.partial(Option, group="test suites")
_models = functools.partial(Option, group="models")


class _DiagnoseOptions(Spec):
    run: Annotated[
        Name,
        Option(
            "a run's name under --log-dir, its path or a bundle", metavar="RUN", positional=True
        ),
    ]
    solo: Annotated[
        Several[Name],
        Option("count this run's solo attempts too", metavar="RUN", repeatable=True),
    ] = ()
    concurrency: Annotated[Positive, Option("episodes at once", "-c", "N", logistics=True)] = 8
    retest: Annotated[
        bool, _tests("run tests, to find each conflict's remedy and the hunks that break a merge")
    ] = False
    test_timeout: Annotated[Positive, _tests("for one suite", metavar="SECONDS")] = 600
    judge: Annotated[
        str | None, _models("add this model's label for each failure", metavar="MODEL")
    ] = None
    resolver: Annotated[
        str | None, _models("with --retest, try this model as the last remedy", metavar="MODEL")
    ] = None
    max_cost: Annotated[Amount | None, _models("stop asking them past this sum", metavar="USD")] = (
        None
    )


class DiagnoseSpec(SandboxOptions, DatasetOptions, ProviderOptions, LogOptions, _DiagnoseOptions):
    """Which run to diagnose, and what may be spent on it."""

    @model_validator(mode="after")
    def _resolver_needs_tests(self) -> Self:
        if self.resolver and not self.retest:
            raise ValueError("--resolver needs --retest: only tests show whether it helped.")
        return self
