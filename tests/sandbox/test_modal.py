"""What is particular to Modal. The conformance suite covers the rest."""

import sys

import pytest

from cooperbench.core.errors import Fault, InputError
from cooperbench.core.files import try_lock
from cooperbench.records.config import Resources
from cooperbench.sandbox.backends import open_backend
from cooperbench.sandbox.protocol import NoSuchImage

pytestmark = pytest.mark.parametrize("site", ["modal stand-in"], indirect=True)


async def test_no_token_is_an_error_that_says_what_to_do(site, modal_stand_in):
    modal_stand_in.signed_in = False
    with pytest.raises(InputError, match="modal setup"):
        await open_backend("modal", site.cache)


async def test_without_the_sdk_the_extra_is_named(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "modal", None)
    monkeypatch.delitem(sys.modules, "cooperbench.sandbox.modal")
    with pytest.raises(InputError, match=r"cooperbench-harness\[modal\]"):
        await open_backend("modal", site.cache)


async def test_a_missing_image_is_told_from_a_fault(site):
    backend = await open_backend("modal", site.cache)
    with pytest.raises(NoSuchImage):
        await backend.pull(site.recipe.locate("absent:1"), print)


async def test_the_hosts_clones_are_not_in_the_snapshot(site, tmp_path):
    (tmp_path / "future").write_text("the solution")
    backend = await open_backend("modal", site.cache)
    base = await backend.pull(site.recipe.locate("tiny:1"), print)
    async with backend.workshop(base, {"/mnt/clone": tmp_path / "future"}, tmp_path) as workshop:
        assert (await workshop.run(["cat", "/mnt/clone"], base.env)).stdout == b"the solution"
        image = await workshop.commit(base.env)
    async with backend.sandbox(image, Resources()) as sandbox:
        assert await sandbox.read("/mnt/clone", 99) is None
        assert "MODAL" not in (await sandbox.run("cat /proc/[0-9]*/environ")).text
    assert await backend.has(image)
    await backend.remove(image)
    assert not await backend.has(image)


async def test_a_sandbox_that_modal_ends_is_a_fault(environment, modal_stand_in):
    async with environment.sandbox(Resources()) as sandbox:
        await modal_stand_in.machines[-1].terminate.aio()
        with pytest.raises(Fault):
            await sandbox.run("true")


async def test_a_sweep_ends_only_a_dead_owners_sandbox(environment, site, modal_stand_in):
    async with environment.sandbox(Resources()), environment.sandbox(Resources()):
        *_, orphan, ours = modal_stand_in.machines
        orphan.options["tags"] = {"cooperbench.owner": "dead"}
        try_lock(site.cache / "live/modal/dead.lock").close()
        await environment.backend.sweep()
        assert ours.running and not orphan.running
    assert not ours.running
