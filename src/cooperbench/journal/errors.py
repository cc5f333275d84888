"""The one way in which resuming fails."""

from cooperbench.errors import Fault


class CannotResume(Fault):
    """The episode cannot be brought back to where its journal ends. Nothing new was paid for."""
