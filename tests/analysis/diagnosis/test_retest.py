"""`--retest`, with real sandboxes and git."""

import asyncio
import json
import random
import subprocess

import pytest

from cooperbench.analysis.diagnosis.retest import fewest_to_remove, merge_words
from cooperbench.core.git import FILE, Repository
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.verdicts import FeatureResult
from tests.support.modelserver import Say
from tests.support.runs import add_episode, edit, new_run

CART = (SAMPLE / "shop_task/task1/repo/shop/cart.py").read_text()
TOTAL = CART[CART.index("def total") :]
DISCOUNT = "def total(items, discount=0):\n    amount = subtotal(items)\n    return amount - amount * discount // 100\n"
SHIPPING = "def total(items, shipping=0):\n    amount = subtotal(items)\n    return amount + (shipping if items else 0)\n"
BOTH = "def total(items, discount=0, shipping=0):\n    amount = subtotal(items)\n    return amount - amount * discount // 100 + (shipping if items else 0)\n"
CHECK = '    if any(q < 0 for _, _, q in items):\n        raise ValueError("negative")\n'


@pytest.fixture
def retest(cli, tmp_path, one_attempt):
    """Diagnose a log that, like the reference's, has no result for either patch alone."""

    def run(features, outcome, *texts, flags=()):
        patches = [edit(CART, text, base=CART) for text in texts]
        episode = add_episode(
            new_run(tmp_path / "logs/r"), "coop", outcome, features=features, patches=patches
        )
        merged = [FeatureResult(passed=True), FeatureResult(passed=False)]
        episode.evaluation().model_copy(update={"merged": merged}).write(episode.eval_file)
        ran = cli(
            "diagnose",
            "r",
            "--retest",
            "--dataset-dir",
            SAMPLE,
            "--backend",
            "local",
            "--json",
            *flags,
        )
        assert ran.status == 0, ran.err
        return json.loads(ran.out)["episodes"][0]

    return run


def with_total(text):
    return CART.replace(TOTAL, text)


def test_a_clash_of_text_is_mended_by_a_union_or_by_words(retest, cli):
    checked = CART.replace("    return sum", f"{CHECK}    return sum")
    remarked = with_total(DISCOUNT).replace("    return sum", "    # In cents.\n    return sum")
    assert retest((1, 3), "merge", remarked, checked)["retest"]["remedy"] == "union"
    found = retest((1, 2), "merge", with_total(DISCOUNT), with_total(SHIPPING))
    assert (found["retest"]["remedy"], found["retest"]["tried"]) == ("words", ["union", "words"])
    assert [each["place"] for each in found["conflicts"]] == ["signature", "body"]
    assert found["unknown"] == []
    shown = cli("diagnose", "r").out  # without sandboxes, what they showed is kept
    assert (
        "Every test passes after a word-level merge" in shown and "the signature of total" in shown
    )


def test_a_clash_of_design_takes_the_resolver(retest, server):
    ours = DISCOUNT.replace(
        "amount - amount * discount // 100", "-(-amount * (100 - discount) // 100)"
    )
    theirs = SHIPPING.replace(
        "amount + (shipping if items else 0)", "sum([subtotal(items), shipping if items else 0])"
    )
    team = (1, 2), "merge", with_total(ours), with_total(theirs)
    found = retest(*team)
    assert found["retest"]["remedy"] == "none" and "No resolver was tried" in found["unknown"][0]
    server.respond = lambda _: Say({"role": "assistant", "content": f"```\n{BOTH}```"})
    found = retest(*team, flags=("--resolver", *server.flags[1:]))
    assert found["retest"]["remedy"] == "resolver"


def test_a_feature_that_fails_alone_comes_before_its_conflict(retest):
    found = retest((1, 2), "merge", with_total(DISCOUNT), with_total(SHIPPING.replace("+", "-")))
    assert (found["cause"]["kind"], found["cause"]["feature_id"]) == ("fails_alone", 2)
    assert "test_shipping" in found["cause"]["test"] and found["retest"]["remedy"] is None


def test_a_failure_together_is_narrowed_to_the_teammates_hunk(retest):
    """agent1 drops bad items before agent2's check can see them, and changes a remark too."""
    lenient = DISCOUNT.replace("subtotal(items)", "subtotal([i for i in items if i[2] > 0])")
    ours = with_total(lenient).replace("Prices for", "The prices of")
    found = retest(
        (1, 3), "merged_tests", ours, CART.replace("    return sum", f"{CHECK}    return sum")
    )
    assert (found["cause"]["kind"], found["cause"]["feature_id"]) == ("fails_together", 3)
    (hunk,) = found["retest"]["hunks"]
    assert (
        hunk["seat"] == "agent1" and "i[2] > 0" in hunk["text"] and "prices of" not in hunk["text"]
    )


def test_without_the_dataset_the_logs_are_still_diagnosed(cli, tmp_path):
    patches = [edit(CART, with_total(text), base=CART) for text in (DISCOUNT, SHIPPING)]
    add_episode(new_run(tmp_path / "logs/r"), "coop", "merge", task=9, patches=patches)
    ran = cli("diagnose", "r", "--retest", "--dataset-dir", SAMPLE)
    assert (
        ran.status == 1 and "could not be retested" in ran.err and "The patches conflict" in ran.out
    )


def test_narrowing_finds_just_the_culprits_and_what_needs_them():
    chance = random.Random(5)
    for _ in range(200):
        items = range(chance.randint(1, 9))
        culprits = set(chance.sample(items, chance.randint(1, min(2, len(items)))))
        user, needed = chance.choice(items), chance.choice(items)

        async def passes(removed, culprits=culprits, user=user, needed=needed):
            return culprits <= set(removed) and (user in removed or needed not in removed)

        removed, is_minimal = asyncio.run(fewest_to_remove(items, passes))
        assert is_minimal and set(removed) == culprits | ({user} if needed in culprits else set())


@pytest.mark.parametrize(
    "base, ours, theirs, merged",
    [
        (b"import a, d\n", b"import a, b, d\n", b"import a, d, e\n", b"import a, b, d, e\n"),
        (b"f(x)\r\n\xff\r\n", b"f(x, y)\r\n\xff\r\n", b"g(x)\r\n\xff\r\n", b"g(x, y)\r\n\xff\r\n"),
        (b"a\n", b"a\nb\n", b"a\nc\n", b"a\nc\nb\n"),
        (b"n = 1\n", b"n = 2\n", b"n = 3\n", None),
        (b"\0a", b"\0b", b"\0c", None),
    ],
)
async def test_a_word_level_merge(tmp_path, base, ours, theirs, merged):
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "git"], check=True)
    repository = Repository(tmp_path / "git", "")

    async def tree(content):
        return await repository.edit(
            await repository.line("mktree"), [(FILE, await repository.write(content), "f")]
        )

    repository.base = await repository.line("commit-tree", "-m", "base", await tree(base))
    found = await merge_words(repository, [await tree(ours), await tree(theirs)])
    assert (found and await repository.file(found, "f")) == merged
