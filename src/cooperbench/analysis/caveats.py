"""Warnings: what a reader must know before quoting a figure. What arms vary on purpose is none."""

from collections.abc import Iterator, Sequence

from cooperbench.analysis.arm_figures import error_counts
from cooperbench.analysis.arms import varying
from cooperbench.analysis.estimates import changed_tasks, tally
from cooperbench.analysis.table import names_of
from cooperbench.records.config import RunConfig
from cooperbench.records.episodes import Episode
from cooperbench.records.rundir import RunDir

_MOST_NAMED = 6


def warnings_for(runs: Sequence[RunDir], arms: Sequence[Sequence[Episode]]) -> list[str]:
    episodes = [each for arm in arms for each in arm]
    found = [*_about_datasets(runs, episodes), *_about_conditions(arms), *_about_errors(arms)]
    if derived := [arm[0].arm for arm in arms if arm[0].source]:
        found.append(
            f"These arms are made from other runs, and are no benchmark scores: {listed(derived)}."
        )
    starts = sorted({start for each in episodes if (start := _starting_point(each))})
    if len(starts) > 1:
        found.append(f"The forks begin at different points: {listed(starts)}.")
    for arm in arms:
        if suspect := sum(each.outcome == "pass" and bool(each.suspect) for each in arm):
            found.append(
                f"{arm[0].arm} has {suspect} suspect among its {tally(arm).passed} passes: the "
                "code could pass tests without doing the work. They count, and `export` says which."
            )
    if loose := sum(not each.isolated for each in episodes):
        found.append(
            f"In {loose} of the episodes an agent made its own sandbox, so the harness's limits "
            "and isolation did not hold."
        )
    return found


def about_rules(compared: Sequence[Sequence[Episode]]) -> list[str]:
    """For teams that are set against each other: another rule alone can make a difference."""
    by_rule: dict[str, list[str]] = {}
    for arm in compared:
        for rule in sorted({each.rule for each in arm if each.rule and each.is_team}):
            by_rule.setdefault(rule, []).append(arm[0].arm)
    if len(by_rule) < 2:
        return []
    sides = "; ".join(f"{rule} in {listed(names)}" for rule, names in by_rule.items())
    return [f"The compared teams are graded by different rules: {sides}."]


def listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    separator = "; " if any("," in name for name in names) else ", "
    return separator.join(names[:_MOST_NAMED]) + more


def _about_datasets(runs: Sequence[RunDir], episodes: Sequence[Episode]) -> Iterator[str]:
    configs = [run.config() or RunConfig() for run in runs]
    by_revision: dict[str, list[str]] = {}
    for name, config in zip(names_of(runs), configs, strict=True):
        if config.dataset_revision:
            by_revision.setdefault(config.dataset_revision, []).append(name)
    if len(by_revision) > 1:
        sides = "; ".join(f"{each} in {listed(names)}" for each, names in by_revision.items())
        yield f"The runs differ in dataset revision: {sides}."
    if changed := [f"{repo}/{task_id}" for repo, task_id in sorted(changed_tasks(episodes))]:
        yield (
            f"The descriptions or tests of these tasks differ between episodes: {listed(changed)}. "
            "Episodes on different files are never pooled, paired or compared."
        )


def _about_conditions(arms: Sequence[Sequence[Episode]]) -> Iterator[str]:
    for arm in arms:
        if arm[0].pooled_by_request and (names := varying(each.conditions for each in arm)):
            yield f"{arm[0].arm} pools runs that differ in {listed(names)}."
    vague = [arm[0].arm for arm in arms if any(each.series and not each.source for each in arm)]
    if vague and len({each.run for arm in arms for each in arm}) > 1:
        yield (
            f"The logs of {listed(vague)} record few conditions. Their limits, prompts, channels "
            "and task files are unknown, and may differ from run to run."
        )


def _about_errors(arms: Sequence[Sequence[Episode]]) -> Iterator[str]:
    for arm in arms:
        counts = tally(arm)
        if counts.errors and counts.errors == counts.judged:
            reason = max(error_counts(arm), key=lambda each: each.as_errors).example or ""
            yield (
                f"{arm[0].arm} has nothing but errors, so its rate says nothing of the agents. "
                f"The most common: {' '.join(reason.split())[:200]}"
            )
    episodes = [each for arm in arms for each in arm]
    if errors := tally(episodes).errors:
        yield (
            f"Errors count as failures, and there {'is 1' if errors == 1 else f'are {errors}'}. "
            "Resume the run, or leave their pairs out with --complete."
        )
    if standing := sum(each.graded and each.error_kind is not None for each in episodes):
        yield (
            f"In {standing} of the graded episodes a seat never started or was cut short. "
            "Their verdicts stand as logged, although the agents did not cause them."
        )


def _starting_point(episode: Episode) -> str | None:
    """Where a fork left its source, in words. None for any other episode."""
    source = episode.source
    if source is None or source.kind != "fork":
        return None
    origins = dict.fromkeys(f"{e.run} ({e.arm}, repeat {e.repeat})" for e in source.seats.values())
    step = " ".join(
        f"{key} {source.change[key]}" for key in ("seat", "step") if key in source.change
    )
    return f"{', '.join(origins)} at {step}" if step else ", ".join(origins)
