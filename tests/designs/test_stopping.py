"""A stop does not wait for a design's own command, and the same call then resumes the episode."""

import asyncio
from pathlib import Path

import pytest

from cooperbench import api


class Checked(api.Design):
    class Options(api.Design.Options):
        marker: str

    async def run(self, episode):
        work = await episode.play()
        merged, marker = await episode.merge(work), Path(self.options.marker)
        command = "true" if marker.exists() else "sleep 1000"
        marker.touch()
        assert (await episode.execute(command, merged)).exit_code == 0
        return work


async def test_a_stop_ends_a_designs_command(tmp_path):
    marker = tmp_path / "reached"
    options = {"design": Checked, "design_option": {"marker": str(marker)}, "agent": "oracle"}
    options |= {"name": "stopped", "dataset_dir": api.SAMPLE, "backend": "local", "quiet": True}
    options |= {"command_timeout": 0, "no_auto_eval": True}
    running = asyncio.create_task(api.arun(["shop_task/1/1,2"], **options))
    while not (marker.exists() or running.done()):
        await asyncio.sleep(0.05)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert "was stopped" in api.load("stopped").episodes[0].why

    (episode,) = (await api.arun(["shop_task/1/1,2"], **options)).episodes
    assert episode.finished and all(episode.patches().values())
