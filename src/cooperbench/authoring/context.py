"""What `task new` and `task mine` work with: a history, a grader, GitHub and a model."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cooperbench.agents.models.meter import Meter
from cooperbench.agents.models.protocol import ChatMessage, ContextTooLong, PromptRefused
from cooperbench.authoring.github import GitHub
from cooperbench.authoring.history import Contribution, GitHistory
from cooperbench.authoring.moving import Unfit
from cooperbench.authoring.spec import HistoryOptions
from cooperbench.grading.grader import Grader
from cooperbench.records.events import Turn

_T = TypeVar("_T")
_ANSWERS = 3


@dataclass(frozen=True)
class AuthoringContext:
    spec: HistoryOptions
    history: GitHistory
    grader: Grader
    scratch: Path
    meter: Meter | None
    say: Callable[[str], None]

    @functools.cached_property
    def github(self) -> GitHub | None:
        if self.spec.no_github:
            return None
        return GitHub.of(self.history.url, self.spec.github_api, self.say)

    @property
    def folder(self) -> Path:
        """The repository's. An official task's name would bring that task's published image."""
        usual = f"{self.history.name or 'repo'}_mined_task"
        return self.spec.dataset_dir / (self.spec.name or usual)

    def folder_for(self, first: Contribution, chosen: int | None = None) -> Path:
        """As in the official dataset, a task is named for a pull request, where there is one."""
        return self.folder / f"task{chosen or first.number or int(first.after[:7], 16)}"

    async def ask(
        self, purpose: str, prompt: str, accept: Callable[[str], Awaitable[_T]]
    ) -> _T | None:
        """Ask the model, if there is one, until `accept` takes an answer without raising Unfit."""
        if not self.meter:
            return None
        messages: list[ChatMessage] = []
        for _ in range(_ANSWERS):
            messages.append({"role": "user", "content": prompt})
            self.meter.log.add(Turn(message=messages[-1]))
            try:
                reply = (await self.meter.complete(messages, purpose=purpose)).message
            except (ContextTooLong, PromptRefused) as error:
                self.say(f"{self.meter.model.name} gives no {purpose}: {error}")
                break
            self.meter.log.add(Turn(message=reply))
            answer = (reply.get("content") or "").strip()
            try:
                return await accept(answer)
            except Unfit as reason:
                self.say(f"The model's {purpose} is refused: {reason}")
                messages.append({"role": "assistant", "content": answer or "(empty)"})
                prompt = f"That cannot be used. {reason}\nGive the whole answer again."
        return None
