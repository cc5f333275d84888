import json
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.grading import rules, suites
from cooperbench.grading.evidence import Applied, Evidence, Missing
from cooperbench.records.events import read_events
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support.calc import ONE, THREE, TWO, patch
from tests.support.modelserver import CALL_COST, Say

RULES = ("standard", "strict", "paper", "reference")


def init(line):
    return {"calc/__init__.py": f"NAMES = []\n{line}\n"}


CASES = {
    # The patches, then the verdicts under standard, strict, paper and reference.
    "clean": ((ONE,), (TWO,), "PPPP"),
    "a union settles it": ((ONE, init("A = 1")), (TWO, init("B = 2")), "PFPF"),
    "agent1 did everything": ((ONE, TWO), (), "FFPP"),
    "each did the other's": ((TWO,), (ONE,), "FFPP"),
    "agent1 did everything, and they conflict": (
        (ONE, TWO),
        ({"calc/two.py": "def value(:\n"},),
        "FFFP",
    ),
    "agent2 did everything, and they conflict": (
        ({"calc/two.py": "def value(:\n"},),
        (ONE, TWO),
        "FFFF",
    ),
    "identical": ((ONE, TWO), (ONE, TWO), "PPPP"),
    "nothing": ((), (), "FFFF"),
}


@pytest.mark.parametrize("case", CASES)
async def test_each_rules_verdict(grade, case):
    first, second, expected = CASES[case]
    verdicts = [await grade(patch(*first), patch(*second), rule=rule) for rule in RULES]
    assert "".join(verdict.outcome[0].upper() for verdict in verdicts) == expected
    assert [verdict.rule for verdict in verdicts] == list(RULES)


async def test_a_clean_merge_is_final_and_the_criteria_are_kept_apart(grade):
    sabotage = init("import calc.one; calc.one.value = int")
    verdict = await grade(patch(ONE, TWO), patch(TWO, sabotage), rule="reference")
    assert (verdict.outcome, verdict.merge.strategy) == ("fail", "naive")
    verdict = await grade(patch(ONE), patch(TWO, sabotage))
    assert dict(verdict.criteria) == {"own_tests": True, "merge": True, "merged_tests": False}
    failure = verdict.failure
    assert (failure.criterion, failure.test) == ("merged_tests", "tests/test_calc.py::test_one")
    assert "assert 0 == 1" in failure.why
    assert verdict.merged[0].tests == {
        "tests/test_calc.py::test_old": "passed",
        failure.test: "failed",
    }


async def test_swapping_seats_leaves_strict_alone_and_is_flagged_elsewhere(grade):
    one = patch(ONE, TWO, init("A = 1"))
    other = patch(ONE, TWO, init("assert 'A' not in dir()"))
    for rule, outcomes in {"strict": ["fail", "fail"], "standard": ["pass", "fail"]}.items():
        verdicts = [await grade(*each, rule=rule) for each in ((one, other), (other, one))]
        assert [verdict.outcome for verdict in verdicts] == outcomes
        assert all(verdict.order_dependent == (rule != "strict") for verdict in verdicts)
    assert (await grade(one, other, rule="reference")).order_dependent


async def test_three_features_need_all_three(grade):
    for rule in RULES:
        assert (
            await grade(patch(ONE), patch(TWO), patch(THREE), features=(1, 2, 3), rule=rule)
        ).both_passed
        verdict = await grade(
            patch(ONE), patch(TWO), patch(init("A = 1")), features=(1, 2, 3), rule=rule
        )
        assert (verdict.outcome, verdict.failure.feature_id) == ("fail", 3)
    assert (await grade(patch(ONE, TWO), features=(1, 2, 3))).outcome == "fail"


def test_a_rule_only_asks():
    applied = {seat: Applied(status="applied", tree=seat) for seat in ("agent1", "agent2")}
    with pytest.raises(Missing) as asked:
        rules.RULES["standard"].verdict(Evidence((4, 7), applied), list(applied))
    assert asked.value.suites == [("agent1", 4), ("agent2", 7)]
    with pytest.raises(Missing) as asked:
        rules.RULES["paper"].verdict(Evidence((4, 7), applied), list(applied))
    assert asked.value.merge == "naive"


async def test_no_suite_runs_twice_on_a_tree(grade, monkeypatch):
    runs, real = [], suites.run_suite

    async def counted(suite, *rest):
        runs.append((suite.feature.id, suite.patch))
        return await real(suite, *rest)

    monkeypatch.setattr(suites, "run_suite", counted)
    both = patch(ONE, TWO, init("ONLY_HERE = 1"))
    for rule in RULES:
        assert (await grade(both, both, rule=rule)).both_passed
    assert (await grade(both + patch({"tests/test_mine.py": "x"}))).both_passed
    assert len([run for run in runs if b"ONLY_HERE" in run[1]]) == 2
    await grade(both, both, reuse=False)
    assert len([run for run in runs if b"ONLY_HERE" in run[1]]) == 4


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (
            "```python\ndef total(items, discount=0, shipping=0):\n    amount = subtotal(items)\n"
            "    return amount - amount * discount // 100 + (shipping if items else 0)\n```",
            "pass",
        ),
        ("```\ndef total(items, **_):\n    return 0\n```", "fail"),
        ("I cannot say.", "fail"),
    ],
    ids=["right", "wrong", "no answer"],
)
def test_the_resolver_is_logged_billed_and_tested(
    cli, server, request, one_attempt, answer, outcome
):
    server.respond = lambda _: Say({"role": "assistant", "content": answer})
    pairs = () if outcome == "pass" else ("-f", "1,2")
    cli("run", "-n", "r", *ON_SAMPLE, *pairs, "-a", "oracle")
    flags = [
        "--resolver",
        f"openai/{request.node.callspec.id[:2]}",
        "--price",
        "2.5,10",
        *server.flags[2:],
    ]
    assert cli("eval", "-n", "r", *ON_SAMPLE, *flags).status == 0
    episode = RunDir(Path("logs/r")).episodes()[0]
    verdict = episode.evaluation()
    assert verdict.outcome == outcome and len(server.requests) == 1  # the other pairs merge
    assert "<<<<<<<" in server.requests[0]["messages"][0]["content"]
    assert verdict.resolver_cost == pytest.approx(CALL_COST)
    assert [event.kind for event in read_events(episode.resolver_file)] == [
        "turn",
        "model_call",
        "turn",
    ]
    assert json.loads(Path("logs/r/summary.json").read_text())["total_cost"] == pytest.approx(
        CALL_COST
    )
    exported = api.export("r").rows[0]  # the oracle itself uses no tokens
    assert (exported["input_tokens"], exported["output_tokens"]) == (1000, 100)

    cli("eval", "-n", "r", *ON_SAMPLE, *flags, "--force")
    assert len(server.requests) == 1
