"""Pull requests' text and commits, from GitHub's REST API. Tasks can be made without it."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter

from cooperbench.authoring.history import Contribution

_T = TypeVar("_T")
_API = "https://api.github.com"
_ATTEMPTS = 4
_LONGEST_WAIT = 3700.0  # a rate limit's window is an hour


class PullRequest(BaseModel):
    number: int
    title: str
    body: str | None = None
    merged_at: str | None = None


class _Commit(BaseModel):
    sha: str


class GitHub:
    def __init__(self, repository_api: str, say: Callable[[str], None]) -> None:
        self._root = repository_api
        self._say = say
        self._given_up = False
        self._resume_at = 0.0
        self._answers: dict[str, Any] = {}

    @classmethod
    def of(cls, url: str, api: str | None, say: Callable[[str], None]) -> "GitHub | None":
        """The client for a URL on github.com, or on the Enterprise server whose API is `api`."""
        found = re.fullmatch(
            r"(?:\w+://)?(?:\w+@)?([\w.-]+)(?::\d+)?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?", url
        )
        if not found or not (api or found[1] == "github.com"):
            return None
        return cls(f"{(api or _API).rstrip('/')}/repos/{found[2]}", say)

    async def pull_request(self, origin: Contribution) -> PullRequest | None:
        if origin.number:
            return await self._get(f"pulls/{origin.number}", PullRequest)
        found = await self._get(f"commits/{origin.after}/pulls?per_page=100", list[PullRequest])
        return next((each for each in found or [] if each.merged_at), None)

    async def commits(self, number: int) -> list[str]:
        """A pull request's commits, oldest first."""
        found = await self._get(f"pulls/{number}/commits?per_page=100", list[_Commit])
        return [each.sha for each in found or []]

    async def _get(self, path: str, shape: type[_T]) -> _T | None:
        if path not in self._answers and not self._given_up:
            try:
                self._answers[path] = TypeAdapter(shape).validate_python(await self._pages(path))
            except (httpx.HTTPError, ValueError) as error:
                # One missing pull request says nothing about the next.
                missing = isinstance(error, httpx.HTTPStatusError) and (
                    error.response.status_code in (404, 422)
                )
                self._given_up = not missing
                self._answers[path] = None
                reason = str(error).partition("\n")[0] or type(error).__name__
                self._say(f"GitHub gave no answer, so the commits' own text is used: {reason}")
        answer: _T | None = self._answers.get(path)
        return answer

    async def _pages(self, path: str) -> Any:
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        if token := os.environ.get("GITHUB_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
        async with httpx.AsyncClient(headers=headers, timeout=30, follow_redirects=True) as client:
            response = await self._request(client, f"{self._root}/{path}")
            data = response.json()
            while isinstance(data, list) and (url := response.links.get("next", {}).get("url")):
                if httpx.URL(url).netloc != httpx.URL(self._root).netloc:
                    raise ValueError("its next page is on another server")
                response = await self._request(client, url)
                data += response.json()
        return data

    async def _request(self, client: httpx.AsyncClient, url: str) -> httpx.Response:
        for _ in range(_ATTEMPTS):
            if (wait := self._resume_at - time.time()) > _LONGEST_WAIT:
                raise ValueError(f"it asks for a wait of {wait:.0f} s")
            if wait > 0:
                self._say(f"Waiting {wait:.0f} s for GitHub's rate limit. GITHUB_TOKEN raises it.")
                await asyncio.sleep(wait)
            response = await client.get(url)
            if "retry-after" in response.headers:
                self._resume_at = time.time() + float(response.headers["retry-after"])
            elif response.headers.get("x-ratelimit-remaining") == "0":
                self._resume_at = float(response.headers.get("x-ratelimit-reset", 0)) + 1
            elif response.is_error and "rate limit" in response.text:
                self._resume_at = time.time() + 60  # what GitHub asks for when it names no time
            else:
                break
            if response.status_code not in (403, 429):
                break
        return response.raise_for_status()
