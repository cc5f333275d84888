"""Play an episode on from one of its steps."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from typing import Any

from cooperbench.api.blocking import blocking
from cooperbench.api.calls import play
from cooperbench.api.runs import Run
from cooperbench.operations.fork import prepare_fork
from cooperbench.operations.process import prepare_process
from cooperbench.records.episodes import Episode
from cooperbench.records.spec.fork import ForkSpec


async def afork(
    episode: Episode | str | os.PathLike[str],
    *,
    step: int,
    name: str,
    seat: str | None = None,
    drop: Sequence[int] = (),
    edit: Mapping[int, str] | None = None,
    insert: Mapping[str, str] | None = None,
    note: Mapping[str, str] | None = None,
    model: Mapping[str, str] | None = None,
    repeats: int = 1,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Keep a seat's first `step` steps and play on, as `cooperbench fork` does.

    `drop` and `edit` name messages by id, `insert` has texts by "FROM:TO", and `note` and `model`
    are by seat. `options` are `protocol` and the command's other flags. The same call resumes it.
    """
    prepare_process()
    place = {"episode": episode.path if isinstance(episode, Episode) else episode, "seat": seat}
    edits = {str(id): text for id, text in (edit or {}).items()}
    changes = {"drop": drop, "edit": edits, "insert": insert, "note": note, "model": model}
    spec = ForkSpec.of(
        {**place, "step": step, "name": name, "repeats": repeats} | changes | options
    )
    return await play(await asyncio.to_thread(prepare_fork, spec), quiet=quiet)


fork = blocking(afork)
