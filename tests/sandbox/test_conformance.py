"""What every backend does alike. No test here knows which one it has."""

import asyncio
import os
import random
import socket
from pathlib import Path

import pytest

from cooperbench.core.errors import Fault
from cooperbench.records.config import Resources
from cooperbench.sandbox.capture import capture
from cooperbench.sandbox.protocol import Reply, ResourceLimit, Result

SLEEPERS = "grep -l '^sleep' /proc/[0-9]*/cmdline 2>/dev/null | wc -l"


async def test_output_and_exit_codes(sandbox):
    assert await sandbox.run("echo a; echo b >&2; printf c; exit 3") == Result(3, b"a\nb\nc")
    assert await sandbox.run("exit 124", timeout=60) == Result(124, b"")
    assert await sandbox.run("cat") == Result(0, b"")
    assert await sandbox.run(r"printf '\xff\xfe\0'") == Result(0, b"\xff\xfe\0")
    assert (await sandbox.run("kill -9 $$")).exit_code == 137
    assert (await sandbox.run("echo 'unclosed")).exit_code == 2
    assert (await sandbox.run(f": {'x' * 300_000}; echo ž\x01\x7f")).text == "ž\x01\x7f\n"
    assert (await sandbox.run('echo "$A"', env={"A": "b 'c' $d"})).text == "b 'c' $d\n"
    await sandbox.run("cd /; export B=1")
    assert (await sandbox.run("echo $PWD$B")).text == "/workspace/repo\n"
    assert (await sandbox.run("grep SigIgn /proc/self/status")).text.split()[1].strip("0") == ""
    capped = await sandbox.run("seq 100000; exit 5", output_limit=1000)
    assert (capped.exit_code, len(capped.output), capped.truncated) == (5, 1000, True)


async def test_a_time_out_kills_the_children_and_keeps_the_output(sandbox):
    daemon = "(env -i setsid sleep 600 >&- 2>&- &)"  # nothing ties it to the command any more
    assert await sandbox.run(f"sleep 600 & {daemon}; echo left") == Result(0, b"left\n")
    children = f"setsid sleep 600 & (sleep 600 &); {daemon}; (ulimit -m 99999; setsid sleep 600 &)"
    result = await sandbox.run(f"{children}; echo begun; sleep 600", timeout=3)
    assert result == Result(None, b"begun\n") and result.timed_out
    assert (await sandbox.run(SLEEPERS)).text.strip() == "2"  # the earlier command's
    await sandbox.settle()
    assert (await sandbox.run(SLEEPERS)).text.strip() == "0"


async def test_commands_overlap_and_a_cancelled_one_ends(sandbox):
    waiting = asyncio.create_task(sandbox.run("until [ -e /tmp/go ]; do sleep .05; done; echo ok"))
    doomed = asyncio.create_task(sandbox.run("touch /tmp/go; sleep 600"))
    assert (await waiting).text == "ok\n"
    doomed.cancel()
    await asyncio.wait([doomed])
    assert (await sandbox.run(SLEEPERS)).text.strip() == "0"


async def test_binary_files_go_in_and_out_as_they_are(sandbox):
    content = random.Random(1).randbytes(3_000_000)
    await sandbox.write({"/new/a b/ž.bin": content, "/new/empty": b""})
    await sandbox.run("cp '/new/a b/ž.bin' /tmp/copy")
    assert await sandbox.read("/tmp/copy", 1 << 30) == content
    assert await sandbox.read("/tmp/copy", 5) == content[:5]
    assert await sandbox.read("/new/empty", 5) == b""
    assert await sandbox.read("/new/none", 5) is None

    # The shell reads the start of a file itself: 32 pieces, to a NUL or of 1024 bytes.
    chance = random.Random(2)
    pieces = [b"\0", b"\x01", b"\x7f", b"\\", b"\n", b" ", b"%s", b"\xff", b"\xc5", "ž".encode()]
    pieces += [b"x" * size for size in (1022, 1023, 1024, 1025)]
    files = {
        f"/tmp/{count}": b"".join(chance.choices(pieces, k=count)) for count in range(1, 200, 7)
    }
    files |= {f"/tmp/x{size}": b"x" * size for size in (1024, 32 * 1024, 32 * 1024 + 1)}
    await sandbox.write(files)
    for path, content in files.items():
        limit = chance.choice([1 << 30, chance.randint(0, len(content))])
        assert await sandbox.read(path, limit) == content[:limit], path


async def test_the_door_carries_arguments_and_bytes(sandbox):
    async def door(args, stdin):
        if args == ["break"]:
            raise RuntimeError("the bus is gone")
        return Reply(7, stdin[::-1], repr(args))

    await sandbox.open_door(door)
    result = await sandbox.run(r"printf 'a\0\xff' | door 'b c' ''")
    assert result == Result(7, b"\xff\0a['b c', '']")
    with pytest.raises(Fault, match="the bus is gone"):
        await sandbox.run("door break")


async def test_the_door_hears_every_knock_while_it_serves_others(sandbox):
    async def door(args, stdin):
        return Reply(0, f"{args[0]}\n".encode())

    await sandbox.open_door(door)
    callers = "for a in {1..6}; do for b in {0..9}; do door $a$b; done & done; wait"
    calling = asyncio.create_task(sandbox.run(callers, timeout=60))
    while not calling.done():
        await sandbox.read("/bin/bash", 1 << 20)
    assert sorted(map(int, calling.result().text.split())) == list(range(10, 70))


async def test_it_survives_a_clumsy_agent(sandbox):
    await sandbox.run(
        "echo kept >file; rm -rf /run/* /tmp/*; kill -9 1; kill 1; kill -INT 1; kill 0"
    )
    assert (await sandbox.run("cat file")).text == "kept\n"


async def test_sandboxes_share_nothing_and_leave_nothing(environment, site):
    async with environment.sandbox(Resources()) as one, environment.sandbox(Resources()) as two:
        await one.run(
            "echo x | tee lib.sh /tmp/x /dev/shm/x /usr/local/bin/x /root/x; sleep 987654 &"
        )
        found = await two.run(
            f"ls /tmp/x /dev/shm/x /usr/local/bin/x /root/x 2>&-; git status -s; {SLEEPERS}"
        )
        assert found.text.strip() == "0"
        assert not Path("/usr/local/bin/x").exists()
    async with environment.sandbox(Resources()) as later:
        assert (await later.run("git status -s")).text == ""
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            assert b"sleep\x00987654" not in file.read_bytes()
        except OSError:
            continue


@pytest.mark.parametrize(
    "site", ["local on the host", "local on an image", "docker"], indirect=True
)
async def test_what_docker_provides_is_there(sandbox):
    names = await sandbox.run(
        "cat /etc/hostname; uname -n; env | grep ^HOSTNAME=; ls /sys/class/net"
    )
    assert names.text.split()[:3] == ["sandbox", "sandbox", "HOSTNAME=sandbox"]
    assert "lo" in names.text.split()
    assert {"localhost", "ip6-localhost"} <= set((await sandbox.run("cat /etc/hosts")).text.split())
    devices = "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert set(devices.split()) <= set((await sandbox.run("ls /dev")).text.split())
    assert (await sandbox.run("cat /.dockerenv /etc/resolv.conf /etc/mtab")).exit_code == 0
    assert (await sandbox.run("ls -A /sys/firmware 2>&-")).text == ""
    assert (await sandbox.run("grep -c '^sysfs /sys sysfs ro,' /proc/mounts")).text == "1\n"


async def test_there_is_no_network(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = await sandbox.run(f"echo hello >/dev/tcp/127.0.0.1/{port}", timeout=60)
        assert result.exit_code == 1 and "refused" in result.text
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (await sandbox.run("tail -n +2 /proc/net/route")).text == ""  # no route to anywhere


async def test_nothing_of_the_user_or_the_task_is_visible(environment, site, tmp_path):
    os.environ["OPENAI_API_KEY"] = "sk-very-secret"
    (tmp_path / ".env").write_text("sk-very-secret")
    private = [tmp_path, site.dataset_dir, site.cache, Path(__file__), "/usr/local/bin/runner.sh"]
    private += [path for path in Path.home().iterdir() if path.is_file()]
    async with environment.sandbox(Resources()) as sandbox:
        for path in private[:12]:
            assert (await sandbox.run(f"test -e '{path}'")).exit_code == 1, path
        seen = await sandbox.run(
            "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; ls /patches; git log --all -p"
        )
        assert not any(
            word in seen.text for word in ("very-secret", "pytest", ".patch", "check.sh")
        )
        assert (await sandbox.run("mount -t tmpfs none /mnt")).exit_code != 0
        assert (
            await sandbox.run("test -w /proc/sys/kernel/hostname && : >>/proc/sys/kernel/hostname")
        ).exit_code != 0


@pytest.mark.parametrize(
    ("resources", "load", "words"),
    [
        (Resources(processes=30), "for n in $(seq 35); do sleep 600 & done", "30 processes"),
        (Resources(memory_mb=24), "printf -v x %30000000s", "24 MB of memory"),
        (Resources(disk_mb=8), "head -c 10000000 /dev/urandom >big.log", "8 MB of disk"),
    ],
    ids=["processes", "memory", "disk"],
)
async def test_a_limit_ends_only_its_own_sandbox(environment, tmp_path, resources, load, words):
    async with environment.sandbox(resources) as greedy, environment.sandbox(resources) as modest:
        with pytest.raises(ResourceLimit, match=words):
            await greedy.run(f"echo work >new; {load}; sleep 600; :", timeout=300)
        assert (await modest.run("echo fine")).text == "fine\n"
        await greedy.settle()
        repository = environment.repository(tmp_path / "git")
        assert b"+work" in await repository.diff((await capture(greedy, repository)).tree)


def test_the_oracle_is_graded(cli, site):
    os.environ["COOPERBENCH_CACHE"] = str(site.cache)
    mirror = (
        ["--registry-mirror", site.recipe.registry_mirror] if site.recipe.registry_mirror else []
    )
    flags = [
        "--dataset-dir",
        site.dataset_dir,
        "--backend",
        site.backend,
        "--env",
        site.recipe.source,
    ]
    ran = cli("run", "-a", "oracle", "--git", *flags, *mirror)
    assert "100.0% (1 of 1)" in ran.out, ran.err
