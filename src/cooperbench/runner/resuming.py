"""One attempt at an episode: from where its journal ends if that can be, or else from its start."""

import asyncio
from collections.abc import Callable

from cooperbench.agents.journal import CannotResume
from cooperbench.agents.journal.rewind import Past, conditions_digest
from cooperbench.core.errors import InputError
from cooperbench.records.rundir import RunDir
from cooperbench.runner.executor import Slot
from cooperbench.runner.plan import Job


async def attempt(
    run: RunDir, job: Job, slot: Slot, say: Callable[[str], None], *, afresh: bool
) -> Exception | None:
    """Play the job's episode, and give the fault that spoilt it, if any."""
    folder = job.folder
    past = Past() if afresh else await asyncio.to_thread(Past.read, folder)
    reason = past.obstacle(conditions_digest(job.experiment, job.pair))
    if not past.entries or (reason and not past.steps and not past.source):  # no step is lost
        run.set_aside(folder)
        return await slot.play(Past())

    if not reason:
        if not past.is_new_fork:
            say(f"{folder.label} resumes, with {past.steps} of its steps kept.")
        await asyncio.to_thread(past.write, folder)
        fault = await slot.play(past)
        if not isinstance(fault, CannotResume):
            return fault
        reason = str(fault)
    if past.source:  # from its start, it would be another experiment
        return InputError(f"The fork of {folder.label} cannot be played: {reason}.")
    say(f"{folder.label} starts again, because {reason}.")
    run.set_aside(folder)
    past = Past.restarting(reason)
    await asyncio.to_thread(past.write, folder)
    return await slot.play(past)
