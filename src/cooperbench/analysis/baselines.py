"""Which solo arms are a team's baseline: those played under the same conditions as its members."""

from collections.abc import Sequence
from dataclasses import dataclass

from cooperbench.analysis.arm_names import differences_in_words
from cooperbench.analysis.contrasts import name_of
from cooperbench.analysis.facts import Facts, changed_tasks, player
from cooperbench.analysis.matching import Arms, Match
from cooperbench.records.identity import Identity, differences, members


@dataclass(frozen=True)
class Baselines:
    matches: dict[str, Match]  # solo first, by the team's name
    warnings: list[str]  # why a team has no deficit, or a doubtful one

    @classmethod
    def of(cls, arms: Arms) -> "Baselines":
        played = [arm for arm in arms.values() if arm[0].source is None]
        solos = [arm for arm in played if arm[0].is_solo]
        found = cls({}, [])
        for team in played:
            if solos and not team[0].is_solo:
                found._add(team, solos)
        return found

    def _add(self, team: Sequence[Facts], solos: Sequence[Sequence[Facts]]) -> None:
        name, baseline = team[0].arm, list[Facts]()
        for member in members(team[0].conditions):
            fitting = [solo for solo in solos if not differences(solo[0].conditions, member)]
            if not fitting:
                self.warnings.append(f"{name} has no deficit: {_why_none(member, solos)}")
                return
            fitting.sort(key=lambda solo: _closeness(solo, team), reverse=True)
            baseline += fitting[0]
            if fitting[1:] and _closeness(fitting[0], team)[:2] == _closeness(fitting[1], team)[:2]:
                self.warnings.append(
                    f"{name} is set against {fitting[0][0].arm}, but {fitting[1][0].arm} would "
                    "fit too. Pool them with --arm, or choose one with --against."
                )
        match = Match.of(baseline, team)
        if match.is_measured:
            self.matches[name] = match
        else:
            same = " on the same task files" if changed_tasks([*baseline, *team]) else ""
            self.warnings.append(
                f"{name} has no deficit: no pair is graded{same} both in it and in "
                f"{name_of(baseline)}."
            )


def _closeness(solo: Sequence[Facts], team: Sequence[Facts]) -> tuple[bool, bool, int]:
    """Prefer an arm with results on the team's pairs, then one of its run, then the larger."""
    pairs, runs = {each.pair for each in team}, {each.run for each in team}
    changed = changed_tasks([*solo, *team])
    shared = sum(e.graded and e.pair in pairs and e.pair[:2] not in changed for e in solo)
    return shared > 0, any(each.run in runs for each in solo), shared


def _why_none(member: Identity, solos: Sequence[Sequence[Facts]]) -> str:
    who = player(member.get("agent"), member.get("model"))
    same_player = [solo[0] for solo in solos if solo[0].players[0] == who]
    if not same_player:
        return f"there is no solo arm of {who}."
    nearest = min(same_player, key=lambda solo: len(differences(solo.conditions, member)))
    listed = "; ".join(differences_in_words(nearest.conditions, member))
    return (
        f"{nearest.arm} differs from it in {listed}, so a gap need not come from teamwork. "
        "--against compares them all the same."
    )
