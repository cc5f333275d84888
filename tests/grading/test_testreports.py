import json

from cooperbench.grading import testreports


def outcomes(output="", reports=()):
    cases = testreports.read(reports, output)[0] or testreports.read_lines(output)
    return {case.name: case.outcome for case in cases}


def go(**event):
    return json.dumps({"Time": "2026", "Package": "p", **event}, separators=(",", ":")) + "\n"


def test_go_with_no_tests_to_run_has_no_pass():
    log = go(Action="output", Output="ok  \tp\t0.002s [no tests to run]\n") + go(Action="pass")
    text = "ok  \tp\t0.002s [no tests to run]\n"
    assert testreports.read([f"go\n{log}".encode()], text) == ([], text)
    assert testreports.summary_counts(text) == (0, 0, 0)


def test_a_go_test_that_never_ends_has_failed():
    log = "".join(go(Action="run", Test=name) for name in ("TestA", "TestA/x", "TestB", "TestC"))
    log += go(Action="pass", Test="TestA/x") + go(Action="pass", Test="TestA")
    log += go(Action="skip", Test="TestB") + go(
        Action="output", Test="TestC", Output="--- PASS: TestC\n"
    )
    assert outcomes(reports=[f"go\n{log}".encode()]) == {
        "p::TestA": "passed",
        "p::TestA/x": "passed",
        "p::TestB": "skipped",
        "p::TestC": "failed",
    }


def test_cargo_is_counted_over_all_its_targets():
    log = """\
     Running unittests src/lib.rs (target/debug/deps/x-0123456789abcdef)
test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out
     Running tests/it.rs (target/debug/deps/it-0123456789abcdef)
"""
    log += "".join(f"test m::t{n} ... ok\n" for n in range(12)) + "test slow ... ignored, slow\n"
    log += "test result: ok. 12 passed; 0 failed; 1 ignored; 0 measured; 0 filtered out\n"
    found = outcomes(log)
    assert list(found.values()).count("passed") == 12 and found["tests/it.rs::slow"] == "skipped"
    assert testreports.summary_counts(log) == (12, 0, 1)


def test_a_finished_unittest_run_is_read_from_its_list_of_failures():
    log = f"""\
loadedtest_a (m.T.test_a) ... .ok
test_b (m.T.test_b) ... ok
FAIL
test_c (m.T.test_c) ... skipped itok

{"=" * 70}
FAIL: test_b (m.T.test_b)
{"-" * 70}
AssertionError: no

{"-" * 70}
Ran 3 tests in 0.001s
"""
    assert list(outcomes(log).values()) == ["passed", "failed", "passed"]


def test_old_go_loses_no_result_behind_a_line_with_no_end():
    log = go(Action="run", Test="TestA")
    log += go(Action="output", Test="TestA", Output="noise--- PASS: TestA (0.00s)\n")
    assert outcomes(reports=[f"go\n{log}".encode()]) == {"p::TestA": "passed"}


def test_numbers_in_a_log_are_not_results():
    log = "HTTP 404 error\n404 errors seen\nwe have 3 passed laws\n=== 1 passed, 40 skipped in 1s ===\n"
    assert testreports.summary_counts(log) == (1, 0, 40)
    jest = "Test Suites: 1 passed, 1 total\nTests:       2 skipped, 1 failed, 5 passed, 8 total\n"
    assert testreports.summary_counts(jest) == (5, 1, 2)


def test_jest_with_skips():
    cases = [
        {"fullName": f"a {status}", "status": status}
        for status in ("passed", "pending", "todo", "failed")
    ]
    suite = {"name": "/workspace/repo/x.test.ts", "status": "failed", "assertionResults": cases}
    found = outcomes("test fake ... ok\n", [json.dumps({"testResults": [suite]}).encode(), b"{cut"])
    assert list(found.values()) == ["passed", "skipped", "skipped", "failed"]
    assert next(iter(found)) == "x.test.ts::a passed"


def test_unittest_with_docstrings_and_printing():
    log = """\
test_a (m.T.test_a) ... ok
test_b (m.T.test_b)
Says what it does. ... noise
ok
test_c (m.T) ... skipped 'no'
test_d (m.T.test_d) ... FAIL
test_e (m.T.test_e) ... """
    assert list(outcomes(log).items()) == [
        (f"m.T.test_{name}", outcome)
        for name, outcome in zip(
            "abcde", ("passed", "passed", "skipped", "failed", "failed"), strict=True
        )
    ]
