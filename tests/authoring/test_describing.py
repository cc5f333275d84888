"""What a draft description tells an agent."""

from pathlib import Path

import pytest

from cooperbench.authoring import cases
from cooperbench.authoring.cases import Case, NewTests
from cooperbench.authoring.describing import description_problem
from cooperbench.grading import fairness
from cooperbench.grading.evidence import SuiteRun
from tests.support.histories import step, suite

TESTS = suite(
    keeps_small_letters_as_they_are="text.clean('a') == 'a' and text.clean('b') == 'b'",
    folds_a_capital="text.clean('A') == 'a'",
    folds_two_capitals="text.clean('AB') == 'ab'",
)


@pytest.fixture
def description(make):
    def of(*flags):
        make("new", "--commits", "HEAD", "--no-split", "--id", 7, *flags)
        (file,) = Path("dataset").rglob("feature.md")
        return file.read_text()

    return of


def test_a_bare_title_is_joined_by_a_test_that_fails_on_the_base(repo, description):
    message = "Fix case (#3)\n\n* Fix case\n\n* Fix lint errors\n\n* Mind ß\n\n* Mind ß"
    repo.commit(message, {"text.py": step("text.lower()"), "tests/test_case.py": TESTS})
    text = description()
    assert "- keeps small letters as they are\n- folds a capital\n" in text
    assert "assert text.clean('A') == 'a'" in text
    assert "text.clean('b')" not in text and "text.clean('AB')" not in text
    assert (text.count("Fix case"), text.count("Mind ß"), text.count("lint")) == (1, 1, 0)


def test_documentation_is_given_in_place_of_a_test(repo, description):
    manual = {"docs/case.md": "Capitals are folded. " * 40, "CONTRIBUTING.md": "Be kind.\n"}
    repo.pull_request(
        3,
        "Fold case",
        ("Fold it at the end", {"text.py": step("text.lower()"), **manual}),
        ("Please the reviewer", {"tests/test_case.py": TESTS}),
    )
    text = description()
    assert "Capitals are folded." in text and "Fold it at the end" in text
    assert not any(each in text for each in ("assert", "Be kind", "reviewer"))


@pytest.mark.parametrize(
    ("story", "flags", "shown"),
    [
        ("", [], False),
        ("As in\n\n    assert text.clean('A')\n        == 'a'", [], False),
        ("", ["--allow-shown-tests"], True),
    ],
)
def test_a_named_change_keeps_its_only_test_hidden(repo, description, story, flags, shown):
    tests = suite(folds="text.clean('A') == 'a'")
    repo.commit(f"Fix case\n\n{story}", {"text.py": step("text.lower()"), "tests/test_a.py": tests})
    assert ("text.clean('A')" in description(*flags)) is shown


def test_a_models_description_may_not_quote_every_failing_test():
    tests = NewTests(
        [], [Case("test_a", ["def test_a(self):", "    # Why", "    assert f(1) == 2"])]
    )
    told = "Add the function f, which gives the number after its argument."
    assert not description_problem(told, b"", tests)
    assert "quotes every test" in description_problem(f"{told} `assert f(1) == 2`", b"", tests)


def changed(path, new, old=""):
    rows = {n for n, line in enumerate(new.splitlines()) if line not in old.splitlines()}
    return fairness._read(path, "100644", old.encode(), new.encode(), rows)


@pytest.mark.parametrize(
    ("path", "code", "titles", "test"),
    [
        (
            "a_test.go",
            'func TestParseHTTPHeader(t *testing.T) {\n\tt.Run("keeps a nil map", func() {})\n}',
            ["parse http header", "keeps a nil map"],
            "a::TestParseHTTPHeader/keeps_a_nil_map",
        ),
        (
            "a.test.js",
            "test('when \"-x\" is last then fail', () => {\n  f();\n});",
            ['when "-x" is last then fail'],
            'a.test.js::options when "-x" is last then fail',
        ),
        (
            "test_a.py",
            "@mark.parametrize('n', [1])\nasync def test_reads_two_files(n):\n    f('''\nx''')",
            ["reads two files"],
            "test_a.py::test_reads_two_files[1]",
        ),
        ("a.rs", "#[test]\nfn parse() {\n    f();\n}", [], "tests/a.rs::parse"),
    ],
)
def test_a_test_is_found_in_each_language(path, code, titles, test):
    file = changed(path, f"{code}\n\nhelper()\n")
    (case,) = cases._cases(file)
    assert (cases._titles([file]), "\n".join(case.lines)) == (titles, code)
    runs = (SuiteRun(exit_code=0, tests={test: outcome}) for outcome in ("passed", "failed"))
    assert cases._failing([case], *runs) == [case]
    untouched = changed(path, f"{code}\n\nhelper()\n", old=code)
    assert not (cases._titles([untouched]) or list(cases._cases(untouched)))


@pytest.mark.parametrize(
    ("on_base", "failing"),
    [
        ({"tests": {"T.test_a": "passed", "T.test_a_b": "failed"}, "passed": 1}, ["test_a_b"]),
        ({"tests": {"T.test_a": "failed"}}, ["test_a"]),  # it crashed, and the other never ran
        ({"tests": {"test_file.py": "failed"}}, ["test_a", "test_a_b"]),  # an import failed
        ({"stopped": "The tests were killed."}, []),
    ],
)
def test_a_test_counts_only_where_it_is_seen_to_fail_on_the_base(on_base, failing):
    gold = SuiteRun(exit_code=0, tests={"T.test_a": "passed", "T.test_a_b": "passed"})
    found = [Case("test_a", []), Case("test_a_b", [])]
    assert [
        c.name for c in cases._failing(found, gold, SuiteRun(exit_code=1, **on_base))
    ] == failing


def test_a_copy_of_the_example_is_not_hidden():
    assert not NewTests([], [Case(name, ["assert f(1) == 2"]) for name in "ab"]).example("")


def test_a_long_example_is_cut():
    tests = NewTests([], [Case("a", ["check()"] * 50)])
    assert tests.example("", may_be_last=True).splitlines()[29:] == ["check()", "[…]"]
