"""The Authority service as coroutines: batched, retried, and bounded in time."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

from google.protobuf.message import Message

from worker_sdk import codes
from worker_sdk._batcher import Batcher
from worker_sdk._connection import Connection
from worker_sdk._per_loop import PerLoop
from worker_sdk.errors import ClockUncertain, InvalidRequest, Unavailable
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types

M = TypeVar("M", bound=Message)
T = TypeVar("T")

# Long enough for an authority that has just started to hear from its sources.
_CLOCK_PATIENCE_S = 2.0
_CLOCK_RETRY_S = 0.1
_CAUSE_S = 12.0  # A try takes less, so a failure that is older than this is no longer the cause.

_calls_made = itertools.count(int.from_bytes(os.urandom(3)))


def call_id() -> str:
    """It starts with a rising count, so that ids minted together are stored side by side."""
    return f"{next(_calls_made) % 2**24:06x}.{os.urandom(12).hex()}"


def build(kind: type[M], **fields: Any) -> M:
    """A message from a user's arguments, with a wrong one named."""
    try:
        return kind(**fields)
    except (TypeError, ValueError, AttributeError):
        for name, value in fields.items():
            try:
                kind(**{name: value})
            except (TypeError, ValueError, AttributeError):
                expected = "a dict of strings" if name == "labels" else "valid here"
                raise InvalidRequest(f"{name}={value!r:.80} is not {expected}") from None
        raise


def in_order(steps: Iterable[types.Step]) -> list[types.Step]:
    return sorted(steps, key=lambda step: (step.sequence, step.position, step.kind != types.STEP_KIND_EVENT, step.name))


class Calls:
    def __init__(self, connection: Connection, timeout_s: float) -> None:
        self.connection = connection
        self.timeout_s = timeout_s
        schedules, runs, leases = api.ScheduleResults, api.RunResults, api.LeaseResults
        self.create_schedule: Callable[[api.CreateSchedule], Awaitable[api.ScheduleResult]]
        self.create_schedule = self._batched("CreateSchedules", api.CreateSchedulesRequest, schedules)
        self.get_schedule: Callable[[str], Awaitable[api.ScheduleResult]]
        self.get_schedule = self._batched("GetSchedules", api.GetRequest, schedules, "ids")
        self.change_schedule: Callable[[api.ChangeSchedule], Awaitable[api.ScheduleResult]]
        self.change_schedule = self._batched("ChangeSchedules", api.ChangeSchedulesRequest, schedules)
        self.get_run: Callable[[str], Awaitable[api.RunResult]]
        self.get_run = self._batched("GetRuns", api.GetRequest, runs, "ids")
        self.change_run: Callable[[api.ChangeRun], Awaitable[api.RunResult]]
        self.change_run = self._batched("ChangeRuns", api.ChangeRunsRequest, runs)
        self.renew_lease: Callable[[api.LeaseRequest], Awaitable[api.LeaseResult]]
        self.renew_lease = self._batched("RenewLeases", api.LeaseRequests, leases)
        self.release_lease: Callable[[api.LeaseRequest], Awaitable[api.LeaseResult]]
        self.release_lease = self._batched("ReleaseLeases", api.LeaseRequests, leases)
        self.send_message: Callable[[api.SendMessage], Awaitable[api.MessageResult]]
        self.send_message = self._batched("SendMessages", api.SendMessagesRequest, api.MessageResults)

    async def call(self, method: str, request: Message, response: type[M], *, hold_s: float = 0) -> M:
        return await self.bounded(lambda: self.connection.call(method, request, response), hold_s)

    async def pages(self, method: str, request: Any, response: type[Message]) -> AsyncIterator[Any]:
        while True:
            page: Any = await self.call(method, request, response)
            for item in page.items:
                yield item
            if not page.next_page:
                return
            request.page = page.next_page

    async def download(self, method: str, request: Message, response: type[M]) -> AsyncIterator[M]:
        """It is tried until its first part comes. After that, a break raises Unavailable."""

        async def begin() -> tuple[M, AsyncIterator[M]]:
            failures = 0
            while True:
                with contextlib.suppress(Unavailable):
                    return await anext(parts := self.connection.download(method, request, response)), parts
                await self.connection.back_off(failures := failures + 1)

        first, rest = await self.bounded(begin)
        yield first
        async for part in rest:
            yield part

    async def steps(self, run_id: str) -> list[types.Step]:
        """In the order in which they began."""
        listed = self.pages("ListSteps", build(api.ListStepsRequest, run_id=run_id, all_kinds=True), api.StepPage)
        latest = {(step.kind, step.name): step async for step in listed}
        return in_order(latest.values())

    def _batched(
        self, method: str, request: type[Message], response: type[Message], field: str = "items"
    ) -> Callable[[Any], Awaitable[Any]]:
        async def send(items: list[Any]) -> Any:
            answer: Any = await self.connection.call(method, request(**{field: items}), response)
            return answer.items

        batchers = PerLoop(lambda: Batcher[Any, Any](send))

        async def submit(item: Any) -> Any:
            loop = asyncio.get_running_loop()
            began_at = loop.time()
            size = len(item) if isinstance(item, str) else item.ByteSize()
            while True:
                try:
                    result = await batchers.get().submit(item, size, began_at + self.timeout_s)
                except TimeoutError:
                    raise self._no_leader() from None
                if not result.HasField("error"):
                    return result
                error = codes.decode_error(result.error)
                if isinstance(error, ClockUncertain) and loop.time() - began_at < self._clock_patience_s:
                    await asyncio.sleep(_CLOCK_RETRY_S)
                elif result.error.reason != types.REASON_UNAVAILABLE:  # That one did not fit into the answer.
                    raise error

        return submit

    @property
    def _clock_patience_s(self) -> float:
        return min(_CLOCK_PATIENCE_S, self.timeout_s / 2)

    async def bounded(self, attempt: Callable[[], Awaitable[T]], hold_s: float = 0) -> T:
        try:
            async with asyncio.timeout(self.timeout_s + hold_s):
                for _ in range(int(self._clock_patience_s / _CLOCK_RETRY_S)):
                    with contextlib.suppress(ClockUncertain):
                        return await attempt()
                    await asyncio.sleep(_CLOCK_RETRY_S)
                return await attempt()
        except TimeoutError:
            raise self._no_leader() from None

    def _no_leader(self) -> Unavailable:
        address = self.connection.address
        cause = self.connection.cause(within_s=min(self.timeout_s, _CAUSE_S))
        return Unavailable(f"no leader answered at {address} within {self.timeout_s:g} s ({cause})")
