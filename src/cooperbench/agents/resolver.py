"""`--resolver`: a model that settles one conflict at a time. The grader tests what it writes."""

import re
from dataclasses import dataclass

from cooperbench.agents.models.meter import Meter
from cooperbench.agents.models.protocol import ContextTooLong, PromptRefused
from cooperbench.agents.prompting import render
from cooperbench.records.events import Turn


@dataclass(frozen=True)
class ModelResolver:
    meter: Meter

    @property
    def name(self) -> str:
        return self.meter.model.name

    async def resolve(self, path: str, before: str, block: str, after: str) -> str | None:
        prompt = render("resolve", path=path, before=before, block=block, after=after)
        question = {"role": "user", "content": prompt}
        self.meter.log.add(Turn(message=question))
        try:
            completion = await self.meter.complete([question], purpose="resolver")
        except (ContextTooLong, PromptRefused):
            return None
        answer = completion.message
        self.meter.log.add(Turn(message=answer))
        if completion.finish == "cut":
            return None
        fenced = re.search(r"^(`{3,})[^\n]*\n(.*)^\1\s*$", answer.get("content") or "", re.M | re.S)
        return fenced[2] if fenced else None
