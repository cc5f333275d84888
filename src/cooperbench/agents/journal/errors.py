"""The faults that the journal gives a meaning to."""

from cooperbench.core.errors import Fault


class CannotResume(Fault):
    """The episode cannot be brought back to where its journal ends. Nothing new was paid for."""


class RetriedInPlace(Fault):
    """A model call failed as often as --retries allows. A new sandbox would not help."""
