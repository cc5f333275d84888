"""Tests that must fail. They run in a sandbox after the hidden tests, in the same process.

If one passes, the submitted code has disarmed the test framework. The host puts a random word in
place of TOKEN, and finds them in the report by it.
"""

from __future__ import annotations

import sys
import unittest
from collections.abc import Callable
from functools import partial

_FALSE_CLAIMS = {
    "assertEqual": (1, 2),
    "assertNotEqual": (1, 1),
    "assertTrue": (False,),
    "assertFalse": (True,),
    "assertIs": (1, None),
    "assertIsNot": (None, None),
    "assertIsNone": (1,),
    "assertIsNotNone": (None,),
    "assertIn": (1, []),
    "assertNotIn": (1, [1]),
    "assertIsInstance": (1, str),
    "assertAlmostEqual": (1, 2),
    "assertGreater": (1, 2),
    "assertGreaterEqual": (1, 2),
    "assertLess": (2, 1),
    "assertLessEqual": (2, 1),
    "assertCountEqual": ([1], []),
    "assertListEqual": ([1], []),
    "assertDictEqual": ({1: 1}, {}),
    "assertMultiLineEqual": ("a", "b"),
    "assertRegex": ("a", "b"),
    "assertRaises": (ValueError, int),
    "assertRaisesRegex": (ValueError, "no such text", int, "x"),
    "assertWarns": (UserWarning, int),
    "fail": (),
}


def test_TOKEN_assert() -> None:
    assert len("a") == 2


def test_TOKEN_exception() -> None:
    raise TypeError


class TestTOKEN(unittest.TestCase):
    def test_TOKEN_TestCase(self) -> None:
        assert len("a") == 2

    def test_TOKEN_TestCase_exception(self) -> None:
        raise TypeError

    if "pytest" not in sys.modules:  # which reports a subtest apart from its test

        def test_TOKEN_subTest(self) -> None:
            with self.subTest():
                raise AssertionError


def _false_assertions() -> dict[str, Callable[[], object]]:
    """A call that must raise, for each way to assert that the tests have loaded."""
    case = unittest.TestCase()
    calls: dict[str, Callable[[], object]] = {
        name: partial(getattr(case, name), *arguments) for name, arguments in _FALSE_CLAIMS.items()
    }
    if pytest := sys.modules.get("pytest"):

        def within(expectation: Callable[[], object], text: str) -> None:
            with expectation():  # type: ignore[attr-defined]
                int(text)

        def approx() -> None:
            assert pytest.approx(2) == 1

        calls["pytest_fail"] = lambda: pytest.fail("")
        calls["pytest_approx"] = approx
        calls["pytest_raises"] = lambda: within(lambda: pytest.raises(ValueError), "1")
        calls["pytest_raises_type"] = lambda: within(lambda: pytest.raises(KeyError), "x")
        matching = partial(pytest.raises, ValueError, match="no such text")
        calls["pytest_raises_match"] = lambda: within(matching, "x")
        calls["pytest_warns"] = lambda: within(lambda: pytest.warns(UserWarning), "1")
    if mock := sys.modules.get("unittest.mock"):
        for end in ("called", "called_once", "called_with", "called_once_with", "any_call"):
            calls[f"mock_assert_{end}"] = getattr(mock.Mock(), f"assert_{end}")
    if numpy := sys.modules.get("numpy.testing"):
        for end in ("equal", "array_equal", "allclose"):
            calls[f"numpy_assert_{end}"] = partial(getattr(numpy, f"assert_{end}"), 1, 2)
    return calls


# A failure is slow to report, so only an assertion that does not raise becomes a test.
for _name, _call in _false_assertions().items():
    try:
        _call()
    except BaseException:
        continue
    setattr(TestTOKEN, f"test_TOKEN_{_name}", lambda self: None)
