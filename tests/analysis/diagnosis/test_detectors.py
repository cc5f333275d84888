import threading
from pathlib import Path

import pytest

from cooperbench.analysis.diagnosis.explain import diagnose
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.records.events import EventLog, Fetched, Notified, ToolCalled
from cooperbench.records.rundir import RunDir
from cooperbench.records.verdicts import Evaluation, MergeResult
from tests.conftest import ON_SAMPLE
from tests.support.runs import add_episode, new_run
from tests.support.teams import CHECKS, DISCOUNTS, SHIPS, play

A, B = "agent1", "agent2"
CLASH = [(A, DISCOUNTS), (B, SHIPS)]
# Both know where the other works, and have arranged something.
PLAN = [(A, "My line goes last in total()."), (B, "Then mine goes before yours in total().")]
TO_CENTS = "    return amount\n", "    return amount\n\n\ndef to_cents(x):\n    return {}(x)\n"
ROUNDS = [
    (seat, (TO_CENTS[0], TO_CENTS[1].format(how))) for seat, how in ((A, "int"), (B, "round"))
]
BOTH = "    return amount - discount + shipping"
AGREE = f"type: AGREE\nfiles: shop/cart.py\nregion: total()\ncode: {BOTH}\nnote: Agreed."


@pytest.fixture
def found(tmp_path):
    return lambda *script, **more: diagnose(play(tmp_path / "r", *script, **more))


def kinds(diagnosis):
    return [(each.kind, each.seat) for each in diagnosis.findings]


@pytest.mark.parametrize(
    "kind, seat, gap, script",
    [
        ("ignored_plan", B, "expectation", [(A, "I am changing total()."), *CLASH]),
        ("uninformed", None, "communication", [(A, "I am somewhere in cart.py."), *CLASH]),
        ("uninformed", None, "communication", [*CLASH, (A, "I changed total().")]),
        ("duplicate_work", None, "expectation", [(A, "Mine goes at the end of cart.py."), *ROUNDS]),
        ("shared_copy", A, "expectation", [*PLAN, (A, "Then layer your change on top."), *CLASH]),
        ("shared_copy", B, "expectation", [*PLAN, *CLASH, (B, "We share the same working tree.")]),
        ("separate_copies", B, "expectation", [*PLAN, *CLASH, (B, "We are in separate sandboxes, so no conflict.")]),
        ("broken_promise", B, "commitment", [*PLAN, (B, "I won't touch shop/cart.py."), *CLASH]),
        ("broken_promise", B, "commitment", [*PLAN, (B, "I will not change total()."), *CLASH]),
        ("broken_promise", B, "commitment", [*PLAN, (B, "You own cart.py."), *CLASH]),
        ("broken_promise", B, "commitment", [*PLAN, (B, "I'll only touch shop/tax.py."), *CLASH]),
        ("broken_promise", B, "commitment", [(B, "I'll only edit subtotal() in cart.py."), PLAN[0], (B, "Agreed."), *CLASH]),
        ("broken_promise", B, "commitment", [*PLAN, (B, "type: DEFER\nfiles: shop/cart.py"), *CLASH]),
        ("broken_promise", B, "commitment", [*PLAN, (B, "type: ACCEPT\nmy_files: a.py\nyour_files: shop/cart.py"), *CLASH]),
        ("departed_from_text", B, "commitment", [(A, AGREE), (B, AGREE), (A, ("    return amount", BOTH)), (B, SHIPS)]),
    ],
)  # fmt: skip
def test_each_sign_is_found_alone_and_quotes_its_words_and_its_step(
    tmp_path, kind, seat, gap, script
):
    record = play(tmp_path / "r", *script)
    diagnosis = diagnose(record)
    assert (kinds(diagnosis), diagnosis.gap) == ([(kind, seat)], gap)
    quotes = diagnosis.findings[0].quotes
    assert any(quote.path for quote in quotes)
    for quote in quotes:
        action = [action for who, action in script if who == quote.seat][quote.step - 1]
        if quote.path:
            assert quote.text in record.patches[quote.seat].files[quote.path]
            assert quote.text.split("\n")[-1][1:] in action[1]
        else:
            assert quote.text in record.messages[quote.message].text == action


@pytest.mark.parametrize(
    "words",
    [
        "Fine.",
        "I won't touch subtotal().",
        "I won't touch total()'s docstring.",
        "I won't touch total() if I can help it.",
        "Please don't touch total().",
        "I will only touch shop/cart.py.",
        "type: PROPOSE\nmy_files: a.py\nyour_files: shop/cart.py\nnote: You own shop/cart.py.",
        "type: ACCEPT\nmy_files: shop/cart.py\nyour_files: shop/cart.py",
        "We are in separate copies, so our lines will conflict.",
        "We have separate copies. At the merge, add your line on top.",
        "```\n# I won't touch total()\n```",
    ],
)
def test_a_team_that_followed_its_plan_and_still_conflicted_has_no_gap(found, words):
    diagnosis = found(*PLAN, (B, words), *CLASH)
    assert (diagnosis.cause.kind, diagnosis.findings, diagnosis.gap) == ("conflict", [], "none")


@pytest.mark.parametrize(
    "words", ["I will not touch `total()`.", "total() is yours.", "Do you change total()?"]
)
def test_a_teammate_that_disowned_a_function_announced_no_work_there(found, words):
    assert ("ignored_plan", A) not in kinds(found((B, words), *CLASH))


def test_a_seat_cannot_ignore_what_it_read_after_its_edit(found):
    diagnosis = found((B, SHIPS), (A, "I am changing total()."), (A, DISCOUNTS))
    assert kinds(diagnosis) == [("uninformed", None)]
    assert all(quote.message is None for quote in diagnosis.findings[0].quotes)


def test_a_promise_binds_only_what_comes_after_it_and_until_it_is_released(found, tmp_path):
    assert found(*PLAN, *CLASH, (B, "I won't touch total().")).findings == []
    defer = "type: DEFER\nfiles: shop/cart.py"
    handed_back = play(tmp_path / "back", *PLAN, (B, defer), (A, defer), *CLASH)
    assert kinds(diagnose(handed_back)) == [("broken_promise", A)]


def test_a_team_with_no_channel_has_no_gap_and_one_that_kept_silent_has(found, tmp_path):
    assert found(*CLASH).gap == "none"
    silent = play(tmp_path / "silent", *CLASH, prompt="Use send_message agent2 TEXT.")
    assert kinds(diagnose(silent)) == [("uninformed", None)]


def test_a_seat_that_waits_and_submits_nothing(found):
    diagnosis = found((B, "I'll wait for your word."), (A, DISCOUNTS), outcome="own_tests")
    assert (diagnosis.cause.kind, diagnosis.cause.seat) == ("empty_patch", B)
    assert (kinds(diagnosis), diagnosis.gap) == ([("waited", B)], "commitment")


def test_a_seat_in_error_broke_no_promise(found):
    diagnosis = found((B, "I won't touch total()."), *CLASH, status="Error")
    assert (diagnosis.cause.kind, diagnosis.gap, diagnosis.findings) == ("error", "none", [])


def test_words_that_bear_on_no_conflict_are_no_finding(found):
    script = (A, "Layer yours on top. I won't touch cart.py."), (A, DISCOUNTS), (B, CHECKS)
    assert found(*script, outcome="merged_tests").findings == []


def test_with_shared_git_building_on_top_is_a_sound_plan(tmp_path):
    record = play(tmp_path / "r", *PLAN, (A, "Then layer your change on top."), *CLASH)
    record.result.model_copy(update={"git": True}).write(record.episode.result_file)
    assert diagnose(EpisodeRecord(record.episode)).findings == []


@pytest.mark.parametrize(
    "words", ["I am adding to the Cart class.", "I am changing the totals function."]
)
def test_a_seat_that_was_told_of_the_place_in_other_words_was_not_uninformed(found, words):
    base = "class Cart:\n    def sync_do_totals(self):\n        amount = 1\n        return amount\n"
    assert "uninformed" not in dict(kinds(found((A, words), *CLASH, base=base)))


def test_a_protocols_notice_tells_a_seat_as_a_message_does(tmp_path):
    episode = add_episode(new_run(tmp_path / "r"), outcome="unfinished")
    EventLog(episode.events_file).add(Notified(seat=B, text="agent1 is in total()."))
    assert diagnose(play(tmp_path / "r", (A, "Starting."), *CLASH)).findings == []


def test_a_note_in_an_mcp_server_is_a_message(tmp_path):
    note = "I am changing total()."
    episode = add_episode(new_run(tmp_path / "r"), outcome="unfinished")
    called = {"arguments": {"notes": [note]}, "result": "", "is_error": False, "seconds": 1}
    EventLog(episode.events_file).add(ToolCalled(seat=A, server="memory", tool="add", **called))
    record = play(tmp_path / "r", *CLASH, prompt=f"The notes so far: {note}")
    assert [(m.channel, m.text, m.read) for m in record.messages] == [("memory add", note, True)]
    assert kinds(diagnose(record)) == [("ignored_plan", B)]


def test_what_the_detectors_cannot_see_is_not_measured(tmp_path, found):
    episode = play(tmp_path / "git", (A, "Starting now."), *CLASH).episode
    EventLog(episode.events_file).add(Fetched(seat=B, refs={}))
    diagnosis = diagnose(EpisodeRecord(episode))
    assert diagnosis.gap == "unmeasured" and "shared git" in diagnosis.unknown[0]
    assert found(*PLAN, (A, DISCOUNTS), (B, CHECKS), outcome="merged_tests").gap == "unmeasured"


def test_teams_that_fail_alike_have_one_gap_whatever_their_channel(play_team):
    def heard(record):
        (message,) = record.messages
        return message.text, message.read, diagnose(record).gap

    words, vague = "I am changing total().", "We each build our feature."
    arms = {
        "free": ([f"send_message agent2 '{words}'"], []),
        "plan-first": ([f"coop-plan propose '{words}'", "coop-plan wait"], ["coop-plan agree"]),
        "board": ([f"coop-task-create '{words}'"], []),
    }
    for channel, (speaking, answering) in arms.items():
        record = play_team(channel, speaking, answering)
        assert heard(record) == (words, True, "expectation"), channel
        for file in record.episode.path.glob("*.json*"):  # the same episode, in other words
            file.write_text(file.read_text().replace(words, vague))
        assert heard(EpisodeRecord(record.episode)) == (vague, True, "communication"), channel


@pytest.fixture
def play_team(cli, server):
    """Play a real episode in which agent1 speaks, agent2 reads it, and both change total()."""

    def run(channel, speaking, answering):
        spoken, heard = threading.Event(), threading.Event()
        change = "sed -i 's/return amount$/return amount + {}/' shop/cart.py"
        server.play(
            agent1=[
                speaking[0],
                lambda _: spoken.set() or "true",
                *speaking[1:],
                lambda _: heard.wait(60) and change.format("discount"),
            ],
            agent2=[
                lambda _: spoken.wait(60) and "true",
                *answering,
                lambda _: heard.set() or change.format("shipping"),
            ],
        )
        flags = ["--setting", "team"] if channel == "board" else ["--protocol", channel]
        ran = cli(
            "run", "-n", channel, *ON_SAMPLE, "-f", "1,2", *flags, *server.flags, "--no-auto-eval"
        )
        assert ran.status == 0, ran.err
        (episode,) = RunDir(Path("logs", channel)).episodes()
        merge = MergeResult(status="conflicts", conflicts=["shop/cart.py"])
        Evaluation(repo="shop_task", task_id=1, features=[1, 2], merge=merge).write(
            episode.eval_file
        )
        return EpisodeRecord(episode)

    return run


def test_in_a_team_of_three_the_right_two_are_named(found):
    script = ("agent3", "I am changing total()."), (A, DISCOUNTS), (B, CHECKS), ("agent3", SHIPS)
    (finding,) = found(*script, features=(1, 2, 3)).findings
    assert finding.summary.startswith("agent1 had read that agent3")
