"""Whose doing the end of a seat is: the agent's, a limit's, a provider's or the harness's."""

import errno
import traceback

from cooperbench.agents.models.meter import LimitReached
from cooperbench.agents.models.protocol import ContextTooLong, PromptRefused
from cooperbench.core.errors import Fault, InputError, describe
from cooperbench.records.results import Ending
from cooperbench.sandbox.protocol import ResourceLimit

_MACHINE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)


def ending_of(error: BaseException | None) -> tuple[Ending, str | None]:
    """The ending, and its cause, for what an agent's `run` raised. "fault" spoils the episode."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case None:
            return "submitted", None
        case LimitReached():
            return error.ending, str(error)
        case ResourceLimit():
            return "resource_limit", str(error)
        case PromptRefused():
            return "refused", str(error)
        case ContextTooLong():
            return "context_limit", str(error)
        case Fault() | InputError():
            return "fault", describe(error)
        case OSError() if error.errno in _MACHINE_ERRORS or _raised_by_the_harness(error):
            return "fault", describe(error)
    return "crashed", describe(error)


def _raised_by_the_harness(error: BaseException) -> bool:
    """Whether the harness's code was running, and not a plug-in's own that it had called."""
    ours = [
        frame.f_globals.get("__name__", "").startswith("cooperbench.")
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    while ours and ours[0]:  # the frames that started the agent
        ours.pop(0)
    return not ours or any(ours)
