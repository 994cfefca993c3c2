"""Gathers concurrent calls into one RPC. A batch is whatever arrived during the last one."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from worker_sdk._per_loop import spawn

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS = 1000
_BYTES = 1_500_000


class _Waiting(NamedTuple, Generic[Item, Result]):
    item: Item
    size: int
    deadline: float  # On the event loop's clock.
    future: "asyncio.Future[Result]"


class Batcher(Generic[Item, Result]):
    """One RPC is in flight at a time, so calls are accepted in the order in which they were made."""

    def __init__(self, send: Callable[[list[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._send = send
        self._waiting: deque[_Waiting[Item, Result]] = deque()
        self._pump: asyncio.Task[None] | None = None
        self._in_flight: dict[asyncio.Future[Result], float] = {}  # Each with its deadline.
        self._alarm: asyncio.TimerHandle | None = None  # One timer serves every deadline, which costs much less.
        self._alarm_at = 0.0

    async def submit(self, item: Item, size: int, deadline: float) -> Result:
        """Raises TimeoutError at the deadline."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(item, size, deadline, future))
        if self._pump is None or self._pump.done():
            self._pump = spawn(self._run())
            self._set_alarm(deadline)
        elif self._alarm is None or deadline < self._alarm_at:
            self._set_alarm(deadline)
        try:
            return await future
        except (asyncio.CancelledError, TimeoutError):
            self._give_up(future)
            raise

    def _give_up(self, future: asyncio.Future[Result]) -> None:
        """Once nobody waits for a batch, stop sending it: it must not land long after its timeout."""
        if self._in_flight.pop(future, None) is not None and not self._in_flight and self._pump is not None:
            self._pump.cancel()
            self._pump = spawn(self._run())

    async def _run(self) -> None:
        while batch := self._take():
            self._in_flight = {waiting.future: waiting.deadline for waiting in batch}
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
            self._in_flight = {}
        self._set_alarm(None)

    def _take(self) -> list[_Waiting[Item, Result]]:
        batch: list[_Waiting[Item, Result]] = []
        size = 0
        while self._waiting and len(batch) < _ITEMS and size < _BYTES:
            if not (waiting := self._waiting.popleft()).future.done():
                batch.append(waiting)
                size += waiting.size
        return batch

    def _set_alarm(self, at: float | None) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None
        if at is not None:
            self._alarm = asyncio.get_running_loop().call_at(at, self._time_out)
            self._alarm_at = at

    def _time_out(self) -> None:
        now = max(asyncio.get_running_loop().time(), self._alarm_at)  # A timer may fire a moment early.
        deadlines = self._in_flight | {waiting.future: waiting.deadline for waiting in self._waiting}
        for future, deadline in deadlines.items():
            if deadline <= now and not future.done():
                future.set_exception(TimeoutError())
        later = min((deadline for future, deadline in deadlines.items() if not future.done()), default=None)
        # Deadlines that are close together share one look, since each look visits every call.
        self._set_alarm(None if later is None else max(later, now + 0.01))
