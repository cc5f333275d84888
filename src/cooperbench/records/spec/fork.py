"""The spec of `fork`."""

import functools
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cooperbench.records.spec.groups import (
    ClusterOptions,
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    SandboxOptions,
)
from cooperbench.records.spec.options import Option
from cooperbench.records.spec.values import Amount, Assignments, Count, Name, Positive, Several

_change = functools.partial(Option, group="changes", repeatable=True)


class ForkSpec(ClusterOptions, SandboxOptions, ProviderOptions, DatasetOptions, LogOptions):
    """Where to cut an episode, and what to change. What is left out is as its run had it."""

    episode: Annotated[
        Path, Option("its folder, here or under --log-dir", metavar="EPISODE", positional=True)
    ]
    name: Annotated[str, Option("the new run's folder under --log-dir", "-n")]
    step: Annotated[Count, Option("keep the seat's first N steps", metavar="N")]
    seat: Annotated[str | None, Option("whose steps are counted (default: the first)")] = None
    repeats: Annotated[Positive, Option("times to play on from there")] = 1
    concurrency: Annotated[Positive, Option("episodes at once", "-c")] = 30
    max_cost: Annotated[Amount | None, Option("for the whole fork", metavar="USD")] = None
    no_auto_eval: Annotated[bool, Option("do not grade episodes as they end")] = False
    agent_config: Annotated[
        dict[str, Any] | Path | None,
        Field(repr=False),
        Option("the run's own, if that held a key", metavar="FILE"),
    ] = None
    trust: Annotated[
        Several[str],
        Option("a plug-in or a server of the run's", metavar="NAME", repeatable=True),
    ] = ()

    drop: Annotated[Several[Positive], _change("a message, by its id", metavar="ID")] = ()
    edit: Annotated[Assignments, _change("a message's text", metavar="ID=TEXT")] = {}
    insert: Annotated[
        Assignments, _change("a message from one seat to another", metavar="FROM:TO=TEXT")
    ] = {}
    note: Annotated[Assignments, _change("for a seat, from no teammate", metavar="SEAT=TEXT")] = {}
    model: Annotated[
        Assignments, _change("another for a seat; --price is then its", metavar="SEAT=MODEL")
    ] = {}
    protocol: Annotated[Name | None, _change("another, which starts afresh", repeatable=False)] = (
        None
    )
    protocol_option: Annotated[Assignments, _change("for it", metavar="NAME=VALUE")] = {}
