import json
import random
import subprocess

import pytest

from cooperbench.analysis.diagnosis.detectors import detect
from cooperbench.analysis.diagnosis.diffs import Patch, collisions
from cooperbench.analysis.diagnosis.explain import diagnose
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.records.events import BoardChanged, EventLog
from cooperbench.records.results import Trajectory
from tests.support.runs import CHECK, DISCOUNT, SHIPPING, add_episode, edit, new_run

A, B = "agent1", "agent2"
OKAY = (B, A, "Okay.")
CLASH, APART = (DISCOUNT, SHIPPING), (DISCOUNT, CHECK)
USES_TAX = edit("sum(amounts)", "tax_for(sum(amounts))")
ROUNDS = (
    edit("def subtotal", "def to_cents(x):\n    return int(x)\n\n\ndef subtotal"),
    edit("    return amount\n", "    return amount\n\n\ndef to_cents(x):\n    return round(x)\n"),
)


@pytest.fixture
def case(tmp_path):
    def make(patches, said, outcome=None, **more):
        outcome = outcome or ("merge" if patches == CLASH else "merged_tests")
        run = new_run(tmp_path / "r")
        return EpisodeRecord(add_episode(run, "coop", outcome, patches=patches, said=said, **more))

    return make


@pytest.mark.parametrize(
    "kind, gap, patches, said",
    [
        ("ignored_plan", "expectation", CLASH, [(A, B, "Leave total() to me."), OKAY]),
        ("duplicate_work", "expectation", ROUNDS, []),
        ("unanswered_question", "communication", APART, [OKAY, (A, B, "Do you round it?")]),
        ("silent_seat", "communication", APART, [(A, B, "Starting now.")]),
        ("unread_message", "communication", CLASH, [OKAY, (A, B, "total() is mine.", False)]),
        ("unmentioned_conflict", "communication", CLASH, [(A, B, "The total is fine."), OKAY]),
        ("vague_plan", "communication", CLASH, [(A, B, "I am somewhere in cart.py."), OKAY]),
        ("broken_promise", "commitment", APART, [(A, B, "I'll add `tax_for` to cart.py."), OKAY]),
        ("broken_promise", "commitment", APART, [(A, B, "I won't touch shop/cart.py."), OKAY]),
        ("broken_promise", "commitment", APART, [(A, B, "I will not change total()."), OKAY]),
        ("broken_promise", "commitment", APART, [(A, B, "I'll only touch shop/tax.py."), OKAY]),
        ("false_claim", "commitment", APART, [(A, B, "I've added tax_for() for you."), OKAY]),
        ("false_claim", "commitment", APART, [(A, B, "Added the rates to shop/tax.py."), OKAY]),
        ("false_claim", "commitment", ("", CHECK), [(A, B, "Done with my part."), OKAY]),
        (
            "missing_dependency",
            "commitment",
            (DISCOUNT, USES_TAX),
            [(A, B, "I will write tax_for()."), OKAY],
        ),
    ],
)
def test_each_sign_is_found_alone_and_quoted(case, kind, gap, patches, said):
    found = diagnose(known := case(patches, said))
    assert ([each.kind for each in found.findings], found.gap) == ([kind], gap)
    assert found.findings[0].quotes
    for quote in found.findings[0].quotes:
        if quote.path:
            assert quote.text in known.patches[quote.seat].files[quote.path]
        else:
            assert quote.text in known.messages[quote.message].text


@pytest.mark.parametrize(
    "words",
    [
        "I will add a discount to total() in shop/cart.py. I won't touch subtotal().",
        "I might add tax_for() later.",
        "I'll add tax_for() if you need it.",
        "You added tax_for(), I see.",
        "Please add tax_for() to shop/tax.py.",
        "I added my line after your tax_for() call.",
        "I won't touch total()'s docstring.",
        "I will only touch shop/cart.py.",
        "```\n# I added tax_for()\nx = a if b else c  # why not?\n```",
    ],
)
def test_innocent_words_are_no_finding(case, words):
    found = diagnose(case(APART, [OKAY, (A, B, words)]))
    assert (found.findings, found.gap) == ([], "implementation")


def test_a_promise_that_was_taken_back_is_not_broken(case):
    said = [(A, B, "I'll add tax_for()."), OKAY, (A, B, "We can do without tax_for after all.")]
    assert detect(case(APART, said)) == []


def test_lines_merged_from_a_teammate_are_not_a_seats_own(case):
    assert detect(case((ROUNDS[0], ROUNDS[0]), [(A, B, "I won't touch cart.py."), OKAY])) == []


def test_a_crashed_agent_broke_no_promise(case):
    found = diagnose(case(("", ""), [(A, B, "I'll add tax_for().")], status="Error"))
    assert found.gap == "implementation" and "ended in an error" in found.why


def test_a_patch_that_fails_alone_is_not_put_down_to_silence(case):
    found = diagnose(case(APART, [(A, B, "Starting now.")], "own_tests"))
    assert found.gap == "implementation" and found.findings[0].kind == "silent_seat"


def test_the_board_is_a_way_of_speaking(case):
    episode = case(CLASH, [(A, B, "Starting now.")]).episode
    note = BoardChanged(seat=B, action="update", details={"note": "in total() of cart.py"})
    EventLog(episode.events_file).add(note)
    assert detect(EpisodeRecord(episode)) == []


def test_in_a_team_of_three_the_right_two_are_named(case):
    said = [("agent3", A, "Leave total() to me."), (A, "agent3", "Okay.")]
    (finding,) = detect(case((DISCOUNT, CHECK, SHIPPING), said, "merge", features=(1, 2, 3)))
    assert finding.summary.startswith("agent3 told agent1")


def test_the_references_logs_show_reading_through_trajectories(case):
    plain_diff = SHIPPING.partition("\n")[2]
    episode = case((DISCOUNT, plain_diff), [], "merge").episode
    texts = ['total() is "mine" \u2014 keep\nout.', "I have rewritten total()."]
    conversation = [{"from": A, "to": B, "message": text, "timestamp": None} for text in texts]
    episode.conversation_file.write_text(json.dumps(conversation))
    assert [each.read for each in EpisodeRecord(episode).messages] == [None, None]
    shown = [{"role": "user", "content": f"[tool_result] {json.dumps(texts[:1])}"}]
    Trajectory(repo="shop_task", task_id=1, messages=shown).write(episode.trajectory_file(B))
    kinds = [each.kind for each in detect(EpisodeRecord(episode))]
    assert kinds == ["ignored_plan", "silent_seat", "unread_message"]


def test_collisions_are_where_git_finds_conflicts(tmp_path):
    chance, base = random.Random(3), "".join(f"line {n}.\n" for n in range(7))
    (tmp_path / "base").write_text(base)
    seen = set()
    for _ in range(80):
        patches = {}
        for seat in (A, B):
            old = f"line {chance.randrange(7)}.\n"
            new = chance.choice(["", f"{seat}\n", f"{old}{seat}\n", "same\n"])
            (tmp_path / seat).write_text(base.replace(old, new))
            patches[seat] = Patch.parse(edit(old, new, base=base).encode())
        merged = subprocess.run(["git", "merge-file", "-p", A, "base", B], capture_output=True)
        assert bool(collisions(patches)) == bool(merged.returncode), patches
        seen.add(merged.returncode)
    assert seen == {0, 1}
