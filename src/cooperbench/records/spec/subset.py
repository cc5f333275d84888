"""The options of `subset new`."""

import functools
from typing import Annotated, Self

from pydantic import model_validator

from cooperbench.records.spec.groups import (
    DatasetOptions,
    LogOptions,
    SelectionOptions,
    SuiteOptions,
)
from cooperbench.records.spec.options import Option
from cooperbench.records.spec.values import Amount, Count, Name, Positive, Several

_precision = functools.partial(Option, group="precision")


class SubsetSpec(SuiteOptions, SelectionOptions, DatasetOptions, LogOptions):
    name: Annotated[
        Name,
        Option(
            "a name, for <dataset>/subsets/NAME.json, or the path of a .json file", positional=True
        ),
    ]
    pairs: Annotated[Positive | None, Option("how many to draw", metavar="N")] = None
    seed: Annotated[Count, Option("(default: 0)")] = 0
    validated: Annotated[bool, Option("draw only pairs that pass `validate`")] = False
    needs_coordination: Annotated[
        bool, Option("draw only pairs whose gold patches fail when merged as they are")
    ] = False
    narrowest: Annotated[
        bool, _precision("spread the pairs over the tasks, for the narrowest interval")
    ] = False
    max_cost: Annotated[
        Amount | None,
        _precision(
            "in place of --pairs: the narrowest that this buys, once in each arm of the pilot",
            metavar="USD",
        ),
    ] = None
    pilot: Annotated[
        Several[Name],
        _precision(
            "a run that shows what tasks cost and how they vary", metavar="RUN", repeatable=True
        ),
    ] = ()

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.pairs is None) == (self.max_cost is None):
            raise ValueError("Give either --pairs or --max-cost.")
        if self.max_cost is not None and not self.pilot:
            raise ValueError("--max-cost needs --pilot, a run that shows what a pair costs.")
        return self
