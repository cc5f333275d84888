"""What the channels tell an episode's journal, and ask of it."""

from collections.abc import Sequence

from cooperbench.sandbox.protocol import Reply


class Recorder:
    """This one records nothing. `journal.episode.EpisodeJournal` is the one that does."""

    def recall_call(self, seat: str, args: Sequence[str]) -> Reply | None:
        """The answer that a call through the door had, if its command is being run again."""
        return None

    def record_call(self, seat: str, args: Sequence[str], reply: Reply) -> None:
        """A call has had its effect. Nothing else has run since."""

    def record_state(self) -> None:
        """The channels have changed in the middle of a call."""

    async def wait_for_snapshot(self, seat: str) -> None:
        """A protocol is about to act in a seat's sandbox."""

    async def record_tree(self, seat: str) -> None:
        """A protocol has acted in a seat's sandbox."""

    def recorded_briefing(self, seat: str) -> str | None:
        """What the protocol added to the seat's task when the episode began."""
        return None
