"""An agent's clock counts only the agent's own time."""

import asyncio
import time

from cooperbench.agents.models.clock import AgentClock


async def started(clock, limit):
    running = asyncio.create_task(clock.run_out(limit))
    await asyncio.sleep(0)
    return running


async def test_it_carries_on_from_a_saved_reading_and_runs_out():
    clock = AgentClock(99.9)
    await asyncio.sleep(0.2)
    assert clock.used == 99.9
    await clock.run_out(100)
    assert 100 <= clock.used <= 102


async def test_overlapping_pauses_are_left_out():
    clock = AgentClock()
    running = await started(clock, 0)
    with clock.paused():
        before = clock.used
        with clock.paused():
            await asyncio.sleep(0.1)
        await asyncio.sleep(0.3)
        assert clock.used == before
    await asyncio.sleep(0.1)
    assert clock.used > before and not running.done()
    running.cancel()


async def test_a_stall_of_the_harness_is_left_out(monkeypatch):
    clock, real = AgentClock(), time.monotonic
    running = await started(clock, 60)
    monkeypatch.setattr(time, "monotonic", lambda: real() + 3600)
    assert clock.used < 5
    running.cancel()
