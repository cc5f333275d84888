import random
import subprocess

import pytest

from cooperbench.analysis.diagnosis.conflicts import conflicts_of
from cooperbench.analysis.diagnosis.diffs import Patch, collisions
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from tests.support.runs import add_episode, calls, edit, new_run

# A line that ends in a place's name is one that lies there.
SOURCES = {
    "a.py": '''from os import (
    path,  # import
)


class Cart:
    @cached  # signature
    def total(
        self,  # signature
    ):
        """The price.

        Of all the items. # docstring
        """
        text = """
        def not_code(): # body
        """
        return add(
            1,  # body
        )
''',
    "a.go": """package shop

import (
	"fmt" // import
)

// The price of // docstring
// all the items.
func (c *Cart) total(
	items []int, // signature
) int {
	// A remark. // body
	return 0 // body
}
""",
    "a.ts": """import {
  path, // import
} from "os";

export class Cart {
  /**
   * The price. // docstring
   */
  total(
    items: number[], // signature
  ): number {
    return items.map((item) => {
      return item; // body
    });
  }
}
""",
    "a.rs": """use std::{
    fmt, // import
};

impl Cart {
    /// The price. // docstring
    #[inline] // signature
    pub fn total(
        &self, // signature
    ) -> u32 {
        let sum = 0; // body
        sum
    }
}
""",
}
MARKED = [
    (path, line, line.split()[-1])
    for path, source in SOURCES.items()
    for line in source.splitlines(keepends=True)
    if line.endswith((" import\n", " docstring\n", " signature\n", " body\n"))
]


def conflicts(tmp_path, path, old, ours, theirs, *, whole=True, turns=()):
    source = SOURCES.get(path, old)
    patches = [edit(old, new, path, source) for new in (ours, theirs)]
    run = new_run(tmp_path / "r")
    episode = add_episode(run, "coop", "merge", patches=patches, conflicts=[path], turns=turns)
    return conflicts_of(EpisodeRecord(episode), {path: source.encode()} if whole else {})


def reworded(line, word):
    return line.replace("\n", f" {word}\n")


@pytest.mark.parametrize("path, line, place", MARKED)
def test_each_place_and_class_in_each_language(tmp_path, path, line, place):
    one, two = reworded(line, "one"), reworded(line, "two")
    for overlap, ours, theirs in [
        ("same_lines", one, two),
        ("same_point", one + line, two + line),
        ("adjacent", one, two + line),
    ]:
        (found,) = conflicts(tmp_path, path, line, ours, theirs)
        assert (found.overlap, found.place) == (overlap, place)
        if place in ("signature", "body"):
            assert found.function == "total"


def test_without_the_file_a_place_is_read_from_what_a_seat_saw_or_is_unknown(tmp_path):
    line = "            1,  # body\n"
    change = "a.py", line, reworded(line, "one"), reworded(line, "two")
    prose = "        Of all the items. # docstring\n"
    (blind,) = conflicts(
        tmp_path / "blind", "a.py", prose, "        A\n", "        B\n", whole=False
    )
    assert (blind.overlap, blind.place) == ("same_lines", None)

    shown = "".join(f"{n}\t{x}" for n, x in enumerate(SOURCES["a.py"].splitlines(True), 1))
    file = {"file_path": "/workspace/repo/a.py"}
    turns = [
        calls(("1", "Read", file)),
        {"role": "tool", "tool_call_id": "1", "content": shown},
        calls(("2", "Edit", file | {"old_string": line, "new_string": change[2]})),
    ]
    (found,) = conflicts(tmp_path, *change, whole=False, turns=[("agent1", t) for t in turns])
    assert (found.place, found.function, found.sides[0].step) == ("body", "total", 2)


def test_a_file_in_no_known_language_has_a_class_and_no_place(tmp_path):
    (found,) = conflicts(tmp_path, "CHANGES.rst", "Title\n", "Title\nOne\n", "Title\nTwo\n")
    assert (found.overlap, found.place, found.line) == ("same_point", None, 2)


def test_a_conflict_that_is_not_of_lines_names_its_file(tmp_path):
    episode = add_episode(new_run(tmp_path / "r"), "coop", "merge", conflicts=["logo.png"])
    (found,) = conflicts_of(EpisodeRecord(episode), {})
    assert (found.path, found.overlap) == ("logo.png", "whole_file")


def test_collisions_are_where_git_finds_conflicts(tmp_path):
    chance, base = random.Random(3), "".join(f"line {n}.\n" for n in range(7))
    (tmp_path / "base").write_text(base)
    seen = set()
    for _ in range(80):
        patches = {}
        for seat in ("a", "b"):
            old = f"line {chance.randrange(7)}.\n"
            new = chance.choice(["", f"{seat}\n", f"{old}{seat}\n", "same\n"])
            (tmp_path / seat).write_text(base.replace(old, new))
            patches[seat] = Patch.parse(edit(old, new, base=base).encode())
        merged = subprocess.run(["git", "merge-file", "-p", "a", "base", "b"], capture_output=True)
        assert bool(collisions(patches)) == bool(merged.returncode), patches
        seen.add(merged.returncode)
    assert seen == {0, 1}
