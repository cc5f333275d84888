"""On every backend, a new sandbox is given what commands left in an old one."""

import time

from cooperbench.agents.journal.snapshots import Snapshots
from cooperbench.records.config import Resources

COMMANDS = [
    "echo two >>lib.sh; git add lib.sh; echo ignored >out.log; echo aside >$(mktemp /tmp/aXXXXXX)",
    "echo mine >>/etc/passwd; rm /etc/group; ln -s /tmp /link; sleep 600 &",
]
LOOK = "git status -s; cat out.log /etc/passwd; grep . /tmp/a* /dev/null; ls /etc/group; readlink /link"


async def test_files_come_back_and_processes_are_named(environment, tmp_path):
    repository, born = environment.repository(tmp_path / "git"), time.time()
    async with environment.sandbox(Resources()) as old, environment.sandbox(Resources()) as new:
        snapshots, restored = (Snapshots(each, repository, born) for each in (old, new))
        assert await snapshots.open() and await restored.open()
        taken = []
        for command in COMMANDS:
            await old.run(command)
            taken.append(await snapshots.take())
        await restored.restore(taken)
        assert restored.take_lost() == []
        assert [each.partition(" ")[2] for each in restored.processes] == ["sleep 600"]
        seen = (await new.run(LOOK)).text
        assert seen == (await old.run(LOOK)).text and "M  lib.sh" in seen and ":aside" in seen
