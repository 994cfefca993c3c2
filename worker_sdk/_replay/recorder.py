"""Stores what a handler has been told, no later than the first record that may depend on it."""

import asyncio
import contextvars
from collections.abc import Awaitable, Iterable
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from worker_sdk._attempt import Attempt
from worker_sdk._clock import Mono
from worker_sdk._replay.history import History
from worker_sdk._replay.turns import Call
from worker_sdk.errors import ClockfenceError, LimitExceeded
from worker_sdk.wire import worker_pb2 as work


class _Completion(NamedTuple):
    call: int
    position: int


class Pin(NamedTuple):
    call: Call
    request: work.Request


class Recorder:
    def __init__(self, attempt: Attempt, history: History) -> None:
        self._attempt = attempt
        self._history = history
        self._unstored: list[_Completion] = []
        self._pinning: asyncio.Task[None] | None = None
        self._last_begun = 0
        self._is_catching_up = False

    @cached_property
    def _carrying(self) -> asyncio.Lock:
        return asyncio.Lock()

    @property
    def is_pinning(self) -> bool:
        return self._pinning is not None and not self._pinning.done()

    @property
    def is_behind(self) -> bool:
        return bool(self._unstored)

    def began(self, call: Call) -> None:
        self._last_begun = max(self._last_begun, call.position)

    def catch_up(self) -> None:
        """Have the next request carry every completion so far."""
        self._is_catching_up = True

    def completed(self, call: Call) -> None:
        self._unstored.append(_Completion(call.position, call.completed_at))

    def ask(self, request: work.Request, through: int) -> Awaitable[tuple[work.Reply, Mono]]:
        """Send a request once each completion before the position `through` is stored, or is in the request.

        The authority may decide requests out of order, so only one at a time carries completions.
        """
        request.is_progress = not self._history.unasked
        if self._is_catching_up and self._unstored:
            through = self._unstored[-1].position + 1
        self._is_catching_up = False
        return self._ask_in_turn(request, through) if self._lacks(through) else self._attempt.ask(request)

    def _lacks(self, through: int) -> bool:
        return bool(self._unstored) and self._unstored[0].position < through

    async def _ask_in_turn(self, request: work.Request, through: int) -> tuple[work.Reply, Mono]:
        async with self._carrying:
            if self._lacks(through):
                return await self._carry(request, max(through, self._last_begun))
        return await self._attempt.ask(request)

    async def _carry(self, request: work.Request, through: int) -> tuple[work.Reply, Mono]:
        """A completion after the latest call to begin is left out: it may yet lead to a doubt, and be taken back."""
        carried = list(takewhile(lambda completion: completion.position < through, self._unstored))
        for completion in carried:
            request.order.completions.add(call=completion.call, position=completion.position)
        answer = await self._attempt.ask(request)
        del self._unstored[: len(carried)]
        return answer

    def pin(self, pins: list[Pin]) -> None:
        # The empty context keeps this task from counting as a branch of the handler.
        self._pinning = asyncio.create_task(self._pin(self._pinning, pins), context=contextvars.Context())

    async def pinned(self) -> None:
        """Wait until every pin is stored. If one could not be, the attempt has been halted."""
        if self._pinning is not None and not self._pinning.done():
            await asyncio.shield(self._pinning)

    async def _pin(self, earlier: asyncio.Task[None] | None, pins: list[Pin]) -> None:
        """Causes go first. A cancellation that is stored without its cause would never come again on replay."""
        if earlier is not None:
            await earlier
        through = max(pin.call.completed_at for pin in pins)
        try:
            for wave in _waves(pins):
                await asyncio.gather(*(self.ask(pin.request, through) for pin in wave))
        except ClockfenceError as error:
            self._attempt.halt(error, final=isinstance(error, LimitExceeded))


def _waves(pins: list[Pin]) -> Iterable[list[Pin]]:
    """Errors, then timeouts, then other cancellations."""
    waves: dict[tuple[bool, bool], list[Pin]] = {}
    for pin in pins:
        failure = pin.request.pin_failure.failure
        waves.setdefault((failure.cancelled, not failure.timeout_rank), []).append(pin)
    return (waves[key] for key in sorted(waves))
