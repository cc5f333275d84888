import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cooperbench.core.errors import Fault, InputError
from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.records.config import Resources
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox import hostimage
from cooperbench.sandbox.environments.dockerfile import Dockerfile
from cooperbench.sandbox.environments.environment import Recipe
from tests.support.tasks import git, make_task, write_files

URL = "https://upstream.invalid/project.git"


def task_with(tmp_path, dockerfile, command="echo 1 passed"):
    features = [({name: "x"}, {f"tests/{name}": "x"}) for name in "ab"]
    task = make_task(
        tmp_path / "dataset", "own_task", {"f": "1"}, features, command, base="scratch"
    )
    if dockerfile:
        (task.path / "Dockerfile").write_bytes(dockerfile.encode())
    return Dataset(tmp_path / "dataset").task("own_task", 1)


def on_host(tmp_path):
    return Runtime(
        tmp_path / "dataset",
        backend="local",
        recipe=Recipe("host"),
        retries=0,
        cache=tmp_path / "a:b,c",
    )


async def test_the_upstream_comes_by_the_users_git_and_loses_its_future(tmp_path):
    upstream = tmp_path / "upstream"
    upstream.mkdir()
    git(upstream, "init", "-q")
    commits = []
    for version in ("old", "base", "solution"):
        write_files(upstream, {"f": version})
        git(upstream, "add", "-A")
        git(upstream, "commit", "-qm", version)
        git(upstream, "tag", "-am", version, f"v-{version}")
        commits.append(git(upstream, "rev-parse", "HEAD").decode().strip())
    blob = git(upstream, "rev-parse", "HEAD:f").decode().strip()
    (tmp_path / "gitconfig").write_text(f'[url "{upstream}"]\ninsteadOf = {URL}\n')
    os.environ["GIT_CONFIG_GLOBAL"] = str(tmp_path / "gitconfig")
    dockerfile = f"""\
FROM scratch
RUN apt-get update && apt-get install -y \\
    # a comment inside
    git
ENV GREETING="hello there" PATH=/opt/x:${{PATH}}
WORKDIR /workspace
RUN git clone {URL} repo && cd repo && git checkout {commits[1]} && echo built >artefact
COPY runner.sh /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/runner.sh"]
"""
    task = task_with(tmp_path, "\ufeff" + dockerfile.replace("\n", "\r\n"))
    async with on_host(tmp_path).environments(print) as environments:
        environment = await environments.get(task)
        async with environment.sandbox(Resources()) as sandbox:
            assert (
                await sandbox.run("git log --all --reflog --format=%s; git tag")
            ).text.split() == [*("base", "old", "v-base", "v-old")]
            for hidden in (commits[2], blob):
                assert (await sandbox.run(f"git cat-file -e {hidden}")).exit_code != 0
            assert (await sandbox.run("find /mnt -type f -size +0; git status -s")).text == ""
            assert (
                await sandbox.run("echo $GREETING ${PATH%%:*}; cat artefact")
            ).text == "hello there /opt/x\nbuilt\n"
    assert environment.provenance.base_commit == commits[1]


async def test_a_mirror_that_lacks_an_old_file_still_serves(tmp_path):
    (upstream := tmp_path / "upstream").mkdir()
    git(upstream, "init", "-q")
    for content in ("too large to mirror", "1"):
        write_files(upstream, {"f": content})
        git(upstream, "add", "-A")
        git(upstream, "commit", "-qm", content)
    blob = git(upstream, "rev-parse", "HEAD~:f").decode().strip()
    (upstream / ".git/objects" / blob[:2] / blob[2:]).unlink()
    (tmp_path / "gitconfig").write_text(f'[url "{upstream}"]\ninsteadOf = {URL}\n')
    os.environ["GIT_CONFIG_GLOBAL"] = str(tmp_path / "gitconfig")
    task = task_with(tmp_path, f"FROM scratch\nRUN git clone {URL} /workspace/repo")
    async with on_host(tmp_path).environments(print) as environments:
        environment = await environments.get(task)
        async with environment.sandbox(Resources()) as sandbox:
            assert (await sandbox.run("git log --format=%s")).text == "1\n"


async def test_an_installed_release_of_the_repositorys_package_gives_no_answer(tmp_path):
    files = {
        "core/pyproject.toml": '[project]\nname = "own-core"\n',
        "core/own/core/__init__.py": "SAYS = 'base'\n",
        "tests/data/setup.py": "setup(name='other')\n",
    }
    install = 'mv /tmp/site/* /opt/venv/lib/*/site-packages && python -c "import own.core"'
    extra = f"COPY site /tmp/site\nRUN {install}"
    features = [({name: "x"}, {f"tests/{name}": "x"}) for name in "ab"]
    task = make_task(tmp_path / "dataset", "own_task", files, features, "true", extra=extra)
    for name, path in (("own_core", "own/core/__init__.py"), ("other", "other.py")):
        release = {
            path: f"SAYS = '{name} of tomorrow'\n",
            f"{name}-2.dist-info/METADATA": f"Name: {name}\nVersion: 2\n",
            f"{name}-2.dist-info/RECORD": f"{path},,\n",
        }
        write_files(task.path / "site", release)
    async with on_host(tmp_path).environments(print) as environments:
        environment = await environments.get(task)
        async with environment.sandbox(Resources()) as sandbox:
            found = await sandbox.run(
                "grep -rl 'own_core of tomorrow' /opt/venv; "
                "python -c 'import own.core, other; print(own.core.SAYS, other.SAYS)'"
            )
    assert found.text == "base other of tomorrow\n"


def task_that_edits(tmp_path, resets):
    files = {"conf": "broken\n", "gone": "1\n", "f": "1\n"}
    features = [({"f": "2\n"}, {f"tests/{name}": "x"}) for name in "ab"]
    edit = "RUN sed -i s/broken/mended/ conf && rm gone"
    command = f"grep -q {'broken' if resets else 'mended'} conf; grep -q 2 f; echo 1 passed"
    task = make_task(
        tmp_path / "dataset", "own_task", files, features, command, base="scratch", extra=edit
    )
    if not resets:
        (task.path / "runner.sh").write_text(task.runner.replace("\ncleanup\n", "\n"))
    return task


@pytest.mark.parametrize("resets", [False, True])
def test_a_dockerfiles_edit_stays_unless_the_runner_undoes_it(cli, tmp_path, resets):
    task_that_edits(tmp_path, resets)
    flags = ("--dataset-dir", tmp_path / "dataset", "--env", "host", "--setting", "solo")
    assert cli("run", "-n", "x", "-a", "oracle", *flags).status == 0
    (patch,) = Path("logs/x").rglob("solo.patch")
    assert json.loads(patch.with_name("eval.json").read_text())["both_passed"]
    assert [line for line in patch.read_text().splitlines() if line.startswith("diff")] == [
        "diff --git a/f b/f"
    ]


async def test_an_edited_base_is_clean_and_the_same_in_every_build(tmp_path):
    write_files(upstream := tmp_path / "upstream", {"f": "1\n", "dos": "a\r\n"})
    for command in ("init -q", "add .", "commit -qm first"):
        git(upstream, *command.split())
    write_files(upstream, {".gitattributes": "dos text\n"})
    for command in ("add .gitattributes", "commit -qm base"):
        git(upstream, *command.split())
    bases = []
    for number, edit in enumerate(["true", "echo 2 >f", "echo 2 >f # again"]):
        clone = f"RUN git clone {upstream.as_uri()} /workspace/repo"
        task = task_with(
            tmp_path / str(number), f"FROM scratch\n{clone}\nRUN cd /workspace/repo; {edit}\n"
        )
        (task.path / "runner.sh").write_text("git apply /patches/$1")
        async with on_host(tmp_path).environments(print) as environments:
            environment = await environments.get(type(task).load(task.path))
            async with environment.sandbox(Resources()) as sandbox:
                seen = await sandbox.run("cat f; git status -s f")
        assert seen.text == ("2\n" if number else "1\n")
        bases.append(environment.built.base_commit)
    assert git(upstream, "rev-parse", "HEAD").decode().strip() == bases[0] != bases[1] == bases[2]


async def test_it_is_built_once_and_again_when_its_recipe_changes(tmp_path):
    task, said = task_with(tmp_path, None), []

    async def built(task):
        async with on_host(tmp_path).environments(said.append) as environments:
            return (await environments.get(task)).built.id

    first, second = await asyncio.gather(built(task), built(task))
    assert first == second == await built(task)
    assert sum("sealing" in line for line in said) == 1
    (task.path / "repo/f").write_text("2")
    assert await built(task) != first


async def test_a_failed_build_names_the_line(tmp_path):
    task = task_with(tmp_path, "FROM scratch\n\nRUN echo no such package; exit 9\n")
    async with on_host(tmp_path).environments(print) as environments:
        with pytest.raises(
            Fault, match=r"(?s)Dockerfile:3 failed with exit code 9.*no such package"
        ):
            await environments.get(task)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("RUN true", "Dockerfile:1: cannot replay"),
        ("", "no FROM"),
        ("FROM a\nFROM b", "Dockerfile:2: cannot replay"),
        ("FROM a\nADD x y", "cannot replay `ADD"),
        ("FROM a\nCOPY missing /x", "missing is not in"),
        ("FROM a\nCOPY . /x", "would show agents"),
        ("FROM a\nCOPY feature1 /x", "would show agents"),
    ],
)
def test_dockerfiles_that_cannot_be_replayed(tmp_path, text, words):
    write_files(tmp_path, {"Dockerfile": text, "feature1/tests.patch": "x"})
    with pytest.raises(InputError, match=words):
        Dockerfile.read(tmp_path / "Dockerfile").checksum()


def test_host_is_never_chosen_silently_for_other_tasks(shop, tmp_path):
    assert Recipe().source_for(shop, "local") == "host"
    assert Recipe().source_for(task_with(tmp_path, None), "local") == "published"
    with pytest.raises(InputError, match="only with --backend local"):
        Recipe("host").source_for(shop, "docker")


def test_private_folders_inside_a_toolchain_are_covered():
    private = [Path("/usr/local/data/logs"), Path("/srv/elsewhere")]
    hidden = list(hostimage.hidden_within(["/usr/local"], private))
    assert "/usr/local/data/logs" in hidden and "/srv/elsewhere" not in hidden


async def test_the_hosts_python_packages_are_out_of_sight(shop_environment):
    async with shop_environment.sandbox(Resources()) as sandbox:
        found = await sandbox.run(
            "find /usr/lib/python3* $(python -c 'import sys; print(sys.base_prefix)')/lib/python3* "
            "-path '*-packages/*' | head"
        )
        assert "-packages/" not in found.text


def test_a_kernel_that_forbids_sandboxes_gets_advice_and_no_agent_runs(spawn):
    # The limit is set inside a namespace of the test's own, and holds nowhere else.
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "sh", "-c", forbid, "-"]
    process = spawn("run", "--dataset-dir", SAMPLE, "-a", "oracle", prefix=prefix)
    said = process.communicate()[0]
    assert process.returncode == 1 and "user.max_user_namespaces" in said
    assert not Path("logs").exists()


def test_env_build_list_and_prune(cli, tmp_path):
    os.environ["COOPERBENCH_CACHE"] = str(tmp_path / "cache")
    shutil.copytree(SAMPLE / "shop_task", "dataset/shop_task")
    ran = cli("env", "build", "--env", "host")
    assert ran.status == 0 and "shop_task/1 is ready" in ran.out
    assert json.loads(cli("env", "list", "--json").out)["task"] == "shop_task/1"

    async def prune_while_in_use():
        site = Runtime(backend="local", recipe=Recipe("host"))
        async with site.environments(print) as environments:
            await environments.get(Dataset(Path("dataset")).task("shop_task", 1))
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-m", "cooperbench", "env", "prune", stdout=-1
            )
            return (await process.communicate())[0].decode()

    assert "in use" in asyncio.run(prune_while_in_use())
    assert "Removed" not in cli("env", "prune", "-r", "other_task").out
    assert "Removed shop_task-1" in cli("env", "prune").out
    assert "0 environments" in cli("env", "list").out


def test_a_cache_that_a_power_cut_damaged_is_rebuilt(cli, tmp_path):
    os.environ["COOPERBENCH_CACHE"] = str(cache := tmp_path / "cache")
    write_files(upstream := tmp_path / "upstream", {"f": "1"})
    for command in ("init -q", "add .", "commit -qm base"):
        git(upstream, *command.split())
    task = task_with(tmp_path, f"FROM scratch\nRUN git clone {upstream.as_uri()} /workspace/repo\n")

    def graded_after_emptying(*patterns):
        for pattern in patterns:
            files = list(cache.glob(pattern))
            assert files
            for file in files:
                file.unlink()
                file.write_bytes(b'{"id": "1' if file.suffix == ".json" else b"")
        assert cli("env", "list").status == 0
        flags = ("-r", "own_task", "-t", 1, "-f", "1,2", "--env", "host", "--json")
        ran = cli("grade", *flags, task.path / "combined.patch")
        verdict = json.loads(ran.out)
        assert verdict["outcome"] == "pass", ran
        return verdict["provenance"]["environment"]

    first = graded_after_emptying()
    assert graded_after_emptying("environments/*/graded.git/objects/??/*") == first
    assert graded_after_emptying("environments/*/base.git/objects/pack/*.pack") != first
    graded_after_emptying("environments/*/environment.json", "upstream/*/objects/pack/*")
    next(cache.glob("environments/*/environment.json")).write_text("{")
    assert cli("env", "prune").status == 0
    assert not [*cache.glob("environments/own*"), *cache.glob("upstream/*.git")]


def test_an_unreadable_pyenv_is_passed_over(tmp_path):
    (root := tmp_path / "pyenv").mkdir(mode=0)
    os.environ["PYENV_ROOT"] = str(root)
    # Root reads anything, unless it gives that up.
    prefix = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    code = (
        f"import os; assert not os.access('{root}', os.R_OK); from {hostimage.__name__} import find_toolchain as find;"
        "print(find('python:3.7', '').description)"
    )
    found = subprocess.check_output([*prefix, sys.executable, "-c", code], text=True)
    assert found.startswith("python 3.")
