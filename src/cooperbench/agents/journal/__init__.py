"""The step journal: writing it while an episode plays, and carrying an episode on from it.

To resume, each agent is run again from its start, and its model, its inbox and its commands answer
from the journal. Its new sandbox then gets the files that the old one had, and it is told what
could not come back. The channels are not replayed: their state is saved with every entry, and is
put back as a whole.
"""

from cooperbench.core.errors import Fault


class CannotResume(Fault):
    """The episode cannot be brought back to where its journal ends. Nothing new was paid for."""


class RetriedInPlace(Fault):
    """A model call failed as often as --retries allows. A new sandbox would not help."""
