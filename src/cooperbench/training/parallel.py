"""PettingZoo's parallel API. This is the only module that needs the `training` extra."""

from collections.abc import Mapping
from typing import Any, Self

from gymnasium.spaces import Text
from pettingzoo import ParallelEnv

from cooperbench.api.blocking import wait_for
from cooperbench.training.environment import AsyncEnv, Infos, StepResult


class _AnyText(Text):
    """Holds every string. Its length and characters only say what `sample` draws."""

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class ParallelTeamEnv(ParallelEnv[str, str, str]):  # type: ignore[misc]
    metadata = {"name": "cooperbench_v0", "render_modes": [], "is_parallelizable": True}
    render_mode = None

    def __init__(self, core: AsyncEnv) -> None:
        self._core = core
        self.pairs = core.pairs
        self.possible_agents = core.possible_agents
        self.observation_spaces = {seat: _AnyText(32) for seat in self.possible_agents}
        self.action_spaces = {seat: _AnyText(32) for seat in self.possible_agents}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def agents(self) -> list[str]:
        return self._core.agents

    def observation_space(self, agent: str) -> Text:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Text:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, str], Infos]:
        return wait_for(self._core.reset(seed, options))

    def step(self, actions: Mapping[str, str]) -> StepResult:
        return wait_for(self._core.step(actions))

    def render(self) -> None:
        """There is no render mode. A kept run has the transcripts."""

    def close(self) -> None:
        wait_for(self._core.aclose())
