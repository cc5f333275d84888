"""The options of `swap`."""

from typing import Annotated

from cooperbench.records.spec.groups import ClusterOptions, SuiteOptions
from cooperbench.records.spec.options import Option
from cooperbench.records.spec.reports import ArmOptions


class SwapSpec(ClusterOptions, SuiteOptions, ArmOptions):
    name: Annotated[str, Option("the new run's folder under --log-dir", "-n", logistics=True)]
    rule: Annotated[
        str | None,
        Option(
            "standard, strict, paper or reference (default: each arm's own)", group="test suites"
        ),
    ] = None
