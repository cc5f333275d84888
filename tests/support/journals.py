"""Journals written straight from files' contents, for the commands that only read them."""

import difflib

from cooperbench.records import journal
from cooperbench.records.results import Usage


def add_step(episode, seat, changes=None, cost=0.01):
    """Journal one step. `changes` has (text before, text after) by path, with None for no file.

    The step has read what the episode's event log holds so far.
    """
    path = episode.path / journal.JOURNAL_FILE
    entries = journal.read_journal(path)
    touched = {p for e in entries if e.seat == seat and e.snapshot for p in e.snapshot.paths}
    snapshot = None
    if changes:
        snapshot = journal.Snapshot(
            tree="0" * 40,
            diff=journal.pack("".join(_diff(p, *texts) for p, texts in changes.items()).encode()),
            paths=list(changes),
            base_files={
                name: journal.BaseFile(mode="100644", content=journal.pack(before.encode()))
                for name, (before, _) in changes.items()
                if name not in touched and before is not None
            },
        )
    common = {"seat": seat, "events": len(episode.events())}
    usage, nothing = Usage(input_tokens=1000, output_tokens=100), journal.pack(b"")
    added = [
        journal.InboxRead(**common),
        journal.ModelReplied(
            **common, key="", purpose="step", usage=usage, cost=cost, completion=nothing
        ),
        journal.CommandRan(**common, key="", exit_code=0, output=nothing, snapshot=snapshot),
    ]
    if not entries:
        added.insert(0, journal.Started(run_id="", started_at="", conditions="", base_commit=""))
    episode.path.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.writelines(map(journal.line_of, added))


def _diff(path, before, after):
    head = f"diff --git a/{path} b/{path}\n"
    old, new = f"a/{path}", f"b/{path}"
    if before is None:
        head, old = f"{head}new file mode 100644\n", "/dev/null"
    if after is None:
        head, new = f"{head}deleted file mode 100644\n", "/dev/null"
    lines = ((text or "").splitlines(keepends=True) for text in (before, after))
    return head + "".join(difflib.unified_diff(*lines, old, new))
