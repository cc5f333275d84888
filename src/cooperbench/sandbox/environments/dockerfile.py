"""Read a task's Dockerfile: one stage, of the instructions that describe a file system."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cooperbench.core.errors import InputError
from cooperbench.core.files import digest, read_text

_REPLAYED = ("RUN", "WORKDIR", "ENV", "ARG", "COPY", "SHELL")
_IGNORED = ("ENTRYPOINT", "CMD", "LABEL", "EXPOSE", "MAINTAINER", "HEALTHCHECK", "STOPSIGNAL")
_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\])+""")
_EXPANDED = re.compile(
    r'\\(?P<special>[$"\\])|\$(?P<name>\w+)|\$\{(?P<braced>\w+)(?::-(?P<default>[^}]*))?\}'
)
_PART = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|\\(?P<escaped>.)|""" + _EXPANDED.pattern
)
_HIDDEN = re.compile(r"feature\d+|combined\.patch")
_CLONE = re.compile(r"\bgit\s+clone\b[^&|;]*?\s[\"']?((?:\w+://|\w+@[\w.-]+:)[^\s\"'&|;]+)")


@dataclass(frozen=True)
class Instruction:
    keyword: str
    text: str
    place: str  # file and line, for errors

    def array(self) -> list[str] | None:
        """The JSON form, as in `RUN ["make", "all"]`."""
        try:
            words = json.loads(self.text)
        except ValueError:
            return None
        return [str(word) for word in words] if isinstance(words, list) else None

    def words(self, variables: Mapping[str, str]) -> list[str]:
        """Split as a shell would. A variable is expanded, unless it is escaped or in 'quotes'."""

        def replace(part: re.Match[str]) -> str:
            if part["double"] is not None:
                return _EXPANDED.sub(replace_inside, part["double"])
            return part["single"] or part["escaped"] or replace_inside(part)

        def replace_inside(part: re.Match[str]) -> str:
            name = part["name"] or part["braced"]
            return part["special"] or variables.get(name or "") or part["default"] or ""

        if array := self.array():
            return [_EXPANDED.sub(replace_inside, word) for word in array]
        if _WORD.sub("", self.text).strip():
            raise InputError(f"{self.place}: No closing quotation.")
        return [_PART.sub(replace, word) for word in _WORD.findall(self.text)]

    def assignments(self, variables: Mapping[str, str]) -> dict[str, str]:
        words = self.words(variables)
        if "=" not in words[0]:
            return {words[0]: " ".join(words[1:])}
        return {name: value for name, _, value in (word.partition("=") for word in words)}


@dataclass(frozen=True)
class Dockerfile:
    path: Path
    text: str
    base: str
    instructions: tuple[Instruction, ...]

    @classmethod
    def read(cls, path: Path) -> "Dockerfile":
        text, base, instructions = read_text(path), "", []
        for step in _instructions(text, path):
            keyword, rest = step.keyword, step.text
            if keyword in _IGNORED:
                continue
            if keyword == "FROM" and rest and not base:
                base = next((word for word in rest.split() if not word.startswith("--")), "")
            elif base and keyword in _REPLAYED and rest and not rest.startswith(("--", "<<")):
                instructions.append(step)
            else:
                raise InputError(
                    f"{step.place}: cannot replay `{f'{keyword} {rest}'[:40].strip()}`. A task's "
                    f"Dockerfile has one FROM, then {', '.join(_REPLAYED)}, without flags."
                )
        if not base:
            raise InputError(f"{path} has no FROM line.")
        return cls(path, text, base, tuple(instructions))

    @property
    def upstreams(self) -> list[str]:
        """The URLs that it clones."""
        runs = (step.text for step in self.instructions if step.keyword == "RUN")
        return list(dict.fromkeys(url for text in runs for url in _CLONE.findall(text)))

    def sources(self, step: Instruction) -> list[Path]:
        """The files and folders that a COPY takes from the task's folder."""
        context, found = self.path.parent.resolve(), []
        for pattern in step.words({})[:-1]:
            relative = pattern.strip("/")
            matches = [context] if relative in ("", ".") else sorted(context.glob(relative))
            if not matches or not all(path.resolve().is_relative_to(context) for path in matches):
                raise InputError(f"{step.place}: {pattern} is not in {context}.")
            found += matches
        for path in found:
            inside = path.resolve().relative_to(context).parts
            if not inside or _HIDDEN.match(inside[0]):
                raise InputError(f"{step.place}: this would show agents the tests or a gold patch.")
        return found

    def checksum(self) -> str:
        """Changes with the text, or with anything that it copies."""
        parts: list[str | bytes] = [self.text]
        for step in self.instructions:
            for source in self.sources(step) if step.keyword == "COPY" else []:
                for file in [source, *sorted(source.rglob("*"))]:
                    if file.is_file() and "__pycache__" not in file.parts:
                        parts += [str(file.relative_to(source)), file.read_bytes()]
        return digest(*parts)


def _instructions(text: str, path: Path) -> Iterator[Instruction]:
    """Join continued lines, and pass over comments and blank lines."""
    numbered = enumerate((line.rstrip() for line in text.split("\n")), 1)
    lines = [(number, line) for number, line in numbered if not re.match(r"\s*(#|\\?$)", line)]
    pending, start = "", 0
    for number, line in lines:
        start = start if pending else number
        pending += line.removesuffix("\\")
        if not line.endswith("\\") or number == lines[-1][0]:
            keyword, *rest = pending.split(maxsplit=1)
            yield Instruction(keyword.upper(), "".join(rest), f"{path}:{start}")
            pending = ""
