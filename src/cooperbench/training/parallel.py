"""PettingZoo's parallel API. This is the only module that needs the `training` extra."""

from collections.abc import Mapping
from typing import Any, Self

from gymnasium.spaces import Space, Text
from pettingzoo import ParallelEnv

from cooperbench.api.calling import wait_for
from cooperbench.core.errors import InputError
from cooperbench.training.environment import AsyncEnv, Infos, Observations, StepResult
from cooperbench.training.replies import completion_of


class _AnyText(Text):
    """Holds every string. Its length and characters only say what `sample` draws."""

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class _Requests(Space[Any]):
    """What a seat asks its model, or None while it is not acting."""

    def contains(self, x: Any) -> bool:
        return x is None or (isinstance(x, dict) and isinstance(x.get("messages"), list))


class _Replies(Space[Any]):
    """Every action of the chat form. `sample` draws a call of `bash` with random text."""

    def contains(self, x: Any) -> bool:
        try:
            completion_of(x, "")
        except InputError:
            return False
        return True

    def sample(self, mask: Any = None, probability: Any = None) -> dict[str, Any]:
        function = {
            "name": "bash",
            "arguments": {"command": Text(32, seed=self.np_random).sample()},
        }
        return {"role": "assistant", "tool_calls": [{"function": function}]}


class ParallelTeamEnv(ParallelEnv[str, Any, Any]):  # type: ignore[misc]
    metadata = {"name": "cooperbench_v0", "render_modes": [], "is_parallelizable": True}
    render_mode = None

    def __init__(self, core: AsyncEnv) -> None:
        self._core = core
        self.pairs = core.pairs
        self.possible_agents = core.possible_agents
        self.observation_spaces: dict[str, Space[Any]] = {}
        self.action_spaces: dict[str, Space[Any]] = {}
        for seat in self.possible_agents:
            self.observation_spaces[seat] = _Requests() if core.form == "chat" else _AnyText(32)
            self.action_spaces[seat] = _Replies() if core.form == "chat" else _AnyText(32)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def agents(self) -> list[str]:
        return self._core.agents

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        return wait_for(self._core.reset(seed, options))

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        return wait_for(self._core.step(actions))

    def render(self) -> None:
        """There is no render mode. A kept run has the transcripts."""

    def close(self) -> None:
        wait_for(self._core.aclose())
