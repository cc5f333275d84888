"""How often solo attempts in the logs pass a feature."""

from collections import defaultdict
from collections.abc import Iterable

from cooperbench.analysis.diagnosis.findings import Cause, SoloAttempts
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.records.results import SOLO, EpisodeResult
from cooperbench.records.rundir import EpisodeDir


class SoloResults:
    def __init__(self, episodes: Iterable[EpisodeDir]) -> None:
        self._records: dict[tuple[str, int, int], list[EpisodeRecord]] = defaultdict(list)
        for episode in episodes:
            record = EpisodeRecord(episode)
            for feature in episode.features if episode.setting == SOLO else ():
                self._records[episode.repo, episode.task_id, feature].append(record)

    def attempts(self, team: EpisodeRecord, cause: Cause) -> SoloAttempts | None:
        """At a feature that fails alone: by the failing seat's model, on the same task files."""
        if not (cause.kind == "fails_alone" and cause.feature_id and team.result):
            return None
        model, passes = _model(team.result, cause.seat), []
        for solo in self._records.get(
            (team.episode.repo, team.episode.task_id, cause.feature_id), []
        ):
            verdict = solo.verdict
            if not (solo.result and verdict) or verdict.error or solo.seats_in_error:
                continue
            records = team.verdict, verdict
            if (
                len({each.provenance.task_checksum for each in records if each and each.provenance})
                > 1
            ):
                continue
            results = dict(zip(verdict.features, verdict.merged, strict=False))
            if _model(solo.result, SOLO) == model and cause.feature_id in results:
                passes.append(results[cause.feature_id].passed)
        return SoloAttempts(passed=sum(passes), attempts=len(passes)) if passes else None


def _model(result: EpisodeResult, seat: str | None) -> str | None:
    own = result.seats.get(seat or "")
    return (own.model if own else None) or result.model
