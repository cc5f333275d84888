"""Runs in a sandbox in place of `python -m unittest`, which has no report, and writes JUnit XML.

After the tests it runs `canaries.py`, which only the report knows of.
"""

from __future__ import annotations

import io
import os
import re
import runpy
import sys
import unittest
from xml.etree import ElementTree

HOME = "/run/cooperbench"


class Result(unittest.TextTestResult):
    def startTestRun(self) -> None:
        super().startTestRun()
        self.cases: dict[str, ElementTree.Element] = {}

    def note(self, test: unittest.TestCase, outcome: str | None, message: str = "") -> None:
        case = ElementTree.Element("testcase", name=test.id())
        if outcome:  # ascii() leaves no character that XML forbids
            ElementTree.SubElement(case, outcome, message=ascii(message)[1:-1])
        self.cases[test.id()] = case

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.note(test, None)

    def stopTestRun(self) -> None:
        super().stopTestRun()
        for test, _ in self.skipped + self.expectedFailures:
            self.note(test, "skipped")
        for test in self.unexpectedSuccesses:
            self.note(test, "failure", "unexpected success")
        for test, traceback in self.failures + self.errors:
            said = [line for line in traceback.splitlines() if line[:1].strip()]
            errors = [line for line in said if re.match(r"[\w.]+(Error|Exception)\b", line)]
            # A subtest's failure is its test's.
            self.note(getattr(test, "test_case", test), "failure", (errors or said)[-1])
        suite = ElementTree.Element("testsuite")
        suite.extend(self.cases.values())
        ElementTree.ElementTree(suite).write(
            f"{HOME}/reports/{os.getpid()}-{os.urandom(4).hex()}.xml"
        )


class Runner(unittest.TextTestRunner):
    resultclass = Result  # type: ignore[assignment]


if sys.path[0] == "":
    sys.path[0] = os.getcwd()
sys.argv[0] = "python -m unittest"
try:
    unittest.main(module=None, testRunner=Runner)
finally:
    canaries = runpy.run_path(f"{HOME}/canaries.py")["TestTOKEN"]
    Runner(io.StringIO()).run(unittest.defaultTestLoader.loadTestsFromTestCase(canaries))
