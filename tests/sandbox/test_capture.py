import random

import pytest

from cooperbench.records.config import Resources
from cooperbench.sandbox import capture as capturing
from cooperbench.sandbox.capture import name_left_out, too_large
from tests.support.tasks import make_task


@pytest.fixture
def changed_by(shop_environment, tmp_path):
    async def run(command):
        repository = shop_environment.repository(tmp_path / "git")
        async with shop_environment.sandbox(Resources()) as sandbox:
            assert (await sandbox.run(command)).exit_code == 0
            snapshot = await capturing.capture(sandbox, repository)
        return [change.path for change in await repository.changes(snapshot.tree)], snapshot

    return run


async def test_what_is_ignored_stays_out_unless_it_was_added(changed_by):
    paths, snapshot = await changed_by(
        "echo '*.log' >.gitignore; touch a.log b.log; git add -f b.log; mkfifo pipe;"
        "python -m unittest discover -s tests"
    )
    assert paths == [".gitignore", "b.log"]
    assert snapshot.left_out == {"a.log": "ignored by git"}


async def test_a_copy_of_the_patch_is_left_out_and_other_diffs_stay(changed_by):
    paths, snapshot = await changed_by(
        "echo x >>shop/__init__.py; git diff >other.patch; git checkout -q .; echo mine >notes.txt;"
        "echo x >>shop/cart.py; git diff | tee shop/example.diff >patch.txt"
    )
    assert paths == ["notes.txt", "other.patch", "shop/cart.py", "shop/example.diff"]
    assert snapshot.left_out == {"patch.txt": "a copy of the patch itself"}


async def test_a_repository_inside_the_tree_gives_its_files(changed_by):
    paths, _ = await changed_by("git init -q vendor/lib && echo x >vendor/lib/code.py")
    assert paths == ["vendor/lib/code.py"]


async def test_a_removed_tree_is_a_patch_that_removes_everything(changed_by):
    paths, _ = await changed_by("cd / && rm -rf /workspace")
    assert paths == ["shop/__init__.py", "shop/cart.py", "tests/test_cart.py"]


async def test_a_huge_file_does_not_cost_the_rest_of_the_work(changed_by):
    paths, snapshot = await changed_by("truncate -s 60M core; echo x >>shop/cart.py")
    assert paths == ["shop/cart.py"]
    assert snapshot.left_out == {"core": "past the limit of 48 MB for new files"}


async def test_the_agents_git_settings_have_no_effect(changed_by):
    paths, _ = await changed_by(
        "echo x >>shop/cart.py; git update-index --assume-unchanged shop/cart.py; echo new >new;"
        "echo '*' | tee .git/info/exclude ~/ignore; git config --global core.excludesFile ~/ignore"
    )
    assert paths == ["new", "shop/cart.py"]


async def test_a_tracked_file_is_kept_whatever_its_size(changed_by):
    paths, snapshot = await changed_by("truncate -s 50M shop/cart.py; echo x >shop/new.py")
    assert (paths, snapshot.left_out) == (["shop/cart.py", "shop/new.py"], {})


async def test_what_is_left_out_is_named_in_few_words(changed_by):
    paths, snapshot = await changed_by(
        "printf 'build/\\ngen/\\n' >.gitignore; mkdir -p build/x shop/gen .GIT .mypy_cache;"
        "touch build/x/{1..30}.o shop/gen/parser.py shop/gen/$'\\xff' .GIT/a .mypy_cache/a;"
        "echo '*' >.mypy_cache/.gitignore"
    )
    assert paths == [".gitignore"]
    assert snapshot.left_out == {
        ".GIT/a": "git refuses its name",
        "build/": "ignored by git (30 files)",
        "shop/gen/parser.py": "ignored by git",
        "shop/gen/\udcff": "ignored by git",
    }


@pytest.mark.parametrize("seed", range(20))
def test_written_files_outlast_any_bulk(seed):
    rng = random.Random(seed)
    homes = ["", "src/", "src/new/", "web/", "web/src/"]
    written = {f"{rng.choice(homes)}code{n}.py": rng.randint(1, 60_000) for n in range(12)}
    bulk = {}
    for folder in rng.sample(["node_modules/", "web/node_modules/", "src/gen/", "src/", ""], 2):
        count, spread = rng.choice([1, 40, 900]), rng.choice([1, 30])
        for n in range(count):
            place = f"{folder}p{n % spread}/" if folder.count("_") else folder
            bulk[f"{place}f{n}.js"] = (54 << 20) // count
    left_out = too_large(written | bulk, ["src/old.py"], 48 << 20)
    assert not left_out & set(written)
    assert sum(size for path, size in bulk.items() if path not in left_out) < 48 << 20
    named = name_left_out(dict.fromkeys(left_out, "large"), [*written, "src/old.py"])
    assert 0 < len(named) <= 200
    assert not any(path.startswith(tuple(named)) for path in written)


ATTRIBUTES = (
    "* text=auto\n*.bat text eol=crlf\n*.id ident\n*.ps1 working-tree-encoding=UTF-16LE-BOM\n"
)
# A file that was committed before the attributes, a submodule, and the leavings of a build.
ODD_BUILD = r"""
RUN mkdir -p lib/sub && cd lib/sub && git init -q && echo a >a.c && echo b >b.c && mkdir d \
 && echo c >d/c.c && git add . && git -c user.name=t -c user.email=t@t commit -qm sub
RUN printf 'a\r\n' | tee old.txt >old.bat && git add . && cp /opt/attributes .gitattributes \
 && if type iconv; then printf '\377\376a\0\n\0' | tee one.ps1 >two.ps1; git add *.ps1; fi \
 && git add .gitattributes \
 && git -c user.name=t -c user.email=t@t commit -qm odd && rm *.bat *.id && git checkout -q . \
 && echo x >built.log
"""


@pytest.fixture(scope="session")
def odd_task(tmp_path_factory):
    files = {"a [1].bat": "a\nb\n", "b.bat": "a\nb\n", "v.id": "$Id$\n", ".gitignore": "*.log\n"}
    root, feature = tmp_path_factory.mktemp("odd"), ({"x": "x\n"}, {"tests/x": "x\n"})
    extra = f"COPY attributes /opt/attributes{ODD_BUILD}"
    task = make_task(root, "odd_task", files, [feature], "true", base="tiny:1", extra=extra)
    (task.path / "attributes").write_text(ATTRIBUTES)
    return task


@pytest.mark.parametrize("site", ["local on the host", "local on an image"], indirect=True)
async def test_attributes_and_submodules(site, odd_task, tmp_path):
    async with site.environments(print) as environments:
        environment = await environments.get(odd_task)
        repository = environment.repository(tmp_path / "git")
        async with environment.sandbox(Resources()) as sandbox:

            async def after(command):
                assert (await sandbox.run(command)).exit_code == 0
                snapshot = await capturing.capture(sandbox, repository)
                changes = await repository.changes(snapshot.tree)
                return {c.path: await repository.read(c.new) for c in changes}, snapshot.left_out

            assert await after("grep -q $'\\r' b.bat && grep -q Id: v.id") == ({}, {})
            files, left_out = await after(
                "echo '* working-tree-encoding=bogus filter=x text eol=lf' >.gitattributes;"
                r"printf 'c\r\n' | tee -a b.bat >new.txt;"
                "echo x >>lib/sub/a.c; rm lib/sub/d/c.c; echo y >>built.log"
            )
            assert set(files) == {".gitattributes", "b.bat", "new.txt"}
            assert (files["b.bat"], files["new.txt"]) == (b"a\nb\nc\n", b"c\r\n")
            assert left_out == {
                "built.log": "ignored by git",
                "lib/sub/a.c": "inside a submodule",
                "lib/sub/d": "inside a submodule",
            }
            files, _ = await after("git checkout .gitattributes; echo text >one.ps1")
            assert files["one.ps1"] == b"text\n" and "two.ps1" not in files
