"""Name every test and its outcome, from what a test runner reported.

pytest, Jest and Go have machine-readable reports, and unittest is given one. Cargo has none on
stable Rust, so its lines are read, as unittest's are where a runner goes round our hook.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

from cooperbench.records.verdicts import TestOutcome
from cooperbench.sandbox.protocol import REPO

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_DOC_LINE = re.compile(r" \(line \d+\)")
_OUTCOMES: dict[str, TestOutcome] = {
    **dict.fromkeys(("pass", "passed"), "passed"),
    **dict.fromkeys(("fail", "failed"), "failed"),
}


@dataclass(frozen=True)
class ReportedTest:
    name: str
    outcome: TestOutcome
    detail: str = ""


def read(reports: Iterable[bytes], output: str) -> tuple[list[ReportedTest], str]:
    """Every case in the report files, and the output as a person would read it."""
    cases: list[ReportedTest] = []
    output = _COLOUR.sub("", output)
    for report in reports:
        try:
            if report.startswith(b"go\n"):
                go_cases, text = _go(report.decode(errors="replace").removeprefix("go\n"))
                cases += go_cases
                # A runner that captures Go's output may end at a failure, before it prints that.
                if "FAIL" in text and "FAIL" not in output:
                    output += text
            else:
                cases += _junit(report) if report.lstrip().startswith(b"<") else _jest(report)
        except (ElementTree.ParseError, ValueError, KeyError, TypeError, AttributeError):
            continue  # cut short or overwritten: its tests then count as not run
    return cases, output


def read_lines(output: str) -> list[ReportedTest]:
    """The cases of a run that has no report. Submitted code can write such lines too.

    What a test prints lands between its name and its outcome. So the outcomes are taken from the
    list of failures that ends the run. If the process died first, a line that was spoilt is a fail.
    """
    return [*_cargo(output), *_unittest(output)]


def _junit(report: bytes) -> Iterator[ReportedTest]:
    for case in ElementTree.fromstring(report).iter("testcase"):
        file, owner, name = (case.get(key, "") for key in ("file", "classname", "name"))
        module = file.removesuffix(".py").replace("/", ".")
        if not owner:  # a file that could not be collected
            parts = [file or name]
        elif f"{owner}.".startswith(f"{module}."):
            parts = [file, *owner[len(module) :].split("."), name]
        else:
            parts = [owner, name]
        outcome: TestOutcome = "passed"
        detail = ""
        for child in case:
            if child.tag in ("failure", "error"):
                outcome, detail = "failed", child.get("message", "")
                errors = re.findall(r"^E +(.+)", child.text or "", re.MULTILINE)
                if errors and not owner:  # the message says only that collection failed
                    detail = errors[-1]
            elif child.tag == "skipped" and outcome == "passed":
                outcome, detail = "skipped", child.get("message", "")
        if name:
            yield ReportedTest("::".join(filter(None, parts)), outcome, detail)


def _jest(report: bytes) -> Iterator[ReportedTest]:
    for suite in json.loads(report)["testResults"]:
        file = suite["name"].removeprefix(f"{REPO}/")
        if not suite["assertionResults"] and suite["status"] == "failed":
            lines = _COLOUR.sub("", suite.get("message", "")).split()
            yield ReportedTest(file, "failed", " ".join(lines))
        for case in suite["assertionResults"]:
            detail = _COLOUR.sub("", "\n".join(case.get("failureMessages") or []))
            outcome = _OUTCOMES.get(case["status"], "skipped")
            yield ReportedTest(f"{file}::{case['fullName']}", outcome, detail)


def _go(output: str) -> tuple[list[ReportedTest], str]:
    outcomes: dict[str, TestOutcome] = {}
    messages: dict[str, str] = {}
    text = []
    for line in output.splitlines(keepends=True):
        try:
            event = json.loads(line) if line.startswith(('{"Time":', '{"ImportPath":')) else {}
        except ValueError:
            event = {}
        if "Action" not in event:
            text.append(line)
            continue
        printed = str(event.get("Output", ""))
        text.append(printed)
        if "Test" in event:
            name = f"{event.get('Package')}::{event['Test']}"
            if event["Action"] == "run":  # until it says otherwise: the process may die in it
                outcomes[name] = "failed"
            elif event["Action"] in ("pass", "fail", "skip"):
                outcomes[name] = _OUTCOMES.get(event["Action"], "skipped")
            elif printed.strip() and not printed.lstrip().startswith(("===", "---")):
                messages.setdefault(name, printed.strip())
            # Before Go 1.20, output with no line end hides the result that follows it.
            if hidden := re.search(r".--- (PASS|SKIP): (\S+) \(", printed):
                name = f"{event.get('Package')}::{hidden[2]}"
                outcomes[name] = _OUTCOMES.get(hidden[1].lower(), "skipped")
    tests = [ReportedTest(name, each, messages.get(name, "")) for name, each in outcomes.items()]
    return tests, "".join(text)


def _cargo(output: str) -> Iterator[ReportedTest]:
    parts = ["", *re.split(r"  +(?:Running|Doc-tests) (?:unittests )?(\S+)", output)]
    for running, text in zip(parts[::2], parts[1::2], strict=True):
        target = re.sub(r".*/deps/|-[0-9a-f]{16}$", "", running)
        # Since Rust 1.73 the message follows the place, on a line of its own.
        panic = r"^thread '(.+?)' (?:\(\d+\) )?panicked at (?:.*:\n)?(.*)"
        details = dict(re.findall(panic, text, re.M))
        lists = re.findall(r"^failures:\n((?:    .+\n)+)\s*test result: ", text, re.M)
        failed = {line.strip() for listed in lists for line in listed.splitlines()}
        finished = "\ntest result: " in text
        line = r"test (\S+(?: - [^\n]*?\(line \d+\))?)( - [a-z ]+)? \.\.\. (ok\b|ignored\b|)"
        for name, kind, word in re.findall(line, text):
            outcome: TestOutcome = "passed" if word or finished else "failed"
            if name in failed or word == "ignored":
                outcome = "failed" if name in failed else "skipped"
            # A documentation test is named for its line, which any patch may move.
            label = f"{target}::{_DOC_LINE.sub('', name)}{kind}".removeprefix("::")
            yield ReportedTest(label, outcome, details.get(name, ""))


def _unittest(output: str) -> Iterator[ReportedTest]:
    ending = r"-{70}\nRan \d+ tests? in "
    for text, finished in re.findall(rf"(?s)(.+?)(?:({ending})|\Z)", output):
        listing, *tracebacks = text.split("=" * 70 + "\n")
        failed = {}
        for traceback in tracebacks:
            if heading := re.match(r"[A-Z ]+: (\w+) \(([\w.]+)\)", traceback):
                errors = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", traceback, re.MULTILINE)
                failed[_unittest_name(*heading.groups())] = "".join(errors[-1:])
        parts = re.split(r"(test\w*) \(([\w.]+)\)(?= \.\.\. |\n.* \.\.\. )", listing)
        for method, place, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            name = _unittest_name(method, place)
            outcome: TestOutcome = "passed" if finished or rest.endswith("ok\n") else "failed"
            if name in failed:
                outcome = "failed"
            elif re.search(r"(skipped ('.*'|\".*\")|expected failure)\s*$", rest):
                outcome = "skipped"
            yield ReportedTest(name, outcome, failed.get(name, ""))


def _unittest_name(method: str, place: str) -> str:
    """Python 3.11 added the method to the place."""
    return place if place.endswith(f".{method}") else f"{place}.{method}"


def summary_counts(output: str) -> tuple[int, int, int]:
    """Passed, failed and skipped, added up over the summary lines of a runner that names none."""
    summary = r"^(?:=+ |Tests: +|test result: \w+\. )?(\d+ \w+(?:[,;] \d+ \w+)*)"
    totals = {"passed": 0, "failed": 0, "skipped": 0}
    names = {"ignored": "skipped", "error": "failed", "errors": "failed"}
    for line in re.findall(summary, output, re.MULTILINE):
        if re.search(r"\d (passed|failed|skipped)\b", line):
            for number, word in re.findall(r"(\d+) (\w+)", line):
                if (word := names.get(word, word)) in totals:
                    totals[word] += int(number)
    return totals["passed"], totals["failed"], totals["skipped"]


def reference_counts(output: str) -> tuple[int, int]:
    """Passed and failed as the reference tool reads them, faults included, for `--exact`."""
    jest = re.search(r"^Tests:.*\d+ passed.*", output, re.MULTILINE)
    text = jest[0] if jest else output
    if passed := re.search(r"(\d+) passed", text):
        failed = re.search(r"(\d+) failed", text)
        return int(passed[1]), int(failed[1]) if failed else 0
    if "--- PASS:" in output or "--- FAIL:" in output:
        return output.count("--- PASS:"), output.count("--- FAIL:")
    return len(re.findall(r"^ok\s", output, re.M)), len(re.findall(r"^FAIL\s", output, re.M))
