"""`feature.md`: the behaviour and the interface that the tests need, without the solution."""

import re
from collections.abc import Sequence

from cooperbench.authoring import paths
from cooperbench.authoring.cases import NewTests
from cooperbench.authoring.context import AuthoringContext
from cooperbench.authoring.drafts import BaseCommit, Draft, distinctive
from cooperbench.authoring.history import Commit, Contribution, GitHistory
from cooperbench.authoring.layout import render
from cooperbench.authoring.moving import Unfit
from cooperbench.core.git import ABSENT
from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import Feature
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.fairness import find_unstated

_SHORTEST_DESCRIPTION = 40
_WORDS_WITHOUT_EXAMPLE = 100  # where the authors wrote fewer, a draft shows one of the tests
_LONGEST_DOCUMENTATION = 80  # lines
NONE_HIDDEN = "No test would stay hidden"
_DECLARED = re.compile(
    r"^\s*(?:(?:export|default|async|pub\S*) )*"
    r"(?:def|class|func(?: \([^)]*\))?|function|fn|type|struct|enum|interface) +(\w+)",
    re.MULTILINE,
)
# A parameter, a field, a constant or a method.
_BOUND = r"\b([A-Za-z_]\w{2,}) *(?::|=(?!=))|^\s*([A-Za-z_]\w{2,})(?:\(| +[\w*\[\].]+$)"
_CHORE = re.compile(
    r"\* .*\b(lint\w*|flake8?|mypy|typos?|changelog|readme)\b|.*\bpre-commit\.ci\b", re.IGNORECASE
)
_NO_PROSE = re.compile(
    r"<!--.*?-->|^```(?:diff|patch|suggestion)\b.*?^```"
    r"|^[ \t]*(?:[\w-]+-by:|Change-Id:|[-*] \[[ x]\]|-{5,}$)[^\n]*",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)


def leaks(description: str, gold: bytes) -> list[str]:
    """The lines of the solution that a description holds, however it wraps or indents them."""
    text = " ".join(description.split())
    return [line for line in distinctive(patchfile.added_lines(gold)) if line in text]


def description_problem(
    description: str, gold: bytes, tests: NewTests | None = None, names: Sequence[str] = ()
) -> str | None:
    """Why a model's description cannot be used, if there is a reason."""
    if len(description.strip()) < _SHORTEST_DESCRIPTION:
        return "The description is missing, or too short to describe a feature."
    if leaked := leaks(description, gold):
        return f"The description holds a line of the solution: {leaked[0]}"
    if tests and tests.are_all_shown_by(description):
        return "The description quotes every test that fails on the base."
    if missing := [name for name in names if name not in description]:
        return f"The description leaves out names that the tests use: {', '.join(missing)}."
    return None


async def check_draft_hides_a_test(
    context: AuthoringContext, draft: Draft, tests: NewTests
) -> None:
    """Raise Unfit unless a draft description can say enough, and keep a failing test hidden."""
    said = " ".join([*await _authors_text(context, draft), await _documentation(context, draft)])
    if tests.are_all_shown_by(said):
        raise Unfit(f"{NONE_HIDDEN}: its authors' text quotes all that fail on the base.")
    if _needs_example(said) and not tests.example(said):
        raise Unfit(
            f"{NONE_HIDDEN}: its draft needs one, and no other is seen to fail on the base."
        )


def _needs_example(said: str) -> bool:
    return len(said.split()) < _WORDS_WITHOUT_EXAMPLE


async def describe(
    context: AuthoringContext,
    base: BaseCommit,
    draft: Draft,
    feature: Feature,
    collector: EvidenceCollector,
) -> tuple[str, bool]:
    """The text of `feature.md`, and whether a model wrote it. It ends with what the tests rely on.

    One of the tests that fail on the base stays hidden, except with `--allow-shown-tests`.
    """
    needed = await find_unstated(collector, feature, description="", confirm=False)
    interface = render("interface.md", needed=needed)
    new_tests, may_show_all = await NewTests.of(collector, feature), context.spec.allow_shown_tests
    title, story = await _authors_text(context, draft)
    gold, tests = feature.gold_patch, feature.tests_patch
    new, known = await _names(base, draft, gold, tests)

    async def accept(answer: str) -> str:
        if reason := description_problem(answer, gold, None if may_show_all else new_tests, new):
            raise Unfit(reason)
        return f"{answer}\n"

    patches = {"gold": gold.decode(errors="replace"), "tests": tests.decode(errors="replace")}
    prompt = render("describe.md", title=title, story=story, names=new, **patches)
    if text := await context.ask("description", prompt, accept):
        return text + interface, True
    files = [path for path in patchfile.paths(gold) if path in draft.sources]
    documentation = await _documentation(context, draft)
    said = f"{title} {story} {documentation}"
    text = render(
        "draft.md",
        title=title,
        story=story,
        documentation=documentation,
        cases=new_tests.titles,
        example=new_tests.example(said, may_be_last=may_show_all) if _needs_example(said) else "",
        new=new,
        known=known,
        files=files,
    )
    while leaked := leaks(text, gold):
        text = _without(max(leaked, key=len), text)
    if new_tests.are_all_shown_by(text) and not may_show_all:
        for line in new_tests.failing[-1].checks:
            text = _without(line, text)
    return (text + interface).encode(errors="replace").decode(), False


def _without(line: str, text: str) -> str:
    return re.sub(r"\s+".join(map(re.escape, line.split())), "[…]", text)


async def _authors_text(context: AuthoringContext, draft: Draft) -> tuple[str, str]:
    """A title, and what the authors said: in the pull request, the commits and the changelog."""
    origin, history, github = draft.origin, context.history, context.github
    own = [commit for commit in origin.commits if len(commit.parents) == 1]
    telling = [commit for commit in own if await _changes_source(history, commit)] or own
    said = [text for commit in telling for text in (commit.subject, _without_chores(commit))]
    if (last := origin.commits[-1]) not in own:  # a merge has the title in its body or its subject
        subject = "" if last.subject.startswith("Merge ") else last.subject
        said = [subject, last.body, *said]
    # A pull request's text is about all its features, so a part is better off with its commits'.
    if github and draft.split != "commits" and (request := await github.pull_request(origin)):
        said = [request.title, request.body or "", *said]
    said.append("\n".join(await history.added_lines(origin, paths.CHANGELOG.search)))
    cleaned = (_NO_PROSE.sub("", text.replace("\r\n", "\n")).strip() for text in said)
    parts = dict.fromkeys(re.sub(r" *\(#\d+\)$", "", text) for text in cleaned if text)
    title, _, story = "\n\n".join(parts).partition("\n")
    if draft.title:
        title, story = draft.title, f"This is one part of a larger change: {title}\n{story}"
    return title, re.sub(r"\n{3,}", "\n\n", story).strip()


def _without_chores(commit: Commit) -> str:
    """The body of a squashed branch lists its commits, the repeated and the trivial ones too."""
    title = re.sub(r" *\(#\d+\)$", "", commit.subject)
    seen, lines = {f"* {title}"}, []
    for line in commit.body.splitlines():
        if not (line in seen or _CHORE.match(line)):
            lines.append(line)
        if line.startswith("* "):
            seen.add(line)
    return "\n".join(lines)


async def _changes_source(history: GitHistory, commit: Commit) -> bool:
    """The messages of a branch's other commits are about its tests, its docs or its review."""
    edits = await history.edits(Contribution(commit.parents[0], (commit,)))
    return any(paths.kind(edit.path) == "source" for edit in edits)


async def _documentation(context: AuthoringContext, draft: Draft) -> str:
    if draft.title:  # a part of a change, whose documentation is about every part
        return ""
    lines = await context.history.added_lines(draft.origin, paths.is_manual)
    if lines[_LONGEST_DOCUMENTATION:]:
        lines[_LONGEST_DOCUMENTATION:] = ["[…]"]
    return "\n".join(lines).strip("\n")


async def _names(
    base: BaseCommit, draft: Draft, gold: bytes, tests: bytes
) -> tuple[list[str], list[str]]:
    """The names that the new tests use: those that the solution brings, and those it changes."""
    blobs = [base.files.get(path, (ABSENT, "")) for path in sorted(draft.sources)]
    old = [await base.repository.read(blob) for mode, blob in blobs if mode.startswith("100")]
    before = b"\n".join(old).decode(errors="replace")
    solution, testing = _code(patchfile.added_lines(gold)), _code(patchfile.added_lines(tests))
    used = set(re.findall(r"\w+", testing))
    # A name that the tests bind for themselves only happens to be in the solution too.
    used -= set(re.findall(r"^\s*(\w+) +:?= ", testing, re.MULTILINE))
    brought = _DECLARED.findall(solution)
    brought += map("".join, re.findall(_BOUND, solution, re.MULTILINE))
    reached = re.findall(r"\.(\w+)|(\w+) *[=:]", testing)
    outward = {"".join(each) for each in reached} | set(_DECLARED.findall(solution))
    outward |= {name for name in used if name[0].isupper() and name not in ("True", "False")}
    new = (used & outward & set(brought)) - set(re.findall(r"\w+", before))
    return sorted(new), sorted(used & set(_DECLARED.findall(_code([before]))))


def _code(lines: Sequence[str]) -> str:
    """The lines without comments and strings, whose words are not names."""
    noise = r'""".*?"""|"[^"\n]*"|\'[^\'\n]*\'|(?:#(?!\[)|//)[^\n]*'
    return re.sub(noise, "", "\n".join(lines), flags=re.DOTALL)
