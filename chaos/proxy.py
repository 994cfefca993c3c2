"""A TCP proxy on loopback that can delay, hold back and drop what passes through it."""

import asyncio
import contextlib
import socket
from typing import Self

from chaos.processes import free_port


class Proxy:
    """What is held back arrives late when it is let through, unless the link is severed first."""

    def __init__(self, target: str) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.delay_s = 0.0
        self.requests, self.replies = asyncio.Event(), asyncio.Event()
        """Set while that direction flows."""
        self._target = target
        self._links: set[asyncio.Task[None]] = set()
        self.mend()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, *self.address.split(":"))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._server.close()
        self.sever()
        if self._links:
            await asyncio.wait(self._links)

    def cut(self) -> None:
        """Like a lost route: nothing passes, and nobody is told."""
        self.requests.clear()
        self.replies.clear()

    def mend(self) -> None:
        self.requests.set()
        self.replies.set()

    def sever(self) -> None:
        """Close every connection, losing whatever is held back."""
        for link in self._links:
            link.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._links.add(link := asyncio.create_task(self._link(reader, writer)))
        link.add_done_callback(self._links.discard)

    async def _link(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            from_server, to_server = await asyncio.open_connection(*self._target.split(":"), family=socket.AF_INET)
            pumps = [
                asyncio.create_task(self._pump(from_client, to_server, self.requests)),
                asyncio.create_task(self._pump(from_server, to_client, self.replies)),
            ]
            try:
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            finally:
                to_server.close()
                for pump in pumps:
                    pump.cancel()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, flowing: asyncio.Event) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                await asyncio.sleep(self.delay_s)
                await flowing.wait()
                writer.write(data)
                await writer.drain()
        await flowing.wait()  # Not even the end of a connection crosses a cut.
