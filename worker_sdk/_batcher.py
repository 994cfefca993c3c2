"""Gathers concurrent calls into one RPC. A batch is whatever arrived during the last one."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS = 1000
_BYTES = 1_500_000


class _Waiting(NamedTuple, Generic[Item, Result]):
    item: Item
    size: int
    future: "asyncio.Future[Result]"


class Batcher(Generic[Item, Result]):
    """One RPC is in flight at a time, so calls are accepted in the order in which they were made."""

    def __init__(self, send: Callable[[list[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._send = send
        self._waiting: deque[_Waiting[Item, Result]] = deque()
        self._pump: asyncio.Task[None] | None = None
        self._in_flight: set[asyncio.Future[Result]] = set()

    async def submit(self, item: Item, size: int = 0) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(item, size, future))
        self._start()
        try:
            return await future
        except asyncio.CancelledError:
            # Once nobody waits for a batch, stop sending it: it must not land long after its timeout.
            if future in self._in_flight and self._pump is not None:
                self._in_flight.remove(future)
                if not self._in_flight:
                    self._pump.cancel()
                    self._pump = None
                    self._start()
            raise

    def _start(self) -> None:
        if self._waiting and (self._pump is None or self._pump.done()):
            self._pump = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while batch := self._take():
            self._in_flight = {waiting.future for waiting in batch}
            try:
                results = await self._send([waiting.item for waiting in batch])
            except Exception as error:
                for waiting in batch:
                    if not waiting.future.done():
                        waiting.future.set_exception(error)
            else:
                for waiting, result in zip(batch, results, strict=True):
                    if not waiting.future.done():
                        waiting.future.set_result(result)

    def _take(self) -> list[_Waiting[Item, Result]]:
        batch: list[_Waiting[Item, Result]] = []
        size = 0
        while self._waiting and len(batch) < _ITEMS and size < _BYTES:
            if not (waiting := self._waiting.popleft()).future.done():
                batch.append(waiting)
                size += waiting.size
        return batch
