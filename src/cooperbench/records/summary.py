"""`summary.json` and `eval_summary.json`, always rebuilt from the whole run on disk."""

from collections import Counter
from dataclasses import dataclass

from cooperbench.records.base import FORMAT, now, total_cost, write_json
from cooperbench.records.episodes import Episode, Standing, read_episode
from cooperbench.records.rundir import RunDir, logged_cost


@dataclass(frozen=True)
class Tally:
    passed: int
    failed: int
    errors: int
    ungraded: int

    @classmethod
    def of(cls, standings: list[Standing]) -> "Tally":
        counts = Counter(standings)
        return cls(counts["pass"], counts["fail"], counts["error"], counts["ungraded"])

    @property
    def graded(self) -> int:
        return self.passed + self.failed

    @property
    def judged(self) -> int:
        return self.graded + self.errors

    @property
    def rate(self) -> float | None:
        """Errors count against the rate: leaving them out would flatter a broken run."""
        return self.passed / self.judged if self.judged else None

    def __str__(self) -> str:
        parts = [f"{self.passed} of {self.judged}"]
        if self.errors:
            parts.append("1 error" if self.errors == 1 else f"{self.errors} errors")
        if self.ungraded:
            parts.append(f"{self.ungraded} ungraded")
        counts = ", ".join(parts)
        return counts if self.rate is None else f"{self.rate:.1%} ({counts})"


@dataclass(frozen=True)
class Summary:
    run: RunDir
    rows: list[Episode]
    cost_set_aside: float | None
    cost_of_builds: float | None = 0.0

    @property
    def cost(self) -> float | None:
        """All that the run has paid, failed attempts and the resolver included."""
        own = (row.own_cost for row in self.rows)
        return total_cost([self.cost_set_aside, self.cost_of_builds, *own])

    @property
    def tally(self) -> Tally:
        return Tally.of([row.outcome for row in self.rows])

    def groups(self) -> dict[tuple[str, str], Tally]:
        """A tally for each arm and rule. Rows without a verdict count under every rule."""
        tallies = {}
        for arm in dict.fromkeys(map(_arm_of, self.rows)):
            rows = [row for row in self.rows if _arm_of(row) == arm]
            for rule in sorted({row.rule for row in rows if row.rule}) or [""]:
                standings = [row.outcome for row in rows if row.rule in (rule, None)]
                tallies[arm, rule] = Tally.of(standings)
        return tallies


def _arm_of(row: Episode) -> str:
    """A swap's own and swapped partners share a folder, and a rate of both would mean nothing."""
    is_swapped = row.source and row.source.kind == "swap"
    return row.given_name if is_swapped and row.given_name else row.arm


def summarize(run: RunDir) -> Summary:
    """Verdicts count as they are logged, as they do in the reference tool's own summaries."""
    config = run.config()
    rows = [read_episode(each, run.name, config, as_logged=True) for each in run.episodes()]
    builds = total_cost(logged_cost(build.events_file) for build in run.builds())
    return Summary(run, rows, run.cost_set_aside(), builds)


def write_summaries(run: RunDir) -> Summary:
    summary = summarize(run)
    rows, tally = summary.rows, summary.tally
    head = {"format": FORMAT, "run_name": run.name}
    counts = {
        "passed": tally.passed,
        "failed": tally.failed,
        "errors": tally.errors,
        "skipped": tally.ungraded,
        "pass_rate": tally.rate,
    }
    settings = {_arm_of(row): row.setting for row in rows}
    groups = [
        {"arm": arm, "setting": settings[arm], "rule": rule, **vars(group), "pass_rate": group.rate}
        for (arm, rule), group in summary.groups().items()
    ]
    graded = any(row.rule for row in rows)

    if not _reference_summary(run):
        write_json(
            run.path / "summary.json",
            {
                **head,
                "completed_at": now(),
                "pass_rate": tally.rate if graded else None,
                "total_tasks": len(rows),
                "completed": sum(row.finished for row in rows),
                "skipped": 0,
                "failed": sum(not row.finished for row in rows),
                "total_cost": summary.cost,
                "total_time_seconds": sum(row.seconds + (row.waited_seconds or 0) for row in rows),
                **({"eval": {"total_evaluated": tally.judged, **counts}} if graded else {}),
                "groups": groups,
                "results": [
                    {
                        "task": row.label,
                        **_place(row),
                        "status": "done" if row.finished else "error",
                        "cost": row.cost,
                        "eval": None if row.outcome == "ungraded" else row.outcome,
                    }
                    for row in rows
                ],
            },
        )
    if graded:
        results = [
            {
                "run": row.label,
                **_place(row),
                "status": "skip" if row.outcome == "ungraded" else row.outcome,
            }
            for row in rows
        ]
        write_json(
            run.path / "eval_summary.json",
            {**head, "evaluated_at": now(), "total_runs": len(rows), **counts}
            | {"groups": groups, "results": results},
        )
    return summary


def _reference_summary(run: RunDir) -> bool:
    """Whether the reference tool made this run. Its `summary.json` cannot be rebuilt, so stays."""
    config = run.config()
    return (config is None or not config.format) and (run.path / "summary.json").exists()


def _place(row: Episode) -> dict[str, object]:
    error = {"error": row.why} if row.outcome == "error" else {}
    return {"arm": row.arm, "setting": row.setting, "repeat": row.repeat, **error}
