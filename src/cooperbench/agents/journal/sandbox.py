"""The sandbox as an agent is given it: what it does there goes through its journal."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cooperbench.agents.journal.seat import SeatJournal
from cooperbench.agents.journal.writer import packed
from cooperbench.core.files import digest
from cooperbench.core.redaction import without_keys
from cooperbench.records.journal import CommandRan, FileRead, FilesWritten, unpack
from cooperbench.sandbox.protocol import OUTPUT_LIMIT, SCRATCH, Door, Result


@dataclass(frozen=True)
class JournalledSandbox:
    journal: SeatJournal

    async def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        output_limit: int = OUTPUT_LIMIT,
    ) -> Result:
        journal, key = self.journal, digest(command)

        async def run() -> Result:
            variables = {**journal.git_dates, **(env or {})}
            result = await journal.sandbox.run(
                command, timeout=timeout, env=variables, output_limit=output_limit
            )
            return replace(result, output=without_keys(result.output, env))

        if not journal.is_following:
            return await run()
        async with journal.recalling(CommandRan, key=key) as entry:
            if entry:
                if journal.runs_again:
                    async with journal.command():
                        await run()
                return Result(entry.exit_code, unpack(entry.output), entry.truncated)
        async with journal.command():
            result = await run()
            output = await packed(result.output)
            await journal.end_command(
                CommandRan(
                    key=key, exit_code=result.exit_code, output=output, truncated=result.truncated
                )
            )
        return result

    async def read(self, path: str, limit: int) -> bytes | None:
        journal, key = self.journal, digest(path)
        if not journal.is_following:
            return await journal.sandbox.read(path, limit)
        async with journal.recalling(FileRead, key=key) as entry:
            if entry:
                return None if entry.content is None else unpack(entry.content)
        content = await journal.sandbox.read(path, limit)
        journal.record(
            FileRead(key=key, content=None if content is None else await packed(content))
        )
        return content

    async def write(self, files: Mapping[str, bytes]) -> None:
        journal, key = self.journal, digest(*files)
        if not journal.is_following or all(path.startswith(f"{SCRATCH}/") for path in files):
            await journal.sandbox.write(files)  # no snapshot holds these
            return
        async with journal.recalling(FilesWritten, key=key) as entry:
            if entry:
                if journal.runs_again:
                    async with journal.command():
                        await journal.sandbox.write(files)
                return
        async with journal.command():
            await journal.sandbox.write(files)
            await journal.end_command(FilesWritten(key=key))

    async def open_door(self, door: Door, files: Mapping[str, bytes] | None = None) -> None:
        await self.journal.sandbox.open_door(door, files)

    async def settle(self) -> None:
        await self.journal.sandbox.settle()
