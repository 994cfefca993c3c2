"""A gRPC call whose answer is a stream, run in a task of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from google.protobuf.message import Message
from grpclib.exceptions import StreamTerminatedError
from h2.exceptions import H2Error

from worker_sdk._per_loop import spawn

_END = object()


class StreamingCall:
    """`call` yields grpclib's stream. Give `request` if the call takes only one; otherwise use `send`."""

    def __init__(self, call: contextlib.AbstractAsyncContextManager[Any], request: Message | None = None) -> None:
        self._stream: Any = None
        self._opened = asyncio.Event()
        # A short queue leaves the rest with HTTP/2, whose flow control then holds the server back.
        self._received: asyncio.Queue[Any] = asyncio.Queue(maxsize=4)
        self._task = spawn(self._run(call, request))

    async def send(self, message: Message) -> None:
        """If the call has ended, this waits for ever: the reader learns the cause."""
        await self._opened.wait()
        with contextlib.suppress(StreamTerminatedError, H2Error):
            if self._stream is not None:
                await self._stream.send_message(message)
                return
        await asyncio.Future()

    async def __aiter__(self) -> AsyncIterator[Any]:
        while (item := await self._received.get()) is not _END:
            if isinstance(item, Exception):
                raise item
            yield item

    def close(self) -> bool:
        """True if the call was still going on."""
        return self._task.cancel()

    async def _run(self, call: contextlib.AbstractAsyncContextManager[Any], request: Message | None) -> None:
        ending: object = _END
        try:
            async with call as stream:
                await (stream.send_request() if request is None else stream.send_message(request))
                await self._receive(stream)
        except Exception as error:
            ending = error
        await self._received.put(ending)

    async def _receive(self, stream: Any) -> None:
        self._stream = stream
        self._opened.set()
        try:
            async for message in stream:
                await self._received.put(message)
        finally:
            self._stream = None
        # grpclib reads the status only once our own side has ended, and the server may already have reset it.
        stream._end_done = True
        await stream.recv_trailing_metadata()
