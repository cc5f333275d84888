"""Which files are tests. Only the path decides, so the answer tells nothing of the hidden tests."""

import re

_TEST = re.compile(
    r"(^|/)([Tt]ests?|__tests__|testdata|__mocks__|__snapshots__)/"
    r"|(^|/)(test_[^/]*\.py|conftest\.py|[^/]*_test\.(py|go)|[^/]*_spec\.rb|tests\.rs)$"
    r"|\.(test|spec)\.[cm]?[jt]sx?$"
    r"|^(test\.py|(?!src/)(.*/)?tests\.py)$"  # src/jinja2/tests.py is source
)
_REFERENCE_TEST = re.compile(
    r"(^|/)(tests?|__tests__|spec|testdata)/"
    r"|(^|/)(test_[^/]*|[^/]*(_test|\.test|\.spec)\.[^/.]+)$"
    r"|(^|/)([^/]*Tests?\.(java|kt|cs|scala)|tests?\.py)$"
)


def is_test(path: str) -> bool:
    """Whether a file is a test, or data for one."""
    return bool(_TEST.search(path))


def is_reference_test(path: str) -> bool:
    """Whether the reference tool takes a file for a test. Only the `reference` rule asks."""
    return bool(_REFERENCE_TEST.search(path))
