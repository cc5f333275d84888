"""What each seat did and what the seats told each other, in one form for every kind of log."""

from cooperbench.analysis.transcript.messages import LoggedMessage, messages_of
from cooperbench.analysis.transcript.steps import Call, Step, steps_of

__all__ = ["Call", "LoggedMessage", "Step", "messages_of", "steps_of"]
