"""Which episodes form an arm. The identity of `records/identity.py` decides."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from cooperbench.analysis.arm_names import names_of_arms
from cooperbench.analysis.facts import Facts, changed_tasks
from cooperbench.analysis.matching import Arms, grouped
from cooperbench.errors import InputError
from cooperbench.records.identity import GRADING, Identity, completed, fingerprint, without


def arms_of(episodes: Sequence[Facts]) -> dict[str, list[Facts]]:
    """Episodes by the name of their arm, whatever their run. Solo arms come first."""
    blocks = list(grouped(episodes, lambda e: (*_folder(e), fingerprint(e.conditions))).values())
    blocks.sort(key=len, reverse=True)  # so that an unknown is taken from the most usual
    heads = _with_conditions([block[0] for block in blocks])
    order = {each.path: place for place, each in enumerate(episodes)}

    pooled: dict[Hashable, list[Facts]] = {}
    for head, block in zip(heads, blocks, strict=True):
        filled = [each.with_conditions(head.conditions) for each in block]
        pooled.setdefault(_arm_key(filled[0]), []).extend(filled)
    parts = (part for arm in pooled.values() for part in _on_the_same_files(arm))
    arms = [sorted(part, key=lambda e: order[e.path]) for part in parts]
    arms.sort(key=lambda arm: _rank(arm[0], order[arm[0].path]))
    return {
        name: [replace(each, arm=name) for each in arm]
        for name, arm in zip(names_of_arms(arms), arms, strict=True)
    }


def _on_the_same_files(arm: list[Facts]) -> list[list[Facts]]:
    """Split an arm so that no part has two versions of a task. A run stays whole if it can."""

    def joined(groups: Iterable[list[Facts]]) -> list[list[Facts]]:
        parts: list[list[Facts]] = []
        for group in groups:
            if part := next((each for each in parts if not changed_tasks(each + group)), None):
                part += group
            else:
                parts.append(group)
        return parts

    if not changed_tasks(arm):
        return [arm]
    runs = grouped(arm, lambda e: e.run).values()
    by_version = (grouped(run, lambda e: (e.played_checksum, e.graded_checksum)) for run in runs)
    return joined(part for versions in by_version for part in joined(versions.values()))


def _folder(episode: Facts) -> tuple[tuple[str, str], str | None]:
    return episode.folder, episode.given_name


def _rank(first: Facts, place: int) -> tuple[bool, bool, int, int]:
    return first.source is not None, not first.is_solo, first.arm_number, place


def _arm_key(episode: Facts) -> Hashable:
    if episode.pooled_by_request:  # but no request mixes settings or models, or forks with others
        sizes = len(episode.features), tuple(sorted(episode.players))
        return episode.given_name, episode.setting, sizes, episode.source is None
    return *_label(episode), fingerprint(episode.conditions)


def _label(episode: Facts) -> tuple[str | None, str | None]:
    return episode.given_name, episode.series


def _with_conditions(heads: list[Facts]) -> list[Facts]:
    """Fill in what an unfinished or ungraded episode lacks, from the rest of its arm."""
    heads = _filled(heads, _folder, completed)

    def with_grading(identities: Sequence[Identity]) -> list[Identity]:
        graded = next((each for each in identities if each.keys() & GRADING), identities[0])
        return [each if each.keys() & GRADING else graded for each in identities]

    # A run in which nothing is graded yet joins the runs that are like it in all else.
    return _filled(
        heads, lambda e: (_label(e), fingerprint(without(e.conditions, GRADING))), with_grading
    )


def _filled(
    heads: list[Facts],
    key: Callable[[Facts], Hashable],
    fill: Callable[[Sequence[Identity]], list[Identity]],
) -> list[Facts]:
    conditions: dict[str, Identity] = {}
    for group in grouped(heads, key).values():
        filled = fill([each.conditions for each in group])
        conditions |= {each.path: its for each, its in zip(group, filled, strict=True)}
    return [replace(each, conditions=conditions[each.path]) for each in heads]


def find_arm(arms: Arms, wanted: str) -> str:
    """The arm with this name, or else the only one with these words in its name."""
    if wanted in arms:
        return wanted
    found = [name for name in arms if wanted and wanted in name]
    if len(found) == 1:
        return found[0]
    problem = f"{len(found)} arms have" if found else "No arm has"
    raise InputError(f"{problem} {wanted!r} in the name. The arms are: {'; '.join(arms)}.")
