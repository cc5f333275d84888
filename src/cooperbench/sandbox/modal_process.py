"""A command in a Modal sandbox, with the interface of an asyncio subprocess."""

import asyncio
import contextlib
from collections.abc import AsyncIterable

from modal.container_process import ContainerProcess
from modal.exception import Error
from modal.io_streams import StreamWriter

_CHUNK = 1 << 20  # the SDK refuses to buffer more than a few of these


class _Input:
    def __init__(self, writer: StreamWriter) -> None:
        self._writer = writer
        self._waiting = bytearray()
        self._closed = False

    def write(self, data: bytes) -> None:
        self._waiting += data

    def close(self) -> None:
        self._closed = True

    async def drain(self) -> None:
        if self._closed:
            raise ConnectionResetError("The input is closed.")
        try:
            while self._waiting:
                self._writer.write(bytes(self._waiting[:_CHUNK]))
                del self._waiting[:_CHUNK]
                await self._writer.drain.aio()
        except Error as error:
            raise ConnectionResetError(str(error)) from error

    async def end(self) -> None:
        with contextlib.suppress(Error):  # the command may have ended first
            self._writer.write_eof()
            await self._writer.drain.aio()


class ModalProcess:
    def __init__(self, process: ContainerProcess[bytes]) -> None:
        self._process = process
        self.stdin = _Input(process.stdin)
        self.stdout, self.stderr = asyncio.StreamReader(), asyncio.StreamReader()
        self._pumps = [
            asyncio.create_task(self._pump(process.stdout, self.stdout)),
            asyncio.create_task(self._pump(process.stderr, self.stderr)),
        ]
        self.broken: Exception | None = None  # why the output was cut short

    async def communicate(self) -> tuple[bytes, bytes]:
        await self.stdin.end()
        return await self.stdout.read(), await self.stderr.read()

    def kill(self) -> None:
        """Stop listening. The command itself ends with its sandbox."""
        for pump in self._pumps:
            pump.cancel()

    async def wait(self) -> None:
        await asyncio.wait(self._pumps)

    async def _pump(self, source: AsyncIterable[bytes], reader: asyncio.StreamReader) -> None:
        try:
            async for chunk in source:
                reader.feed_data(chunk)
        except Exception as error:
            self.broken = error
        finally:
            reader.feed_eof()
