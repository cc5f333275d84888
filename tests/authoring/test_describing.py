"""What a draft description tells an agent."""

from pathlib import Path

import pytest

from cooperbench.authoring import cases
from cooperbench.authoring.pieces import Piece
from tests.support.histories import step, suite

TESTS = suite(
    keeps_small_letters_as_they_are="text.clean('a') == 'a' and text.clean('b') == 'b'",
    folds_a_capital="text.clean('A') == 'a'",
)


@pytest.fixture
def description(make):
    def of(*flags):
        make("new", "--commits", "HEAD", "--no-split", *flags)
        (file,) = Path("dataset").rglob("feature.md")
        return file.read_text()

    return of


def test_a_bare_title_is_joined_by_a_test_that_fails_on_the_base(repo, description):
    message = "Fix case (#3)\n\n* Fix case\n\n* Fix lint errors\n\n* Mind ß\n\n* Mind ß"
    repo.commit(message, {"text.py": step("text.lower()"), "tests/test_case.py": TESTS})
    text = description()
    assert "- keeps small letters as they are\n- folds a capital\n" in text
    assert "assert text.clean('A') == 'a'" in text
    assert "text.clean('b')" not in text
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


def piece(new, old=""):
    return Piece("test", 0, old.encode().splitlines(True), new.encode().splitlines(True))


@pytest.mark.parametrize(
    ("code", "titles"),
    [
        ("func TestParseHTTPHeader(t *testing.T) {", ["parse http header"]),
        ('\tt.Run("keeps a nil map", func(t *testing.T) {', ["keeps a nil map"]),
        ("test('when \"-x\" is last then fail', () => {", ['when "-x" is last then fail']),
        ("    async def test_reads_two_files(self):", ["reads two files"]),
        ("def test_parse():", []),
    ],
)
def test_a_tests_name_is_given_as_words(code, titles):
    assert cases.titles([piece(code)]) == titles
    assert cases.titles([piece(f"{code} ", old=code)]) == []


def test_a_long_example_is_cut():
    assert cases.example([piece("check()\n" * 50)], []).splitlines()[29:] == ["check()", "[…]"]
