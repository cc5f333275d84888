"""Which episodes form an arm, what it is called, and which solo arms are a team's baseline."""

from collections.abc import Sequence
from dataclasses import replace

from cooperbench.analysis.facts import Facts
from cooperbench.analysis.matching import Arms, Match, grouped
from cooperbench.errors import InputError
from cooperbench.records.results import SOLO


def arms_of(episodes: Sequence[Facts]) -> dict[str, list[Facts]]:
    """Episodes made alike, whatever their run, solo first. A name says only what sets it apart."""
    groups = grouped(
        episodes, lambda e: (e.setting, tuple(sorted(e.players)), e.protocol, e.messaging, e.git)
    )
    teams = [key for key in groups if key[0] != SOLO]
    several = len({player for key in groups for player in key[1]}) > 1
    sizes = len({len(key[1]) for key in teams}) > 1
    protocols, channels, gits = (len({key[n] for key in teams}) > 1 for n in (2, 3, 4))
    arms = {}
    for key in sorted(groups, key=lambda key: (key[0] != SOLO, str(key))):
        setting, players, protocol, messaging, git = key
        details = []
        if several:
            details.append(" + ".join(players) if len(set(players)) > 1 else players[0])
        if setting != SOLO:
            details += [f"{len(players)} seats"] * sizes
            details += [f"protocol {protocol}"] * protocols
            details += ["no messages"] * (channels and not messaging)
            details += ["git"] * (gits and git)
        name = f"{setting} ({', '.join(details)})" if details else setting
        arms[name] = [replace(each, arm=name) for each in groups[key]]
    return arms


def against_solo(arms: Arms) -> dict[str, tuple[str, Match]]:
    """For each team: the name of its members' solo episodes, and its match with them."""
    solos = {name: arm for name, arm in arms.items() if arm[0].setting == SOLO}
    matches = {}
    for name, team in arms.items():
        if name not in solos:
            members = [solo for solo, arm in solos.items() if arm[0].players[0] in team[0].players]
            match = Match.of([each for solo in members for each in solos[solo]], team)
            if match.is_measured:
                matches[name] = " and ".join(members), match
    return matches


def find_arm(arms: Arms, wanted: str) -> str:
    """The arm with this name, or else the only one with these words in its name."""
    if wanted in arms:
        return wanted
    found = [name for name in arms if wanted and wanted in name]
    if len(found) == 1:
        return found[0]
    problem = f"{len(found)} arms have" if found else "No arm has"
    raise InputError(f"{problem} {wanted!r} in the name. The arms are: {'; '.join(arms)}.")


def rivals(arms: Arms) -> dict[str, list[Sequence[Facts]]]:
    """The groups of arms that play one game with different agents or models, by the game's name."""
    games: dict[str, list[Sequence[Facts]]] = {}
    for arm in arms.values():
        games.setdefault(arm[0].setting, []).append(arm)
    return {
        name: group
        for name, group in games.items()
        if len({tuple(sorted(arm[0].players)) for arm in group}) > 1
    }
