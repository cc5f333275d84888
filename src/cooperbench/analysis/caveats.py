"""Warnings: what a reader must know before quoting a figure. What arms vary on purpose is none."""

from collections.abc import Iterator, Sequence

from cooperbench.analysis.arm_figures import error_counts
from cooperbench.analysis.arms import varying
from cooperbench.analysis.estimates import changed_tasks, complete_pairs, grouped, rounds_of, tally
from cooperbench.analysis.table import names_of
from cooperbench.core.text import listed, one_line
from cooperbench.records.config import RunConfig
from cooperbench.records.episodes import Episode
from cooperbench.records.rundir import RunDir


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
            counts = tally(arm)
            found.append(
                f"{arm[0].arm} has {suspect} suspect among its {counts.passed} passes, which may "
                f"not have done the work. It passes {counts.rate:.1%} with them and "
                f"{(counts.passed - suspect) / counts.judged:.1%} without. `export` says which."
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
            yield (
                f"{arm[0].arm} has nothing but errors, so its rate says nothing of the agents. "
                f"The most common: {commonest_error(arm)}"
            )
    episodes = [each for arm in arms for each in arm]
    if errors := [each for each in episodes if each.outcome == "error"]:
        yield " ".join(_errors_and_advice(episodes, errors))
    if standing := sum(each.graded and each.error_kind is not None for each in episodes):
        yield (
            f"In {standing} of the graded episodes a seat never started or was cut short. "
            "Their verdicts stand as logged, although the agents did not cause them."
        )


def _errors_and_advice(episodes: Sequence[Episode], errors: Sequence[Episode]) -> Iterator[str]:
    """It advises only what would work on these runs."""
    yield f"Errors count as failures, and there {f'are {len(errors)}' if errors[1:] else 'is 1'}."
    broken = [each for each in rounds_of(episodes) if all(e.outcome == "error" for e in each)]
    if broken and len(errors) < len(episodes):
        yield f"There is nothing but errors in {names_of_rounds(broken, episodes)}."
    if any(each.series is None for each in errors):  # we cannot resume the reference tool's runs
        yield "Resume the run to play them again."
    if pairs := len(complete_pairs(episodes)):
        kept = f"{pairs} of the {len({each.pair for each in episodes})} pairs"
        yield f"--complete leaves out every error, and keeps {kept}."
    elif any(each.graded for each in episodes):
        yield "The rates without errors leave them out."


def names_of_rounds(rounds: Sequence[Sequence[Episode]], episodes: Sequence[Episode]) -> str:
    """A run's name stands for its rounds, if they are all that `episodes` has of it."""
    whole = grouped(episodes, lambda e: e.run)
    chosen = grouped((episode for each in rounds for episode in each), lambda e: e.run)
    names = [
        e.run
        if len(chosen[e.run]) == len(whole[e.run])
        else f"{e.run} ({e.arm}, repeat {e.repeat})"
        for e, *_ in rounds
    ]
    return listed(names, most=20)


def commonest_error(arm: Sequence[Episode]) -> str:
    reason = max(error_counts(arm), key=lambda each: each.as_errors).example or ""
    return one_line(reason, 200)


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
