"""Joins the real SDK to the real services without a network."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from google.protobuf.message import Message

from authority.api.stream import serve_worker
from authority.node.leader import Leader
from authority.testing.virtual import VirtualTime
from worker_sdk import _clock
from worker_sdk._connection import Connection, Stream
from worker_sdk.errors import ClockfenceError
from worker_sdk.wire import worker_pb2 as work

M = TypeVar("M", bound=Message)

Answer = Callable[[str, Message], Awaitable[Message]]
PassTime = Callable[[float], Awaitable[bool]]


class LocalConnection(Connection):
    renews_guards = False

    def __init__(
        self,
        time: VirtualTime,
        answer: Answer,
        open_stream: Callable[[], Stream] | None = None,
        pass_time: PassTime | None = None,
    ) -> None:
        super().__init__("kit", "default", "", tls=False)
        self._time = time
        self._answer = answer
        self._open_stream = open_stream
        self._pass_time = pass_time

    def wall_us(self) -> None:
        """A kit's workers have no wall clock of their own."""

    async def let_time_pass(self, seconds: float) -> bool:
        return self._pass_time is not None and await self._pass_time(seconds)

    def now(self) -> _clock.Mono:
        return _clock.Mono(int(self._time.read().mono) / 1e6 + 1000)

    def backoff_s(self, seconds: float) -> float:
        return 0

    async def call(self, method: str, request: Message, response: type[M]) -> M:
        answer = await self._answer(method, type(request).FromString(request.SerializeToString()))
        return response.FromString(answer.SerializeToString())

    def stream(self) -> Stream:
        assert self._open_stream is not None
        return self._open_stream()

    async def back_off(self, failures: int) -> None:
        await asyncio.sleep(0)


class LocalStream:
    """`outgoing` and `incoming` may change a frame on its way."""

    def __init__(
        self,
        leader: Callable[[], Awaitable[Leader]],
        outgoing: Callable[[work.WorkerFrame], None],
        incoming: Callable[[work.AuthorityFrame], None],
    ) -> None:
        self._outgoing, self._incoming = outgoing, incoming
        self._up: asyncio.Queue[work.WorkerFrame] = asyncio.Queue()
        self._down: asyncio.Queue[work.AuthorityFrame | ClockfenceError] = asyncio.Queue()
        self._serving = asyncio.create_task(self._serve(leader))

    async def _serve(self, leader: Callable[[], Awaitable[Leader]]) -> None:
        async def frames() -> AsyncIterator[work.WorkerFrame]:
            while True:
                yield await self._up.get()

        try:
            await serve_worker(await leader(), frames(), self._down.put)
        except ClockfenceError as error:
            self._down.put_nowait(error)

    async def send(self, frame: work.WorkerFrame) -> None:
        self._outgoing(frame)
        self._up.put_nowait(frame)

    async def __aiter__(self) -> AsyncIterator[work.AuthorityFrame]:
        while not isinstance(frame := await self._down.get(), ClockfenceError):
            self._incoming(frame)
            yield frame
        raise frame

    def close(self) -> None:
        self._serving.cancel()
