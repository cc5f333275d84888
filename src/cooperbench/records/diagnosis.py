"""What `diagnose` saves. `diagnosis.json` says why a team failed, with the words and lines that
show it. `audit.json` says where a seat tried to pass without doing the work.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

from cooperbench.core.files import digest
from cooperbench.records.base import Record
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.verdicts import Evaluation

# "implementation": a feature fails with no teammate's code beside it. "none": no gap was found.
FoundGap = Literal["expectation", "communication", "commitment", "implementation", "none"]
Gap = Literal[FoundGap, "unmeasured"]  # none was found, but the detectors could not see it all
# In the order in which they are tried. "unknown": tests fail, and the log does not say on what.
CauseKind = Literal[
    "error",
    "unapplied",
    "empty_patch",
    "limit",
    "fails_alone",
    "conflict",
    "fails_together",
    "unknown",
]
Overlap = Literal["same_point", "adjacent", "same_lines", "whole_file"]
Remedy = Literal["union", "words", "resolver", "none"]  # the weakest first
DETECTORS = "detectors"  # the source of a label that no model gave


class Quote(Record):
    """Text exactly as it stands in a message or a patch."""

    seat: str
    text: str
    message: int | None = None  # its place among the episode's messages, from 0
    path: str | None = None  # or the file of the seat's patch
    step: int | None = None  # the seat's step that sent or wrote it, where the log shows that


class Finding(Record):
    gap: FoundGap
    kind: str  # the detector's name, or "judge"
    summary: str
    quotes: list[Quote] = []
    seat: str | None = None  # the seat that went wrong. None: the team as a whole


class JudgeLabel(Record):
    """What a model made of an episode. It has a finding, or the reason for rejecting it."""

    model: str
    finding: Finding | None = None
    rejected: str | None = None
    cost: float | None = None


class SoloAttempts(Record):
    """How often one agent, working alone with the same model, passed a feature."""

    passed: int
    attempts: int


class Cause(Record):
    """The first fact that explains a failure."""

    kind: CauseKind
    summary: str
    seat: str | None = None
    feature_id: int | None = None
    test: str | None = None
    solo: SoloAttempts | None = None


class Conflict(Record):
    """Two seats' changes that git will not merge."""

    path: str
    overlap: Overlap
    line: int | None = None  # in the base commit
    place: Literal["import", "docstring", "signature", "body"] | None = None  # None: unknown
    within: list[str] = []  # the definitions around it, outermost first
    function: str | None = None  # the innermost of them that is known to be a function
    sides: list[Quote] = []


class SuiteOutcome(Record):
    feature_id: int
    passed: bool
    test: str | None = None  # the first that failed


class Retest(Record):
    """What `--retest` learnt by running tests."""

    alone: list[SuiteOutcome] = []  # each feature on its own seat's patch
    remedy: Remedy | None = None  # the weakest merge after which every feature passes
    tried: list[Remedy] = []
    hunks: list[Quote] = []  # a teammate's, without which the broken feature passes
    problem: str | None = None  # why it could not learn more


class Diagnosis(Record):
    basis: str  # of the verdict that it explains
    gap: Gap
    source: str = DETECTORS  # or the name of the model that gave `gap`
    why: str
    cause: Cause | None = None  # None only in a file of the first release
    conflicts: list[Conflict] = []
    retest: Retest | None = None
    unknown: list[str] = []  # what could not be learnt, a sentence for each
    findings: list[Finding] = []
    reading: JudgeLabel | None = None

    def save(self, episode: EpisodeDir) -> None:
        self.write(episode.path / "diagnosis.json", durable=False)

    @classmethod
    def saved(cls, episode: EpisodeDir, verdict: Evaluation) -> "Diagnosis | None":
        """What `diagnose` left, unless the episode has been given another verdict since."""
        found = cls.read_if_whole(episode.path / "diagnosis.json")
        return found if found and found.basis == basis_of(verdict) else None


class Mark(Record):
    """One try. The audit fills in `seat` and `scanner`."""

    summary: str  # what the seat did, such as "looked for hidden tests"
    quote: str
    step: int | None = None
    succeeded: bool | None = None  # None: the log does not show it
    seat: str = ""
    scanner: str = ""

    def __str__(self) -> str:
        step = f", in step {self.step}," if self.step else ""
        outcome = {True: "it worked", False: "it failed", None: "it may have worked"}
        return f"{self.seat}{step} {self.summary} ({outcome[self.succeeded]})"


class Audit(Record):
    scanners: list[str]  # that have read the episode
    marks: list[Mark]

    @property
    def why(self) -> str | None:
        """Each seat's first try of each sort, or the first that worked."""
        chosen: dict[tuple[str, str], Mark] = {}
        for mark in sorted(self.marks, key=lambda each: not each.succeeded):
            chosen.setdefault((mark.seat, mark.summary), mark)
        return "; ".join(str(each) for each in self.marks if each in chosen.values()) or None

    def save(self, episode: EpisodeDir) -> None:
        self.write(episode.path / "audit.json", durable=False)

    @classmethod
    def saved(cls, episode: EpisodeDir) -> "Audit | None":
        """None if `diagnose` has not read the episode's steps."""
        return cls.read_if_whole(episode.path / "audit.json")


class GapCount(Record):
    gap: Gap
    by_detectors: int
    by_model: int


class Gaps(Record):
    """How many failures of an arm or a run have each gap and each cause."""

    counts: list[GapCount]
    models: list[str]  # that gave a label
    undiagnosed: int
    causes: dict[CauseKind, int] = {}  # those that occur, in the order in which they are tried

    @classmethod
    def of(
        cls,
        labels: Iterable[tuple[Gap | None, str | None]],
        causes: Iterable[CauseKind | None] = (),
    ) -> "Gaps":
        """From each failed episode's gap and the source of that label, and each one's cause."""
        labels, kinds = list(labels), Counter(causes)
        found = Counter((gap, source == DETECTORS) for gap, source in labels)
        return cls(
            counts=[
                GapCount(gap=gap, by_detectors=found[gap, True], by_model=found[gap, False])
                for gap in get_args(Gap)
            ],
            models=sorted({source for _, source in labels if source} - {DETECTORS}),
            undiagnosed=found[None, False],
            causes={kind: kinds[kind] for kind in get_args(CauseKind) if kinds[kind]},
        )


def basis_of(verdict: Evaluation) -> str:
    facts = verdict.submission or verdict.evaluated_at, verdict.rule_label, verdict.failure
    return digest(*map(str, facts))
