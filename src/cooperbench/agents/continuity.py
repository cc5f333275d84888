"""Keep a resumed agent program's conversation as its model first saw it.

The program runs its tools again, and they may print other times, ids and dates. The model wrote
its replies for the first outputs, so those are what it must go on seeing.
"""

import json
from typing import Any

from cooperbench.agents.models.apis.base import Api, Json
from cooperbench.core.files import digest

_OPENINGS = ("system", "instructions")  # the fields of a request that hold a system prompt


class Originals:
    def __init__(self) -> None:
        self._by_repeat: dict[str, Any] = {}

    def learn(self, api: Api, repeated: Json, original: Json) -> None:
        """Note the parts in which a replayed request differs from the journal's."""
        for name in _OPENINGS:
            if name in repeated and name in original and repeated[name] != original[name]:
                self._by_repeat[_name_of(repeated[name])] = original[name]
        for item, first in zip(repeated[api.history], original[api.history], strict=True):
            if _unmarked(item) != _unmarked(first):
                self._by_repeat[_name_of(item)] = _unmarked(first)

    def put_back(self, api: Api, request: Json) -> Json:
        if not self._by_repeat:
            return request

        def original(part: Any) -> Any:
            return self._by_repeat.get(_name_of(part), part)

        openings = {name: original(request[name]) for name in _OPENINGS if name in request}
        return {**request, **openings, api.history: list(map(original, request[api.history]))}


def _name_of(part: Any) -> str:
    return digest(json.dumps(_unmarked(part), sort_keys=True))


def _unmarked(part: Any) -> Any:
    """Without the marks for the provider's cache, which move on with every call."""
    if isinstance(part, list):
        return [_unmarked(each) for each in part]
    if not isinstance(part, dict):
        return part
    fields = {name: _unmarked(value) for name, value in part.items() if name != "cache_control"}
    match fields:  # a lone text is made a block only to carry a mark
        case {"role": _, "content": [{"type": "text", "text": str(text), **rest}]} if not rest:
            return {**fields, "content": text}
    return fields
